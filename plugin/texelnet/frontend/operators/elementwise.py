"""Arithmetic and activations."""

from __future__ import annotations

from typing import Literal

from ...compiler import graph
from ...compiler.graph import Constant, Operand, Value, apply, where
from ...compiler.reduction import difference
from ..network import dtype_of
from ..registry import operator


@operator()
def identity(x: Value) -> Value:
    return x


@operator()
def cast(x: Value, *, to: int, saturate: int = 1, round_mode: Literal["up", "down", "nearest"] = "up") -> Value:
    # `saturate` and `round_mode` only concern 8-bit floats, which `dtype_of` refuses.
    return graph.cast(x, dtype_of(to))


@operator()
def add(a: Value, b: Value) -> Value:
    return a + b


@operator()
def sub(a: Value, b: Value) -> Value:
    return difference(a, b)


@operator()
def mul(a: Value, b: Value) -> Value:
    return a * b


@operator()
def div(a: Value, b: Value) -> Value:
    return a / b


@operator("Pow")
def power(x: Value, y: Value) -> Value:
    if isinstance(y, Constant) and y.size == 1 and y.rank <= x.rank and y.array == 2:
        return x * x
    if x.dtype.kind != "f":
        raise TypeError(f"expected a base of floats, got {x.dtype}")
    return apply("power", x, graph.cast(y, x.dtype))


@operator()
def floor(x: Value) -> Value:
    return apply("floor", x)


@operator()
def sqrt(x: Value) -> Value:
    return apply("sqrt", x)


@operator()
def reciprocal(x: Value) -> Value:
    return 1 / x


@operator()
def clip(x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    x = x if min is None else where(x < min, min, x)
    return x if max is None else where(x > max, max, x)


@operator()
def relu(x: Value) -> Value:
    return where(x < 0, 0, x)


@operator()
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return where(x < 0, alpha * x, x)


@operator()
def sigmoid(x: Value) -> Value:
    return 1 / (1 + apply("exp", -1 * x))


@operator()
def tanh(x: Value) -> Value:
    return apply("tanh", x)
