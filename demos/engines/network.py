"""The network that all the examples run: it dims a picture, and lights each edge in a colour for its direction."""

from typing import Any

import numpy as np

import texelnet as tn
from texelnet import ops

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_SOBEL = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]], np.float32)
_SLOPES = np.stack([_SOBEL, _SOBEL.T, -_SOBEL, -_SOBEL.T])[:, None] * _LUMA[:, None, None]
_GLOW = np.array([[2, 2, -0.3, 1], [1.2, 0.3, 1.5, -0.3], [-0.3, 1, 2, 2]], np.float32)[..., None, None]


def _glow(image: Any) -> Any:
    padded = ops.pad(image, [0, 0, 1, 1, 0, 0, 1, 1], mode="edge")
    edges = ops.relu(ops.conv(padded, _SLOPES))  # brighter to the right, below, to the left, above
    return ops.clip(image * 0.35 + ops.conv(edges, _GLOW), 0, 1)


def glowing_edges() -> tn.Model:
    return tn.trace(_glow, image=(1, 3, None, None))
