"""Graphs on pictures, which are values of shape (height, width, 4)."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from .graph import Constant, Operation, Value, apply, full, where
from .movement import concatenate, narrow

LUMA = (0.299, 0.587, 0.114)  # BT.601, as in JPEG and in the training of luma models


class Resample(Operation):
    channel_axis = 2

    def __init__(self, picture: Value, width: int, height: int) -> None:
        super().__init__([picture], (height, width, 4), [np.float32])


class Grade(Operation):
    """RGB through a table of shape (blue, green, red, 3)."""

    channel_axis = 2

    def __init__(self, picture: Value, table: Value) -> None:
        super().__init__([picture, table], picture.shape, [np.float32])


def resized(picture: Value, *, size: tuple[int, int]) -> Value:
    return picture if picture.shape[1::-1] == size else Resample(picture, *size).results[0]


def channel(picture: Value, number: int) -> Value:
    return narrow(picture, 2, range(number, number + 1))


def swizzled(picture: Value, order: str) -> Value:
    """Four channels, each named by a letter of "rgba", or "0" or "1"."""
    blank = (*picture.shape[:2], 1)
    parts = [channel(picture, "rgba".index(c)) if c in "rgba" else full(blank, int(c), picture.dtype) for c in order]
    return picture if order == "rgba" else concatenate(parts, 2)


def luma(picture: Value) -> Value:
    return reduce(Value.__add__, (channel(picture, number) * weight for number, weight in enumerate(LUMA)))


def blend_channels(chosen: Sequence[bool], picture: Value, otherwise: Value) -> Value:
    return picture if all(chosen) else where(Constant(chosen), picture, otherwise)


def encode_srgb(linear: Value) -> Value:
    curve = apply("power", linear, 1 / 2.4) * 1.055 - 0.055
    return blend_channels((True, True, True, False), where(linear > 0.0031308, curve, linear * 12.92), linear)


def decode_srgb(encoded: Value) -> Value:
    curve = apply("power", (encoded + 0.055) / 1.055, 2.4)
    return blend_channels((True, True, True, False), where(encoded > 0.04045, curve, encoded / 12.92), encoded)
