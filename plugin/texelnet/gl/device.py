"""One OpenGL context as texelnet uses it: its limits, the objects we make in it, and the guard on its state."""

from __future__ import annotations

import hashlib
import weakref
from collections import deque
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

import moderngl
import numpy as np

from ..compiler.target import Target
from ..compiler.tiling import Array, DType
from ..errors import DeviceError, InputError
from ..recent import Recent
from . import api, native
from .api import Api
from .state import Guard

Object = TypeVar("Object", moderngl.Texture, moderngl.Buffer, moderngl.ComputeShader)
_HALF_EXTENSIONS = ("GL_NV_gpu_shader5", "GL_AMD_gpu_shader_half_float")


class Owned(Generic[Object]):
    """A GL object that lives as long as this handle. It is deleted at the next call in its own context."""

    def __init__(self, device: Device, made: Object) -> None:
        self.object: Object = made
        weakref.finalize(self, device.garbage.append, made.release).atexit = False


Texture = Owned[moderngl.Texture]


class Device:
    """Enter it around all GL calls: it checks the context, and on leaving restores the host's state."""

    def __init__(self, ctx: moderngl.Context, gl: Api, binding: native.Binding, handle: int, serial: int) -> None:
        self.ctx, self.gl = ctx, gl
        self.guard = Guard(gl)
        self.garbage: deque[Callable[[], None]] = deque()  # what deletes each dropped object
        self.name: str = gl.GetString(api.RENDERER).decode()
        self.max_texture_size = gl.get(api.MAX_TEXTURE_SIZE)
        self.plans: Recent[Any] = Recent(64)  # of conversions and operators, which have no worker to hold them
        self.scratch: Recent[Texture] = Recent(8)
        self.spare_buffers: list[Owned[moderngl.Buffer]] = []
        self.framebuffers = [gl.ask(gl.GenFramebuffers, 1) for _ in ("scratch", "target")]
        self._binding, self._handle, self._serial = binding, handle, serial
        self._depth = 0
        self._shared: weakref.WeakValueDictionary[Hashable, Owned[Any]] = weakref.WeakValueDictionary()
        # Bound over the host's textures, it makes them complete and exact whatever their own filters.
        self.sampler = gl.ask(gl.GenSamplers, 1)
        for parameter, value in (api.TEXTURE_MIN_FILTER, api.NEAREST), (api.TEXTURE_MAG_FILTER, api.NEAREST):
            gl.SamplerParameterf(self.sampler, parameter, value)
        gl.SamplerParameterf(self.sampler, api.TEXTURE_MAX_LOD, serial)

    @property
    def is_current(self) -> bool:
        # A new context may get a destroyed one's handle, but not its sampler with our serial number in it.
        gl = self.gl
        return (
            self._binding.current_context() == self._handle
            and gl.IsSampler(self.sampler)
            and gl.ask(gl.GetSamplerParameteriv, self.sampler, api.TEXTURE_MAX_LOD) == self._serial
        )

    def __enter__(self) -> Device:
        if not self._depth and not self.is_current:
            raise DeviceError("expected the OpenGL context that this object was made in, but it is not current here")
        self._depth += 1
        return self

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            self.guard.restore()
            while self.garbage:
                self.garbage.popleft()()

    def collect(self) -> None:
        """Delete dropped objects now, if their context is at hand."""
        if self.is_current:
            with self:
                pass

    def target(self, precision: str = "fp32", max_texture_size: int | None = None) -> Target:
        if precision not in ("fp32", "fp16"):
            raise InputError(f"expected the precision 'fp32' or 'fp16', got {precision!r}")
        if max_texture_size is not None and max_texture_size < 1:
            raise InputError(f"expected a positive max_texture_size, got {max_texture_size}")
        half = precision == "fp16"
        extension = next((name for name in _HALF_EXTENSIONS if half and name in self.ctx.extensions), None)
        return Target(min(max_texture_size or self.max_texture_size, self.max_texture_size), half, extension)

    def shared(self, key: Hashable, make: Callable[[], Owned[Object]]) -> Owned[Object]:
        """The object made for this key, for as long as anyone holds it."""
        if (found := self._shared.get(key)) is None:
            found = self._shared[key] = make()
        return found

    def program(self, source: str) -> Owned[moderngl.ComputeShader]:
        def make() -> Owned[moderngl.ComputeShader]:
            try:
                return Owned(self, self.ctx.compute_shader(source))
            except moderngl.Error as error:
                raise DeviceError(f"{self.name} rejected a shader: {error}") from error

        return self.shared(source, make)

    def buffer(self, data: bytes) -> Owned[moderngl.Buffer]:
        self.guard.buffer(api.ARRAY_BUFFER)
        return self.shared(hashlib.sha256(data).digest(), lambda: Owned(self, self.ctx.buffer(data)))

    def constant_texture(self, texels: Array) -> Texture:
        key = hashlib.sha256(texels.data).digest(), texels.shape, texels.dtype
        return self.shared(key, lambda: self.texture(texels.shape[1::-1], texels.dtype, texels))

    def texture(self, size: tuple[int, ...], lane: DType | str, texels: Array | None = None) -> Texture:
        """`lane` may also be moderngl's name for a type, such as "f1"."""
        self.before_transfer()
        dtype = lane if isinstance(lane, str) else f"{lane.kind}{lane.itemsize}"
        made = Owned(self, self.ctx.texture((size[0], size[1]), 4, texels, dtype=dtype))
        if self.texture_parameter(made.object, api.TEXTURE_WIDTH) != size[0]:
            raise DeviceError(f"{self.name} has no room for a texture of {size[0]}×{size[1]}")
        return made

    def texture_parameter(self, texture: moderngl.Texture, parameter: int) -> int:
        self.guard.texture_unit(0)
        texture.use(0)
        return self.gl.ask(self.gl.GetTexLevelParameteriv, api.TEXTURE_2D, 0, parameter)

    def write(self, texture: moderngl.Texture, lanes: Array) -> None:
        """Fill a texture row by row. The last row may be short."""
        self.before_transfer()
        lanes, width = lanes.ravel(), texture.width
        rows, rest = divmod(lanes.size, width * 4)
        if rows:
            texture.write(lanes[: rows * width * 4], (0, 0, width, rows))
        if rest:
            texture.write(np.pad(lanes[-rest:], (0, width * 4 - rest)), (0, rows, width, 1))

    def read(self, texture: moderngl.Texture, lane: DType) -> Array:
        self.before_transfer()
        texels = np.empty((*texture.size[::-1], 4), lane)
        texture.read_into(texels)
        return texels

    def read_start(self, texture: moderngl.Texture, lane: DType, count: int) -> Array:
        """The first lanes, row by row. OpenGL 4.3 reads only whole textures, so they go through a smaller one."""
        size = texture.width, min(1 << (count // (4 * texture.width)).bit_length(), texture.height)
        small = self.scratch.obtain((size, lane), lambda: self.texture(size, lane)).object
        corners = [(one.glo, api.TEXTURE_2D, 0, 0, 0, 0) for one in (texture, small)]
        self.gl.CopyImageSubData(*corners[0], *corners[1], *size, 1)
        return self.read(small, lane).ravel()[:count]

    def before_transfer(self) -> None:
        self.guard.texture_unit(self.ctx.default_texture_unit)  # moderngl's scratch
        self.guard.pixel_transfer()
