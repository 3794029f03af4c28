"""Puts back whatever GL state we touch. Each piece is saved the first time that a call asks for it."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Callable, Hashable
from typing import Any

from . import api
from .api import Api, Script

_STORAGE_RANGE = (api.SHADER_STORAGE_BINDING, api.SHADER_STORAGE_START, api.SHADER_STORAGE_SIZE)
_NO_IMAGE = (0, 0, 0, 0, 0x88B8, 0x8229)  # as OpenGL starts: read-only, R8


class _Compute:
    """The state that dispatches touch. Every frame saves it, so both directions are scripts that are made once."""

    def __init__(self, gl: Api, sampler: int, units: int, images: int, storage: bool) -> None:
        self._gl, self._units, self._images, self._storage = gl, range(units), range(images), storage
        self._numbers = (ctypes.c_int * (3 + 2 * units))()
        self._indexed = (ctypes.c_int64 * (3 + images))()
        self._known: dict[bytes, Script] = {}
        narrow = (ctypes.byref(self._numbers, 4 * place) for place in itertools.count())
        wide = (ctypes.byref(self._indexed, 8 * place) for place in itertools.count())
        general = api.CURRENT_PROGRAM, api.ACTIVE_TEXTURE, api.SHADER_STORAGE_BINDING
        self._save: Script = [(gl.GetIntegerv, name, next(narrow)) for name in general]
        for unit in self._units:
            self._save += [
                (gl.ActiveTexture, api.TEXTURE0 + unit),
                (gl.GetIntegerv, api.TEXTURE_BINDINGS[api.TEXTURE_2D], next(narrow)),
                (gl.GetIntegerv, api.SAMPLER_BINDING, next(narrow)),
            ]
        self._save.append((gl.BindSamplers, 0, units, (ctypes.c_uint * units)(*[sampler] * units)))
        self._save.append((gl.MemoryBarrier, api.IMAGE_BARRIER))  # or a store may overtake the host's reads before it
        self._save += [(gl.GetInteger64i_v, api.IMAGE_BINDING[0], unit, next(wide)) for unit in self._images]
        self._save += [(gl.GetInteger64i_v, name, 0, next(wide)) for name in _STORAGE_RANGE if storage]

    def save(self) -> Script:
        """Bind our sampler, and give the script that puts all back."""
        api.play(self._save)
        key = bytes(self._numbers) + bytes(self._indexed)
        if script := self._known.get(key):
            return script
        gl, (program, active, buffer, *units), images = self._gl, self._numbers, self._indexed[: len(self._images)]
        script = [(_use_program, gl, program) if program else (gl.UseProgram, 0)]
        for unit in self._units:
            script += [(gl.ActiveTexture, api.TEXTURE0 + unit), (gl.BindTexture, api.TEXTURE_2D, units[2 * unit])]
        samplers = (ctypes.c_uint * len(self._units))(*units[1::2])
        script += [(gl.BindSamplers, 0, len(samplers), samplers), (gl.ActiveTexture, active)]
        for unit in self._images:  # without a texture, the rest of a binding has no effect
            binding = [gl.get_indexed(name, unit) for name in api.IMAGE_BINDING] if images[unit] else _NO_IMAGE
            script.append((gl.BindImageTexture, unit, *binding))
        if self._storage:
            name, start, size = self._indexed[len(images) :]
            extent = ctypes.c_ssize_t(start), ctypes.c_ssize_t(size)
            base = api.SHADER_STORAGE_BUFFER, 0, name
            script.append((gl.BindBufferRange, *base, *extent) if name and size else (gl.BindBufferBase, *base))
            script.append((gl.BindBuffer, api.SHADER_STORAGE_BUFFER, buffer))
        if not any(images):  # else the key does not tell all
            self._known = {**(self._known if len(self._known) < 16 else {}), key: script}
        return script


def _use_program(gl: Api, program: int) -> None:
    # A program that the host had deleted while using it went away when we switched.
    gl.UseProgram(program if gl.IsProgram(program) else 0)


class Guard:
    """What is saved last is put back first, so a piece may be saved twice."""

    def __init__(self, gl: Api) -> None:
        self._gl = gl
        self._saved: set[Hashable] = set()
        self._undo: list[Script] = []
        self._computes: dict[Hashable, _Compute] = {}

    def restore(self) -> None:
        while self._undo:
            api.play(self._undo.pop())
        self._saved.clear()

    def compute(self, sampler: int, units: int, images: int = 1, storage: bool = False) -> None:
        """Save the program, the first units of each kind, and the first storage buffer. The units get our sampler."""
        if (key := (units, images, storage)) not in self._saved:
            self._saved.add(key)
            if key not in self._computes:
                self._computes[key] = _Compute(self._gl, sampler, *key)
            self._undo.append(self._computes[key].save())

    def texture_unit(self, unit: int, target: int = api.TEXTURE_2D) -> None:
        gl = self._gl
        if self._first((target, unit)):
            active = gl.get(api.ACTIVE_TEXTURE)
            gl.ActiveTexture(api.TEXTURE0 + unit)
            bound = gl.get(api.TEXTURE_BINDINGS[target])
            choose = gl.ActiveTexture
            self._undo.append([(choose, api.TEXTURE0 + unit), (gl.BindTexture, target, bound), (choose, active)])

    def buffer(self, target: int) -> None:
        """Save a binding and clear it."""
        if self._first(("buffer", target)):
            self._later(self._gl.BindBuffer, target, self._gl.get(api.BUFFER_BINDINGS[target]))
            self._gl.BindBuffer(target, 0)

    def pixel_transfer(self) -> None:
        """Make uploads and downloads go straight from and to our memory."""
        gl = self._gl
        if self._first("pixel transfer"):
            self.buffer(api.PIXEL_PACK_BUFFER)
            self.buffer(api.PIXEL_UNPACK_BUFFER)
            for parameter in api.PACK_ALIGNMENT, api.UNPACK_ALIGNMENT:
                self._later(gl.PixelStorei, parameter, gl.get(parameter))
            for parameter in api.PIXEL_STORE_ZEROS:
                if value := gl.get(parameter):
                    self._later(gl.PixelStorei, parameter, value)
                    gl.PixelStorei(parameter, 0)

    def renderbuffer(self) -> None:
        if self._first("renderbuffer"):
            self._later(self._gl.BindRenderbuffer, api.RENDERBUFFER, self._gl.get(api.RENDERBUFFER_BINDING))

    def framebuffers(self) -> None:
        gl = self._gl
        if self._first("framebuffers"):
            self._later(gl.BindFramebuffer, api.READ_FRAMEBUFFER, gl.get(api.READ_FRAMEBUFFER_BINDING))
            self._later(gl.BindFramebuffer, api.DRAW_FRAMEBUFFER, gl.get(api.DRAW_FRAMEBUFFER_BINDING))

    def blit(self) -> None:
        """Make a blit copy every pixel as it is."""
        gl = self._gl
        self.framebuffers()
        for capability in api.FRAMEBUFFER_SRGB, api.RASTERIZER_DISCARD:
            if gl.IsEnabled(capability):
                self._later(gl.Enable, capability)
                gl.Disable(capability)
        if gl.IsEnabledi(api.SCISSOR_TEST, 0):  # of all viewports' scissors, only the first applies
            self._later(gl.Enablei, api.SCISSOR_TEST, 0)
            gl.Disablei(api.SCISSOR_TEST, 0)

    def attachment(self) -> None:
        """Save what moderngl sets when it wraps a context."""
        gl = self._gl
        self.framebuffers()
        self.renderbuffer()
        self._later(gl.PrimitiveRestartIndex, gl.get(api.PRIMITIVE_RESTART_INDEX))
        for capability in (
            api.TEXTURE_CUBE_MAP_SEAMLESS,
            api.PRIMITIVE_RESTART,
            api.PRIMITIVE_RESTART_FIXED_INDEX,
        ):
            self._later(gl.Enable if gl.IsEnabled(capability) else gl.Disable, capability)
        for target in range(8):  # the draw buffers that OpenGL 4.3 guarantees
            self._later(gl.BlendFuncSeparatei, target, *(gl.get_indexed(one, target) for one in api.BLEND_FACTORS))

    def _first(self, key: Hashable) -> bool:
        count = len(self._saved)
        self._saved.add(key)
        return len(self._saved) > count

    def _later(self, function: Callable[..., Any], *arguments: int) -> None:
        self._undo.append([(function, *arguments)])
