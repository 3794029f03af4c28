"""Whether a graph keeps the rows of a batch apart, so that rows of padding change no other."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import reduce

import numpy as np

from ..turns import breathe
from .convolution import Convolution
from .graph import Fold, Gather, Map, Result, Select, Value, View, ancestry
from .index import Index, at
from .matrix import MatrixProduct
from .ordering import Sort
from .reduction import Moments, Reduction
from .tiling import Array

NO_ROW, SEVERAL = -1, -2


def row_labels(outputs: Iterable[Value], batch_axes: Mapping[Value, int]) -> dict[Value, Array]:
    """For each element of each value, the row of the inputs that it depends on, in an array that broadcasts."""
    labels: dict[Value, Array] = {}
    for value in ancestry(outputs):
        breathe()
        operands = [labels[operand] for operand in value.operands]
        if value in batch_axes:
            label = np.indices(value.shape, sparse=True)[batch_axes[value]]
        elif all(np.all(operand == NO_ROW) for operand in operands):
            label = np.array(NO_ROW)
        else:
            label = _label(value, operands)
        label = label.reshape((1,) * (value.rank - label.ndim) + label.shape)
        for axis in range(label.ndim):  # so that the arrays stay as small as the batch
            first = label.take([0], axis)
            label = first if np.all(label == first) else label
        labels[value] = label
    return labels


def _label(value: Value, operands: list[Array]) -> Array:
    def evaluate(index: Index) -> Array:
        return np.asarray(index.evaluate(at(np.indices(value.shape, sparse=True))))

    def viewed(label: Array, index: Iterable[Index]) -> Array:
        pairs = zip(index, label.shape, strict=True)
        return np.asarray(label[tuple(evaluate(one).clip(0, size - 1) if size > 1 else 0 for one, size in pairs)])

    match value:
        case Map():
            return reduce(_merged, operands)
        case View():
            return viewed(operands[0], value.index)
        case Gather():
            return _merged(viewed(_across(operands[0], [value.axis]), value.index), operands[1])
        case Select():
            if not np.any((both := _merged(*operands)) == SEVERAL):
                return both
            return np.where(reduce(np.logical_and, (evaluate(test) >= 0 for test in value.tests)), *operands)
        case Fold():
            return _across(operands[0], range(value.rank, value.source.rank)).reshape(operands[0].shape[: value.rank])
        case Result(operation=Reduction(axes=axes) | Moments(axes=axes)):
            return _across(operands[0], axes)
        case Result(operation=MatrixProduct()):
            return _merged(_across(operands[0], [-1]), _across(operands[1], [-2]))
        case Result(operation=Convolution() | Sort()):
            own = _across(operands[0], range(1, operands[0].ndim))
            return reduce(_merged, (_across(other, range(other.ndim)).squeeze() for other in operands[1:]), own)
    return np.array(SEVERAL)


def _merged(a: Array, b: Array) -> Array:
    return np.where((a == b) | (b == NO_ROW), a, np.where(a == NO_ROW, b, SEVERAL))


def _across(label: Array, axes: Iterable[int]) -> Array:
    """The label of what depends on all elements along these axes."""
    axes = tuple(axes)
    highest = label.max(axes, keepdims=True)
    agree = np.all((label == highest) | (label == NO_ROW), axes, keepdims=True)
    return np.where(agree & (highest != SEVERAL), highest, SEVERAL)
