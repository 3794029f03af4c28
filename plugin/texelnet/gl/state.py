"""Puts back whatever GL state we touch. Each piece is saved the first time that a call asks for it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any

from . import api
from .api import Api

_NO_IMAGE = (0, 0, 0, 0, 0x88B8, 0x8229)  # as OpenGL starts: read-only, R8


class Guard:
    def __init__(self, gl: Api) -> None:
        self._gl = gl
        self._saved: set[Hashable] = set()
        self._undo: list[tuple[Callable[..., Any], tuple[int, ...]]] = []

    def restore(self) -> None:
        for function, arguments in reversed(self._undo):
            function(*arguments)
        self._undo.clear()
        self._saved.clear()

    def program(self) -> None:
        if self._first("program"):
            self._later(self._use_program, self._gl.get(api.CURRENT_PROGRAM))

    def texture_units(self, units: Iterable[int], sampler: int | None = None, target: int = api.TEXTURE_2D) -> None:
        """Save the units' textures and, to sample them, replace the host's sampler objects by ours."""
        gl, saved, undo = self._gl, self._saved, self._undo
        if self._first("active texture"):
            self._later(gl.ActiveTexture, gl.get(api.ACTIVE_TEXTURE))
        for unit in units:
            new_texture, new_sampler = (target, unit) not in saved, sampler and ("sampler", unit) not in saved
            if new_texture or new_sampler:
                gl.ActiveTexture(api.TEXTURE0 + unit)
            if new_texture:
                saved.add((target, unit))
                undo.append((gl.BindTexture, (target, gl.get(api.TEXTURE_BINDINGS[target]))))
                undo.append((gl.ActiveTexture, (api.TEXTURE0 + unit,)))
            if new_sampler:
                saved.add(("sampler", unit))
                undo.append((gl.BindSampler, (unit, gl.get(api.SAMPLER_BINDING))))
                gl.BindSampler(unit, sampler)

    def image_units(self, count: int) -> None:
        gl = self._gl
        for unit in range(count):
            if self._first(("image", unit)):
                # Without a texture, the rest of a binding has no effect.
                bound = gl.get_indexed(api.IMAGE_BINDING[0], unit)
                binding = [gl.get_indexed(one, unit) for one in api.IMAGE_BINDING] if bound else _NO_IMAGE
                self._undo.append((gl.BindImageTexture, (unit, *binding)))

    def storage_buffer(self) -> None:
        gl = self._gl
        if self._first("storage buffer"):
            self._later(gl.BindBuffer, api.SHADER_STORAGE_BUFFER, gl.get(api.SHADER_STORAGE_BINDING))
            name = gl.get_indexed(api.SHADER_STORAGE_BINDING, 0)
            if name and (size := gl.get_indexed(api.SHADER_STORAGE_SIZE, 0)):
                start = gl.get_indexed(api.SHADER_STORAGE_START, 0)
                self._later(gl.BindBufferRange, api.SHADER_STORAGE_BUFFER, 0, name, start, size)
            else:
                self._later(gl.BindBufferBase, api.SHADER_STORAGE_BUFFER, 0, name)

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

    def _use_program(self, program: int) -> None:
        # A program that the host had deleted while using it went away when we switched.
        self._gl.UseProgram(program if program and self._gl.IsProgram(program) else 0)

    def _first(self, key: Hashable) -> bool:
        count = len(self._saved)
        self._saved.add(key)
        return len(self._saved) > count

    def _later(self, function: Callable[..., Any], *arguments: int) -> None:
        self._undo.append((function, arguments))
