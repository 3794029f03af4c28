"""Operators that slide a window over a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from ...compiler.convolution import Window, convolve
from ...compiler.graph import Value
from ...compiler.movement import pad, per_axis
from ...compiler.tiling import ceil_div
from ..registry import operator

AutoPad = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]
Sizes = Sequence[int] | None


def _windows(taps: Sequence[int], strides: Sizes, dilations: Sizes) -> list[Window]:
    ones = [1] * len(taps)
    if len(strides or ones) != len(taps) or len(dilations or ones) != len(taps):
        raise ValueError(f"expected {len(taps)} strides and dilations, got {strides} and {dilations}")
    if min([*taps, *(strides or ones), *(dilations or ones)]) < 1:
        raise ValueError(f"expected a positive window, strides and dilations, got {taps}, {strides}, {dilations}")
    return list(map(Window, taps, strides or ones, dilations or ones))


def _padding(sizes: Sequence[int], windows: list[Window], auto_pad: AutoPad, pads: Sizes) -> list[tuple[int, int]]:
    if auto_pad != "NOTSET" and any(pads or ()):
        raise ValueError(f"expected either auto_pad or pads, got {auto_pad} and {pads}")
    if auto_pad.startswith("SAME"):
        pairs = zip(sizes, windows, strict=True)
        totals = [max((ceil_div(size, w.stride) - 1) * w.stride + w.span - size, 0) for size, w in pairs]
        befores = [(total + (auto_pad == "SAME_LOWER")) // 2 for total in totals]
        return [(before, total - before) for before, total in zip(befores, totals, strict=True)]
    pads = pads or [0] * 2 * len(sizes)
    if len(pads) != 2 * len(sizes):
        raise ValueError(f"expected {2 * len(sizes)} pads, got {pads}")
    return list(zip(pads[: len(sizes)], pads[len(sizes) :], strict=True))


@operator()
def conv(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Sizes = None,
    group: int = 1,
    kernel_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Value:
    if x.rank < 3 or x.rank != weights.rank or x.shape[1] != weights.shape[1] * group or weights.shape[0] % group:
        raise ValueError(f"the weights do not suit the input, in {group} groups")
    if kernel_shape and tuple(kernel_shape) != weights.shape[2:]:
        raise ValueError(f"kernel_shape is {kernel_shape}, but the weights' is {weights.shape[2:]}")
    windows = _windows(weights.shape[2:], strides, dilations)
    x = pad(x, [(0, 0), (0, 0), *_padding(x.shape[2:], windows, auto_pad, pads)])
    if any(size < window.span for size, window in zip(x.shape[2:], windows, strict=True)):
        raise ValueError("the window is larger than the padded input")
    y = convolve(x, weights, windows, group)
    return y + per_axis(bias, 1, y.rank) if bias else y
