"""Operators that make constants, or move elements without changing them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from ...compiler import movement
from ...compiler.graph import Constant, Value, full, where
from ...compiler.tiling import Array, Shape
from ..registry import Numbers, axes_in, axis_of, integers, operator


@operator()
def constant(
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Value:
    forms = [
        (value, None),
        (sparse_value, None),
        (value_float, "f4"),
        (value_floats, "f4"),
        (value_int, "i8"),
    ]
    [result] = [Constant(data, dtype) for data, dtype in [*forms, (value_ints, "i8")] if data is not None]
    return result


@operator()
def constant_of_shape(shape: Value, *, value: Array | None = None) -> Value:
    fill = np.zeros((), np.float32) if value is None else value.reshape(())
    return full(integers(shape), fill, fill.dtype)


@operator()
def shape(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return Constant(x.shape[start:end], np.int64)


def resolve_shape(shape: Shape, target: Sequence[int], allowzero: int = 0) -> list[int]:
    """A Reshape's target with its 0 and -1 filled in."""
    sizes = [shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(target)]
    if sizes.count(-1) == 1:
        sizes[sizes.index(-1)] = math.prod(shape) // -math.prod(sizes)
    return sizes


@operator()
def reshape(x: Value, shape: Numbers, *, allowzero: int = 0) -> Value:
    return movement.reshape(x, resolve_shape(x.shape, integers(shape), allowzero))


@operator()
def unsqueeze(x: Value, axes: Numbers) -> Value:
    sizes = list(x.shape)
    for axis in sorted(axes_in(axes, x.rank + len(integers(axes)))):
        sizes.insert(axis, 1)
    return movement.reshape(x, sizes)


@operator()
def squeeze(x: Value, axes: Numbers | None = None) -> Value:
    dropped = [axis for axis in axes_in(axes, x.rank) if axes is not None or x.shape[axis] == 1]
    return movement.reshape(x, (size for axis, size in enumerate(x.shape) if axis not in dropped))


@operator()
def transpose(x: Value, *, perm: Sequence[int] | None = None) -> Value:
    return movement.transpose(x, range(x.rank)[::-1] if perm is None else perm)


@operator()
def concat(*parts: Value, axis: int) -> Value:
    return movement.concatenate(parts, axis_of(axis, parts[0].rank))


@operator("Slice")
def strided_slice(
    x: Value, starts: Numbers, ends: Numbers, axes: Numbers | None = None, steps: Numbers | None = None
) -> Value:
    count = len(integers(starts))
    chosen = axes_in(range(count) if axes is None else axes, x.rank)
    strides = [1] * count if steps is None else integers(steps)
    for axis, start, end, step in zip(chosen, integers(starts), integers(ends), strides, strict=True):
        size = x.shape[axis]
        x = movement.narrow(x, axis, range(size)[max(start, -size) : end : step])
    return x


@operator()
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = axis_of(axis, x.rank)
    return movement.take(x, axis, where(indices < 0, indices + x.shape[axis], indices))


@operator()
def pad(
    x: Value,
    pads: Numbers,
    constant_value: Value | None = None,
    axes: Numbers | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
    value: float = 0.0,
) -> Value:
    chosen, amounts = axes_in(axes, x.rank), integers(pads)
    if len(amounts) != 2 * len(chosen):
        raise ValueError(f"expected {2 * len(chosen)} pads, got {amounts}")
    widths = dict(zip(chosen, zip(amounts, amounts[len(chosen) :], strict=False), strict=True))
    fill = constant_value if constant_value and constant_value.size else Constant(value, x.dtype)
    return movement.pad(x, [widths.get(axis, (0, 0)) for axis in range(x.rank)], mode, fill)


@operator()
def depth_to_space(x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    batch, depth, height, width = x.shape
    channels = depth // blocksize**2
    split = (blocksize, blocksize, channels) if mode == "DCR" else (channels, blocksize, blocksize)
    order = (0, 3, 4, 1, 5, 2) if mode == "DCR" else (0, 1, 4, 2, 5, 3)
    blocks = movement.transpose(movement.reshape(x, (batch, *split, height, width)), order)
    return movement.reshape(blocks, (batch, channels, height * blocksize, width * blocksize))
