"""Compute programs, which the driver compiles beside the caller where it can."""

from __future__ import annotations

import ctypes
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from ..errors import DeviceError
from ..kernels.source import render
from . import api
from .device import Device


class Program:
    def __init__(self, device: Device, source: str, label: str) -> None:
        self._device, gl = device, device.gl
        self._shader = shader = gl.CreateShader(api.COMPUTE_SHADER)
        self.name = name = gl.CreateProgram()
        self.label = f"texelnet {label}".encode()
        device.later(self, lambda: (gl.DeleteProgram(name), gl.DeleteShader(shader))[0])
        gl.ShaderSource(shader, 1, ctypes.byref(ctypes.c_char_p(source.encode())), None)
        gl.CompileShader(shader)
        gl.AttachShader(name, shader)
        gl.LinkProgram(name)
        self._locations: dict[bytes, int] = {}

    @staticmethod
    def shared(device: Device, source: str, label: str) -> Program:
        return device.shared(source, lambda: Program(device, source, label))

    @staticmethod
    def kept(device: Device, file: str, **options: Hashable) -> Program:
        """A kernel that serves all shapes, and so lasts as long as the context."""
        key = file, *options.values()
        if key not in device.kernels:
            device.kernels[key] = Program(device, render(f"{file}.comp", **options), file)
        return device.kernels[key]

    @property
    def is_compiling(self) -> bool:
        gl = self._device.gl
        return self._device.compiles_apart and not gl.ask(gl.GetProgramiv, self.name, api.COMPLETION_STATUS)

    def location(self, uniform: bytes) -> int:
        """Waits for the compiler."""
        if uniform not in self._locations:
            if not self._locations:
                self._check()
            self._locations[uniform] = self._device.gl.GetUniformLocation(self.name, uniform)
        return self._locations[uniform]

    def _check(self) -> None:
        gl = self._device.gl
        if not gl.ask(gl.GetProgramiv, self.name, api.LINK_STATUS):
            logs = [ctypes.create_string_buffer(4096) for _ in range(2)]
            gl.GetShaderInfoLog(self._shader, 4096, None, logs[0])
            gl.GetProgramInfoLog(self.name, 4096, None, logs[1])
            log = (logs[0].value or logs[1].value).decode(errors="replace")
            raise DeviceError(f"{self._device.name} rejected a shader: {log}")
        gl.ObjectLabel(api.PROGRAM, self.name, -1, self.label)

    def use(self) -> None:
        self._device.guard.program()
        self._device.gl.UseProgram(self.name)

    def run(self, across: int, down: int = 1) -> None:
        if self._device.is_watched:
            with debug_group(self._device, self.label):
                self._device.gl.DispatchCompute(across, down, 1)
        else:
            self._device.gl.DispatchCompute(across, down, 1)


@contextmanager
def debug_group(device: Device, label: bytes) -> Iterator[None]:
    device.gl.PushDebugGroup(api.DEBUG_SOURCE_THIRD_PARTY, 0, -1, label)
    try:
        yield
    finally:
        device.gl.PopDebugGroup()
