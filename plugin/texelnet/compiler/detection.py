"""The operations that object detectors end in."""

from __future__ import annotations

import numpy as np

from .graph import Operation, Value

MOST_BOXES = 250_000  # one bit of shared memory each


class Suppression(Operation):
    """Greedy non-maximum suppression of rows of boxes (row, rank, 4), of which the first `counts` compete.

    A row of the result has the ranks that were kept, then filler, and in its last place their number.
    """

    channel_axis = 2

    def __init__(self, boxes: Value, counts: Value, threshold: Value, most: int) -> None:
        super().__init__([boxes, counts, threshold], (boxes.shape[0], most + 1, 1), [np.int32])


class RegionPool(Operation):
    """Regions (x, y, width, height) of NCHW images, each pooled from bilinear samples onto a grid."""

    channel_axis = 1

    def __init__(
        self, x: Value, regions: Value, images: Value, size: tuple[int, int], samples: int, maximum: bool
    ) -> None:
        super().__init__([x, regions, images], (regions.shape[0], x.shape[1], *size), [x.dtype])
        self.samples, self.maximum = samples, maximum
