"""Bytes between the host and a buffer on the GPU, through mapped buffers behind fences, so that neither waits."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import moderngl
import numpy as np

from ..compiler.tiling import Array, DType
from . import api
from .copying import Packed
from .device import Device, roomy

_MOST_SPARES, _MOST_SPARE_BYTES = 64, 1 << 28  # in each direction


class Fence:
    """Passed when the GPU has done all that was queued before it."""

    def __init__(self, device: Device) -> None:
        self._device, gl = device, device.gl
        self._sync = sync = gl.FenceSync(api.SYNC_GPU_COMMANDS_COMPLETE, 0)
        device.later(self, lambda: gl.DeleteSync(sync))

    def passed(self) -> bool:
        with self._device as device:
            return device.gl.ClientWaitSync(self._sync, 0, 0) != api.TIMEOUT_EXPIRED


class _Staging:
    """A buffer in the host's memory."""

    def __init__(self, device: Device, usage: int, nbytes: int) -> None:
        self._device, self._usage, gl = device, usage, device.gl
        self.name, self.nbytes = gl.ask(gl.GenBuffers, 1), nbytes
        self.fence: Fence | None = None
        name = api.integers([self.name])
        device.later(self, lambda: gl.DeleteBuffers(1, name))
        _bind(device, api.COPY_READ_BUFFER, self.name)
        gl.BufferData(api.COPY_READ_BUFFER, nbytes, None, usage)

    @staticmethod
    def idle(device: Device, usage: int, nbytes: int) -> _Staging:
        spares: list[_Staging] = device.spares.setdefault(usage, [])
        for spare in sorted((one for one in spares if one.nbytes >= nbytes), key=lambda one: one.nbytes):
            if spare.fence is None or spare.fence.passed():
                spares.remove(spare)
                return spare
        return _Staging(device, usage, roomy(nbytes))

    def spare(self) -> None:
        spares = self._device.spares.setdefault(self._usage, [])
        spares.append(self)
        while len(spares) > _MOST_SPARES or sum(spare.nbytes for spare in spares) > _MOST_SPARE_BYTES:
            del spares[0]

    @contextmanager
    def mapped(self, nbytes: int, access: int) -> Iterator[memoryview]:
        gl = self._device.gl
        _bind(self._device, api.COPY_READ_BUFFER, self.name)
        if not (address := gl.MapBufferRange(api.COPY_READ_BUFFER, 0, nbytes, access)):
            raise self._device.no_room(f"a buffer of {nbytes:,} bytes")
        try:
            yield memoryview((ctypes.c_char * self.nbytes).from_address(address))
        finally:
            gl.UnmapBuffer(api.COPY_READ_BUFFER)


def send(device: Device, array: Array, lane: DType) -> moderngl.Buffer:
    """A scratch buffer that will hold the array's elements in row-major order."""
    nbytes = array.size * lane.itemsize
    staging, buffer = _Staging.idle(device, api.STREAM_DRAW, nbytes), device.scratch_buffer(nbytes)
    with staging.mapped(nbytes, api.MAP_WRITE_UNSYNCHRONIZED) as memory, np.errstate(over="ignore"):
        np.copyto(np.ndarray(array.shape, lane, memory), array, "unsafe")
    _copy(device, staging.name, buffer.glo, nbytes)
    staging.fence = Fence(device)
    staging.spare()
    return buffer


class Readback:
    """The start of a buffer, as it is once the queued work is done."""

    def __init__(self, device: Device, buffer: moderngl.Buffer, nbytes: int) -> None:
        self._device, self._nbytes = device, nbytes
        self._staging = _Staging.idle(device, api.STREAM_READ, nbytes)
        _copy(device, buffer.glo, self._staging.name, nbytes)

    def take(self, parts: Iterable[tuple[Packed, DType]]) -> list[Array]:
        """Waits for the GPU, if need be. Only once: the buffer then serves a later readback."""
        with self._device:
            with self._staging.mapped(self._nbytes, api.MAP_READ) as memory:
                arrays = [
                    np.ndarray(part.shape, part.lane, memory, part.offset * part.lane.itemsize).astype(dtype)
                    for part, dtype in parts
                ]
            self._staging.spare()
        return arrays


def _bind(device: Device, target: int, name: int) -> None:
    device.guard.buffer(target)
    device.gl.BindBuffer(target, name)


def _copy(device: Device, source: int, target: int, nbytes: int) -> None:
    _bind(device, api.COPY_READ_BUFFER, source)
    _bind(device, api.COPY_WRITE_BUFFER, target)
    device.gl.CopyBufferSubData(api.COPY_READ_BUFFER, api.COPY_WRITE_BUFFER, 0, 0, nbytes)
