"""How each stored value is held: which axis is packed into texels, and in how many bits."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from .graph import Constant, Gather, Input, Map, Pointwise, Result, Value, View
from .index import axes_of
from .tiling import Storage, default_axis

_WIDE = ("i4", "i8", "u4", "u8")
_MOST_FOLLOWED = 256
_HALF_MAX = float(np.finfo(np.float16).max)


def packed_axis(value: Value, storages: Mapping[Value, Storage]) -> int:
    """The axis along which a value follows the texels of what it is computed from."""

    def stored_axis(value: Value) -> int | None:
        storage = value.storage if isinstance(value, Input) else storages.get(value)
        return storage.tiling.axis if storage else None

    axis = _follow(value, stored_axis)
    return default_axis(value.shape) if axis is None else axis


def channel_axis(value: Value) -> int | None:
    """The axis that holds the channels of the kernel result that a value comes from, if any."""
    return _follow(value, lambda value: value.operation.channel_axis if isinstance(value, Result) else None)


def _follow(root: Value, origin: Callable[[Value], int | None]) -> int | None:
    """Carry an axis from the nearest large operand that has one, through maps and views, to `root`."""
    pending: list[tuple[Value, ...]] = [(root,)]
    seen: set[Value] = set()
    while pending and len(seen) < _MOST_FOLLOWED:
        *users, value = path = pending.pop()
        if value in seen or not value.rank:
            continue
        seen.add(value)
        if (axis := origin(value)) is not None:
            for user, operand in zip(users[::-1], path[::-1], strict=False):
                axis = axis if axis is None else _through(user, operand, axis)
            if axis is not None:
                return axis
        elif isinstance(value, Pointwise):
            operands = value.operands[:1] if isinstance(value, Gather) else value.operands[::-1]
            pending += ((*path, operand) for operand in sorted(operands, key=lambda operand: operand.size))
    return None


def _through(user: Value, operand: Value, axis: int) -> int | None:
    if not isinstance(user, View | Gather):
        return axis + user.rank - operand.rank
    index = user.index[axis]
    steps = [(index - own).names < index.names for own in axes_of(user.shape)]
    if any(steps):
        return steps.index(True)
    # A lone channel has no variable to follow. It stays where it was, or goes last.
    units = [place for place in (axis, user.rank - 1) if user.rank == operand.rank and user.shape[place] == 1]
    return units[0] if units and operand.shape[axis] == 1 else None


def precise_values(values: list[Value]) -> set[Value]:
    """Of values in the graph's order, those that 16 bits would spoil.

    They are statistics, whatever is computed from statistics alone or at their size, whatever
    holds a constant beyond the range of a half, and floats that come from or go to wide integers.
    """
    statistics: dict[Value, int] = {}  # the size of the largest statistic that a value comes from
    huge: set[Value] = set()
    for value in values:
        if isinstance(value, Result):
            statistics[value] = value.size if value.operation.precise else 0
        elif isinstance(value, Constant):
            if value.dtype.kind == "f" and not fits_half(value):
                huge.add(value)
        elif isinstance(value, Pointwise):
            statistics[value] = max(statistics.get(operand, 0) for operand in value.operands)
            counted = isinstance(value, Map) and value.function == "copy" and value.operands[0].dtype.str[1:] in _WIDE
            if counted or not huge.isdisjoint(value.operands):
                huge.add(value)
    addressing: set[Value] = set()
    for value in reversed(values):
        cast_to_index = isinstance(value, Map) and value.dtype.kind == "i" and value.dtype.itemsize >= 4
        if cast_to_index or (value in addressing and isinstance(value, Pointwise)):
            addressing.update(operand for operand in value.operands if operand.dtype.kind == "f")
    return huge.union(addressing).union(value for value, size in statistics.items() if size >= value.size)


def fits_half(constant: Constant) -> bool:
    if constant.dtype.kind != "f":
        return False
    magnitudes = np.abs(constant.distinct)
    return not np.any((magnitudes > _HALF_MAX) & np.isfinite(magnitudes))
