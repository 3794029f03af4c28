"""Between floats and narrow integers."""

from __future__ import annotations

import numpy as np

from ...compiler.graph import Value, apply, cast, clip
from ...compiler.movement import per_axis, remap, reshape
from ..network import dtype_of
from ..registry import axis_of, operator


def _spread(parameter: Value, x: Value, axis: int, block_size: int) -> Value:
    """A scale or zero point, for the whole tensor, for each position of an axis, or for each block of one."""
    if block_size:
        axis = axis_of(axis, x.rank)
        return remap(parameter, axis, x.shape[axis], lambda index: index // block_size)
    return reshape(parameter, ()) if parameter.size == 1 else per_axis(parameter, axis_of(axis, x.rank), x.rank)


@operator()
def quantize_linear(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,  # only concerns 8-bit floats, which `dtype_of` refuses
) -> Value:
    dtype = zero_point.dtype if zero_point else dtype_of(output_dtype) if output_dtype else np.dtype(np.uint8)
    working = dtype_of(precision) if precision else scale.dtype
    ratio = cast(x, working) / cast(_spread(scale, x, axis, block_size), working)
    steps = apply("round", cast(apply("copy", ratio) if working == np.float16 else ratio, np.float32))
    if zero_point:
        steps += cast(_spread(zero_point, x, axis, block_size), np.float32)
    return cast(clip(steps, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


@operator()
def dequantize_linear(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    steps = cast(x, np.float32)
    if zero_point:
        steps -= cast(_spread(zero_point, x, axis, block_size), np.float32)
    product = steps * cast(_spread(scale, x, axis, block_size), np.float32)
    return cast(product, dtype_of(output_dtype) if output_dtype else scale.dtype)
