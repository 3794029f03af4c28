"""Graphs between pictures, which are RGBA with the top row first, and tensors in a model's layout."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .compiler import pictures
from .compiler.graph import Constant, Value, apply, cast, saturate
from .compiler.movement import concatenate, narrow, pad, pad_axis, reshape, transpose
from .compiler.movement import flip as flipped
from .compiler.tiling import DType, Shape
from .errors import InputError

LAYOUTS = ("NCHW", "NHWC", "CHW", "HWC", "NHW", "HW")
Range = tuple[float, float]
PerChannel = float | Sequence[float]


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise InputError(f"expected {name} to be one of {', '.join(map(repr, choices))}, got {value!r}")


def four(numbers: PerChannel | None, default: float) -> list[float]:
    """A number for all channels, or one for each, as four."""
    try:
        given = np.asarray(default if numbers is None else numbers, float)
    except (TypeError, ValueError):
        given = np.empty(0)
    if given.ndim > 1 or not 1 <= given.size <= 4:
        raise InputError(f"expected a number, or up to four with one for each channel, got {numbers!r}")
    return [given.item()] * 4 if given.size == 1 else [*given.tolist(), *[default] * (4 - given.size)]


def guess_layout(shape: Sequence[int | str | None]) -> str | None:
    """The layout of a shape in which only one axis is short enough to be the channels."""
    if len(shape) not in (3, 4):
        return "HW" if len(shape) == 2 else None
    first, last = (isinstance(size, int) and size <= 4 for size in (shape[-3], shape[-1]))
    return None if first == last else ("NCHW" if first else "NHWC")[-len(shape) :]


def decode(texels: Value, *, components: int, srgb: bool, flip: bool, white: float, order: str) -> Value:
    """A texture's texels as a picture. `order` is a swizzle; `srgb` says that they arrive in linear light."""
    picture = cast(pad_axis(texels, 2, 4), np.float32)
    picture = picture / white if white != 1 else picture
    if components == 1 or texels.shape[2] < 4:
        picture = pictures.swizzled(picture, ("rrr1", "rrrg", "rgb1")[min(components, 3) - 1])
    if srgb:
        picture = pictures.encode_srgb(picture)
    return pictures.swizzled(flipped(picture, 0) if flip else picture, order)


def snap_to_bytes(picture: Value) -> Value:
    """Round to 8 bits, which drivers do only roughly when they store a colour or decode sRGB."""
    return apply("round", picture * 255) / 255


def to_channels(picture: Value, scale: Value, bias: Value, *, channels: int, grey: bool) -> Value:
    picture = pictures.luma(picture) if channels == 1 and not grey else picture
    return narrow(picture * scale + bias, 2, range(channels))


def extend(picture: Value, *, size: tuple[int, int]) -> Value:
    """Mirror the picture to the right and downward until it has this size."""
    return pad(picture, [(0, size[1] - picture.shape[0]), (0, size[0] - picture.shape[1]), (0, 0)], "reflect")


def crop(picture: Value, *, size: tuple[int, int]) -> Value:
    return narrow(narrow(picture, 0, range(size[1])), 1, range(size[0]))


def assemble(*parts: Value, layout: str, stack: str, dtype: DType) -> Value:
    """Parts of shape (height, width, channels) as one tensor."""
    if len({part.shape[: 2 + (stack == "batch")] for part in parts}) > 1:
        shapes = ", ".join(str(part.shape) for part in parts)
        raise InputError(f"expected textures of one size to stack, got (height, width, channels) {shapes}")
    x = concatenate([reshape(part, (1, *part.shape)) for part in parts], 0 if stack == "batch" else 3)
    sizes = dict(zip("NHWC", x.shape, strict=True))
    if any(size > 1 for letter, size in sizes.items() if letter not in layout):
        raise InputError(f"the layout {layout} has no room for a batch of {sizes['N']} with {sizes['C']} channels")
    x = transpose(x, ["NHWC".index(letter) for letter in _completed(layout)])
    return saturate(reshape(x, (sizes[letter] for letter in layout)), dtype=dtype)


def sizes_by_letter(shape: Shape, layout: str) -> dict[str, int]:
    check_choice("layout", layout, LAYOUTS)
    if len(layout) != len(shape):
        raise InputError(f"expected a tensor of {len(layout)} axes for the layout {layout}, got the shape {shape}")
    return {"N": 1, "C": 1} | dict(zip(layout, shape, strict=True))


def to_picture(x: Value, scale: Value, bias: Value, *, layout: str, batch: int, from_channel: int) -> Value:
    """One image of a tensor, from up to four channels. One is grey; missing colours are 0, and alpha 1."""
    sizes, letters = sizes_by_letter(x.shape, layout), _completed(layout)
    for name, index, size in ("batch", batch, sizes["N"]), ("from_channel", from_channel, sizes["C"]):
        if not 0 <= index < size or not x.size:
            raise InputError(f"expected {name} within a tensor of shape {x.shape} as {layout}, got {index}")
    x = transpose(reshape(x, (sizes[letter] for letter in letters)), [letters.index(letter) for letter in "NHWC"])
    count = min(sizes["C"] - from_channel, 4)
    x = narrow(narrow(x, 0, range(batch, batch + 1)), 3, range(from_channel, from_channel + count))
    x = cast(reshape(x, x.shape[1:]), np.float32)
    picture = (x if count == 1 else pad_axis(x, 2, 4)) * scale + bias
    present = [number < (3 if count == 1 else count) for number in range(4)]
    return pictures.blend_channels(present, picture, Constant([0, 0, 0, 1], np.float32))


def with_chroma(grey: Value, colour: Value) -> Value:
    """The luma of the first picture with the colours of the second."""
    colour = pictures.resized(colour, size=(grey.shape[1], grey.shape[0]))
    return pictures.blend_channels((True, True, True, False), grey + (colour - pictures.luma(colour)), grey)


def graded(picture: Value, table: Value) -> Value:
    if table.rank != 4 or table.shape[3] != 3 or not table.size or table.dtype.kind != "f":
        raise InputError(f"expected a LUT of floats as (blue, green, red, 3), got {table.dtype} {table.shape}")
    return pictures.Grade(picture, table).results[0]


def encode(picture: Value, *kept: Value, swizzle: str, linear: bool, flip: bool, mask: str, lane: DType) -> Value:
    """A picture as a target's texels. Channels outside `mask` come from `kept`."""
    picture = pictures.swizzled(picture, swizzle)
    picture = pictures.decode_srgb(picture) if linear else picture
    texels = saturate(flipped(picture, 0) if flip else picture, dtype=lane)
    return pictures.blend_channels([letter in mask for letter in "rgba"], texels, kept[0]) if kept else texels


def to_bytes(picture: Value) -> Value:
    return saturate(picture * 255, dtype=np.dtype(np.uint8))


def _completed(layout: str) -> str:
    return layout + "".join(letter for letter in "NC" if letter not in layout)
