"""Runs glsl/draw.comp: a picture into an area of a texture, with nothing compiled for the size of either."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import moderngl
import numpy as np

from ..compiler.pictures import LUMA
from ..compiler.tiling import DType, ceil_div
from ..kernels.source import prefix
from . import api
from .device import Device
from .formats import Format, sized_format
from .programs import Program
from .replay import AFTER_WRITING
from .surfaces import Rectangle, Sampled

Volume = moderngl.Texture3D
Numbers = tuple[float, ...]
Size = tuple[int, int]
Window = tuple[float, float, float, float]
"""A part of a picture: x and y from its top left, width and height."""

_THREADS = (32, 8)
FLOATS = Format(sized_format("f4"), 4, "f4")


class Light(IntEnum):
    """What a texture gives to a shader."""

    ENCODED = 0
    LINEAR = 1
    DECODED = 2
    """Linear, from 8 bits of sRGB."""


class Picture(NamedTuple):
    """Its colours are `swizzle(texel) * scale + bias`."""

    texture: Sampled
    lane: DType
    size: Size
    corner: Size = (0, 0)
    """The texel of the top left pixel."""
    down: int = 1
    light: Light = Light.ENCODED
    swizzle: str = "rgba"
    scale: Numbers = (1, 1, 1, 1)
    bias: Numbers = (0, 0, 0, 0)
    scattered: tuple[int, ...] = ()
    """Where a pixel is not one texel: a tiling, the channels, 0, the strides of x, y and channel, the first element."""


class Canvas(NamedTuple):
    texture: Sampled
    format: Format
    area: Rectangle
    """What is drawn, in texels."""
    visible: Rectangle
    """The part of the area that exists."""
    flip: bool = False


class Framing(NamedTuple):
    """`window` of the picture goes to `inner` of the area. Around that is `fill`; or without one, its mirror image."""

    window: Window
    inner: Rectangle
    fill: Numbers | None = (0, 0, 0, 1)


class Lookup(NamedTuple):
    """A LUT's curves or table, whose entries span the colours from `low` to `high`."""

    texture: Sampled | Volume
    sizes: tuple[int, ...]
    low: Sequence[float] = (0, 0, 0)
    high: Sequence[float] = (1, 1, 1)
    tiling: Sequence[int] = (0,) * 6
    srgb: bool = False


class Finish(NamedTuple):
    """What becomes of a colour on its way to the canvas, in this order."""

    chroma: Sampled | None = None
    curves: Lookup | None = None
    table: Lookup | None = None
    swizzle: str = "rgba"
    linear: bool = False
    mask: str = "rgba"


_PLAIN = Finish()
_NO_LOOKUP = Lookup(None, (0, 0, 0))  # type: ignore[arg-type]


def draw(
    device: Device, picture: Picture, canvas: Canvas, framing: Framing | None = None, finish: Finish = _PLAIN
) -> None:
    gl, lane, (x, y, width, height) = device.gl, canvas.format.lane, canvas.visible
    volume = finish.table is not None and isinstance(finish.table.texture, Volume)
    program = Program.kept(
        device,
        "draw",
        THREADS=_THREADS,
        LUMA=LUMA,
        SOURCE_PREFIX=prefix(picture.lane),
        TARGET_PREFIX=prefix(lane),
        SCATTERED=bool(picture.scattered),
        CURVES=finish.curves is not None,
        TABLE=finish.table and ("volume" if volume else "tiles"),
    )
    window, inner, fill = framing or Framing((0, 0, *picture.size), (0, 0, *canvas.area[2:]))
    curves, table = finish.curves or _NO_LOOKUP, finish.table or _NO_LOOKUP
    integers = (
        *(*picture.size, *picture.corner),
        *(picture.down, picture.light, fill is None, finish.chroma is not None),
        *_lanes(picture.swizzle),
        *_lanes(finish.swizzle),
        *canvas.area,
        *(x, y, x + width, y + height),
        *inner,
        *(letter in finish.mask for letter in "rgba"),
        *(canvas.flip, finish.linear, canvas.format.dtype == "f1", curves.sizes[0]),
        *(picture.scattered or (0,) * 12),
        *(*table.sizes, table.srgb),
        *(*table.tiling, 0, 0),
    )
    floats = (
        *(*window[:2], window[2] / inner[2], window[3] / inner[3]),
        *picture.scale,
        *picture.bias,
        *(fill or (0, 0, 0, 0)),
        *(*_limits(lane), 0, 0),
        *(*curves.low, 0, *curves.high, 0, *table.low, 0, *table.high, 0),
    )
    locations = program.location(b"integers"), program.location(b"floats")
    program.use()
    gl.Uniform4iv(locations[0], len(integers) // 4, api.integers(integers))
    gl.Uniform4fv(locations[1], len(floats) // 4, api.floats(floats))
    beneath = None if finish.mask == "rgba" else canvas.texture
    for unit, texture in enumerate((picture.texture, beneath, finish.chroma, curves.texture, table.texture)):
        if texture is not None:
            target = api.TEXTURE_3D if isinstance(texture, Volume) else api.TEXTURE_2D
            device.guard.texture_units([unit], device.sampler, target)
            texture.use(unit)
    device.guard.image_units(1)
    gl.BindImageTexture(0, canvas.texture.glo, 0, 0, 0, api.WRITE_ONLY, canvas.format.internal)
    program.run(ceil_div(width, _THREADS[0]), ceil_div(height, _THREADS[1]))
    device.ctx.memory_barrier(AFTER_WRITING)


@lru_cache(maxsize=64)
def _lanes(swizzle: str) -> tuple[int, ...]:
    return tuple(map("rgba01".index, swizzle))


def _limits(lane: DType) -> tuple[int, int]:
    """Of an integer type, as far as a float holds them exactly."""
    if lane.kind == "f":
        return 0, 0
    limits = np.iinfo(lane.name)
    return limits.min, min(limits.max, (limits.max + 1) - (limits.max + 1 >> 24))
