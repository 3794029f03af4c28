"""The elementwise primitives: each in NumPy, to fold constants, and in GLSL, on four lanes.

Functions that GLSL lacks, or defines differently from NumPy, are in glsl/lib/maths.glsl.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .tiling import Array


@dataclass(frozen=True)
class Function:
    numpy: Callable[..., Any]
    glsl: str
    compares: bool = False


def _divide(a: Array, b: Array) -> Array:
    """Integers round toward zero, as in ONNX."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


FUNCTIONS = {
    "copy": Function(np.asarray, "{}"),  # also a cast: every result is converted to its dtype
    "where": Function(np.where, "choose(bvec4({}), {}, {})"),
    "add": Function(np.add, "{} + {}"),
    "subtract": Function(np.subtract, "{} - {}"),
    "multiply": Function(np.multiply, "{} * {}"),
    "divide": Function(_divide, "divide({}, {})"),
    "power": Function(np.power, "power({}, {})"),
    "less": Function(np.less, "lessThan({}, {})", compares=True),
    "equal": Function(np.equal, "equal({}, {})", compares=True),
    "abs": Function(np.abs, "abs({})"),
    "floor": Function(np.floor, "floor({})"),
    "round": Function(np.rint, "roundEven({})"),
    "sqrt": Function(np.sqrt, "sqrt({})"),
    "exp": Function(np.exp, "exp({})"),
    "tanh": Function(np.tanh, "hyperbolic_tangent({})"),
}
