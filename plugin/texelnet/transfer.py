"""Runs one expression into a texture, and with that moves data between textures, arrays and render targets."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from . import conversions
from .compiler import pictures
from .compiler.movement import move_axis, reshape
from .compiler.tiling import Array, DType, Shape, Storage, Tiling, default_axis, lane_type
from .errors import InputError
from .expression import Expression, split, stored
from .gl.device import Device
from .gl.device import Texture as OwnedTexture
from .gl.readback import Fence, Readback
from .gl.replay import Replay
from .gl.surfaces import Framebuffer, Surface, Texture
from .plan import compile_plan

# From this many elements on, an array crosses as it is and the GPU tiles it. Below, a shader is not worth compiling.
_LARGE = 1 << 16


def storage_for(shape: Shape, dtype: DType, limit: int, axis: int | None = None) -> Storage:
    return Storage(Tiling(shape, default_axis(shape) if axis is None else axis, limit), lane_type(dtype))


def evaluate(gpu: Device, expression: Expression, storage: Storage, texture: Texture) -> None:
    recipe, bindings = split([expression])

    def compile_() -> Replay:
        return Replay(gpu, compile_plan(recipe.build(), gpu.target(), storage))

    gpu.plans.obtain((recipe, storage), compile_).run({**bindings, 0: texture})


class Download:
    """A tensor's contents on their way to the host."""

    def __init__(self, fence: Fence, fetch: Callable[[], Array]) -> None:
        self._fence = fence
        self._result: Array | Callable[[], Array] = fetch

    def done(self) -> bool:
        """Never waits. Once true, neither does `result`."""
        return not callable(self._result) or self._fence.passed()

    def result(self) -> Array:
        if callable(self._result):
            self._result = self._result()
        return self._result


@dataclass(frozen=True)
class Held:
    """A tensor's contents, in a texture."""

    gpu: Device
    texture: OwnedTexture
    storage: Storage
    dtype: DType
    channel_axis: int | None = None

    @classmethod
    def blank(cls, gpu: Device, storage: Storage, dtype: DType, channel_axis: int | None = None) -> Held:
        with gpu:
            return cls(gpu, gpu.texture(storage.tiling.size, storage.lane), storage, dtype, channel_axis)

    @classmethod
    def scratch(cls, gpu: Device, storage: Storage, dtype: DType) -> Held:
        """In a texture that is kept from call to call, but whose contents are not."""
        return cls(
            gpu, gpu.scratch.obtain(storage, lambda: gpu.texture(storage.tiling.size, storage.lane)), storage, dtype
        )

    def expression(self) -> Expression:
        return stored(self.texture.object, self.storage, self.dtype)

    def fill(self, expression: Expression) -> Held:
        with self.gpu:
            evaluate(self.gpu, expression, self.storage, self.texture.object)
        return self

    def copy(self) -> Held:
        return Held.blank(self.gpu, self.storage, self.dtype, self.channel_axis).fill(self.expression())

    def upload(self, array: Array) -> Held:
        with self.gpu as gpu:
            if array.size < _LARGE:
                gpu.write(self.texture.object, self.storage.tiling.pack(array, self.storage.lane))
                return self
            line = self._line()
            gpu.write(line.texture.object, np.ascontiguousarray(array, line.storage.lane))
            return self.fill(line.expression().then(reshape, shape=array.shape))

    def numpy(self) -> Array:
        with self.gpu as gpu:
            source = self._readable()
            return self._array(gpu.read(source.texture.object, source.storage.lane))

    def download(self) -> Download:
        with self.gpu as gpu:
            source = self._readable()
            readback = Readback(gpu, source.texture, source.storage.lane)
        return Download(readback.fence, lambda: self._array(readback.take()))

    def _readable(self) -> Held:
        size = math.prod(self.storage.tiling.shape)
        return self if size < _LARGE else self._line().fill(self.expression().then(reshape, shape=(size,)))

    def _array(self, texels: Array) -> Array:
        """From the texels of `_readable`."""
        shape = self.storage.tiling.shape
        if (size := math.prod(shape)) < _LARGE:
            return self.storage.tiling.unpack(texels, self.dtype)
        return texels.ravel()[:size].astype(self.dtype, copy=False).reshape(shape)

    def prefix(self, axis: int, count: int) -> Array:
        """The first positions along an axis, without reading the rest, and with one shader for all counts."""
        shape = self.storage.tiling.shape
        if math.prod(shape) < _LARGE:
            return self.numpy().take(range(count), axis)
        wanted = (count, *shape[:axis], *shape[axis + 1 :])
        with self.gpu as gpu:
            ordered = self.expression().then(move_axis, axis=axis, place=0)
            line = self._line().fill(ordered.then(reshape, shape=(math.prod(shape),)))
            lanes = gpu.read_start(line.texture.object, line.storage.lane, math.prod(wanted))
        return np.moveaxis(lanes.astype(self.dtype).reshape(wanted), 0, axis)

    def _line(self) -> Held:
        """Room for the elements in row-major order."""
        size = math.prod(self.storage.tiling.shape)
        return Held.scratch(self.gpu, storage_for((size,), self.dtype, self.gpu.max_texture_size), self.dtype)


def present(
    gpu: Device,
    picture: Expression,
    target: Texture | Framebuffer,
    origin: str = "bottom",
    swizzle: str = "rgba",
    mask: str = "rgba",
    linear: bool = False,
) -> None:
    conversions.check_choice("origin", origin, ["bottom", "top"])
    if len(swizzle) != 4 or not set(swizzle) <= set("rgba01") or not set(mask) <= set("rgba"):
        raise InputError(f"expected a swizzle of four of 'rgba01' and a mask of 'rgba', got {swizzle!r}, {mask!r}")
    surface, masked = Surface.of(gpu, target), set(mask) != set("rgba")
    storage = surface.storage
    if not storage.tiling.texels:  # a minimized window
        return
    # Threads would read texels that others have already written.
    surface.direct &= all(bound is not surface.attachment for bound in split([picture])[1].values())
    with surface.image(masked) as texture:
        kept = [stored(texture, storage, storage.lane)] if masked else []
        options = {"swizzle": swizzle, "linear": linear and not surface.srgb, "mask": mask, "lane": storage.lane}
        texels = picture.then(pictures.resized, size=storage.tiling.size)
        texels = texels.then(conversions.encode, *kept, flip=origin == "bottom", **options)
        evaluate(gpu, texels.then(conversions.snap_to_bytes) if surface.dtype == "f1" else texels, storage, texture)
