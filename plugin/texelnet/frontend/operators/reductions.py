"""Reductions, and the normalizations made of them."""

from __future__ import annotations

import math
from collections.abc import Callable

from ...compiler.graph import Value, apply
from ...compiler.movement import per_axis, reshape
from ...compiler.reduction import mean, moments, total
from ..registry import Numbers, axes_in, known, operator


def _reduction(kind: str, reduce: Callable[[Value, list[int]], Value]) -> Callable[..., Value]:
    @operator(kind)
    def function(x: Value, axes: Numbers | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Value:
        given = axes is not None and (axes.size if isinstance(axes, Value) else known(axes).size) > 0
        chosen = axes_in(axes if given else [] if noop_with_empty_axes else None, x.rank)
        result = reduce(x, chosen)
        return result if keepdims else reshape(result, (n for axis, n in enumerate(x.shape) if axis not in chosen))

    return function


def _average(x: Value, axes: list[int]) -> Value:
    return mean(x, axes) if x.dtype.kind == "f" else total(x, axes) / math.prod(x.shape[axis] for axis in axes)


reduce_sum = _reduction("ReduceSum", total)
reduce_mean = _reduction("ReduceMean", _average)


@operator()
def global_average_pool(x: Value) -> Value:
    return mean(x, range(2, x.rank))


@operator()
def instance_normalization(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    center, variance = moments(x, range(2, x.rank))
    gain = per_axis(scale, 1, x.rank) / apply("sqrt", variance + epsilon)
    return (x - center) * gain + per_axis(bias, 1, x.rank)
