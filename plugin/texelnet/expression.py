"""Work on tensors that is noted down now and compiled when its result is used.

An expression splits into a recipe, which is hashable and keys the compiled plan, and the textures
and numbers to bind when it runs. So the same work on other data compiles nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .compiler.graph import Constant, Input, Uniform, Value
from .compiler.tiling import Array, DType, Shape, Storage


class Expression:
    """`function(*operands, **options)`, where the function builds a graph."""

    def __init__(self, function: Callable[..., Value], *operands: Expression, **options: Hashable) -> None:
        self.function, self.operands, self.options = function, operands, tuple(options.items())
        self.bound: Any = None

    def then(self, function: Callable[..., Value], *operands: Expression, **options: Hashable) -> Expression:
        return Expression(function, self, *operands, **options)

    @property
    def type(self) -> tuple[Shape, DType]:
        return _type(split([self])[0])


def stored(texture: object, storage: Storage, dtype: DType) -> Expression:
    leaf = Expression(Input, storage=storage, dtype=dtype)
    leaf.bound = texture
    return leaf


def parameter(numbers: Sequence[float]) -> Expression:
    """Four floats that may change from run to run."""
    leaf = Expression(Uniform)
    leaf.bound = tuple(numbers)
    return leaf


def literal(array: Array) -> Expression:
    """An array that is compiled in, for values that decide shapes."""
    return Expression(_literal, data=array.tobytes(), shape=array.shape, dtype=array.dtype)


def _literal(data: bytes, shape: Shape, dtype: DType) -> Value:
    return Constant(np.frombuffer(data, dtype).reshape(shape))


class Recipe(NamedTuple):
    steps: tuple[tuple[Callable[..., Value], tuple[int, ...], tuple[tuple[str, Hashable], ...]], ...]
    results: tuple[int, ...]

    def build(self) -> list[Value]:
        values: list[Value] = []
        for function, operands, options in self.steps:
            values.append(function(*(values[operand] for operand in operands), **dict(options)))
        return [values[result] for result in self.results]


def split(roots: Sequence[Expression]) -> tuple[Recipe, dict[Hashable, Any]]:
    numbers: dict[Expression, int] = {}
    steps: list[Any] = []
    bindings = {}
    pending = list(roots)
    while pending:
        expression = pending[-1]
        if missing := [operand for operand in expression.operands if operand not in numbers]:
            pending += missing
        elif pending.pop() not in numbers:
            options = expression.options
            if expression.function in (Input, Uniform):
                key: Hashable = ("leaf", len(steps))
                options, bindings[key] = (*options, ("key", key)), expression.bound
            numbers[expression] = len(steps)
            steps.append((expression.function, tuple(map(numbers.__getitem__, expression.operands)), options))
    return Recipe(tuple(steps), tuple(numbers[root] for root in roots)), bindings


@lru_cache(maxsize=256)
def _type(recipe: Recipe) -> tuple[Shape, DType]:
    [value] = recipe.build()
    return value.shape, value.dtype
