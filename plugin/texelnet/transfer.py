"""Runs one expression into a texture, and with that moves data between textures, arrays and render targets."""

from __future__ import annotations

import math

import numpy as np

from . import conversions
from .compiler import pictures
from .compiler.movement import reshape
from .compiler.tiling import Array, DType, Shape, Storage, Tiling, default_axis, lane_type
from .errors import InputError
from .expression import Expression, split, stored
from .gl.device import Device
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
        return Replay(gpu, compile_plan({"": recipe.build()[0]}, gpu.target(), storage))

    gpu.conversions.obtain((recipe, storage), compile_).run({**bindings, 0: texture})


def scratch(gpu: Device, storage: Storage) -> Texture:
    """A texture that is kept from call to call, but whose contents are not."""
    return gpu.scratch.obtain(storage, lambda: gpu.texture(storage.tiling.size, storage.lane)).object


def upload(gpu: Device, array: Array, storage: Storage, texture: Texture) -> None:
    if array.size < _LARGE:
        gpu.write(texture, storage.tiling.pack(array, storage.lane))
        return
    line = storage_for((array.size,), array.dtype, gpu.max_texture_size)
    staged = scratch(gpu, line)
    gpu.write(staged, np.ascontiguousarray(array, line.lane))
    evaluate(gpu, stored(staged, line, array.dtype).then(reshape, shape=array.shape), storage, texture)


def download(gpu: Device, texture: Texture, storage: Storage, dtype: DType) -> Array:
    shape = storage.tiling.shape
    if (size := math.prod(shape)) < _LARGE:
        return storage.tiling.unpack(gpu.read(texture, storage.lane), dtype)
    line = storage_for((size,), dtype, gpu.max_texture_size)
    staged = scratch(gpu, line)
    evaluate(gpu, stored(texture, storage, dtype).then(reshape, shape=(size,)), line, staged)
    return gpu.read(staged, line.lane).ravel()[:size].astype(dtype, copy=False).reshape(shape)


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
