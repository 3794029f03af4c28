"""The weights for Winograd's F(4, 3), whose other transforms are in glsl/lib/winograd.glsl."""

from __future__ import annotations

import numpy as np

from ..compiler.tiling import Array

POINTS = 6
HALF_POINT_SCALE = 1 / 8  # so that no point of a 16-bit input overflows
# The powers of each point, times what the transform of the inputs leaves out.
_TO_POINTS = np.array([[30, 0, 0], [10, 10, 10], [10, -10, 10], [-32, -16, -8], [-1, 2, -4], [0, 0, 30]]) / 30
LARGEST_HALF_WEIGHT = 60_000 * HALF_POINT_SCALE / np.abs(_TO_POINTS).sum(1).max()


def along_rows(weights: Array) -> Array:
    """The last axis, of three taps, as six points."""
    return weights @ _TO_POINTS.T


def along_both(weights: Array) -> Array:
    """(output, input, 3, 3) as (36, output, input)."""
    return np.tensordot(np.kron(_TO_POINTS, _TO_POINTS), weights.reshape(*weights.shape[:2], 9), (1, 2))
