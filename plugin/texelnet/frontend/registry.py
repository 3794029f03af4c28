"""The table of operators. Each is one function, whose signature says which attributes it takes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeVar, get_args, get_origin

import numpy as np

from ..compiler.graph import Constant, Value
from ..compiler.tiling import Array
from .network import Node

Function = TypeVar("Function", bound=Callable[..., Any])
Numbers = Value | Sequence[float]
"""What is an attribute in some opsets and an input in others."""


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Value | Sequence[Value]]
    since: int

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        return dict(inspect.signature(self.function, eval_str=True).parameters)

    def objection(self, node: Node) -> str | None:
        """Why this function cannot stand for the node, if it cannot."""
        for name, value in node.attributes.items():
            if name not in self.parameters:
                return f"unknown attribute {name!r}"
            annotation = self.parameters[name].annotation
            if get_origin(annotation) is Literal and value not in get_args(annotation):
                return f"{name} is {value!r}, not one of {', '.join(map(repr, get_args(annotation)))}"
        return None


OPERATORS: dict[str, list[Operator]] = {}


def operator(*kinds: str, since: int = 1) -> Callable[[Function], Function]:
    """Register a function under ONNX's names; by default its own, in CamelCase."""

    def register(function: Function) -> Function:
        for kind in kinds or [function.__name__.title().replace("_", "")]:
            OPERATORS.setdefault(kind, []).append(Operator(function, since))
        return function

    return register


def find(node: Node) -> Operator | None:
    versions = [one for one in OPERATORS.get(node.kind, []) if one.since <= node.opset]
    return max(versions, key=lambda one: one.since, default=None)


class NotConstant(Exception):
    """A value that decides a shape is not known while compiling."""

    def __init__(self, value: Value) -> None:
        self.value = value


def known(numbers: Numbers) -> Array:
    if isinstance(numbers, Constant):
        return numbers.array
    if isinstance(numbers, Value):
        raise NotConstant(numbers)
    return np.asarray(numbers)


def integers(numbers: Numbers) -> list[int]:
    return [int(number) for number in known(numbers).ravel()]


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"there is no axis {axis} among {rank}")
    return axis % rank


def axes_in(axes: Numbers | None, rank: int) -> list[int]:
    """Axes counted from the front; all of them if none are given."""
    return list(range(rank)) if axes is None else [axis_of(axis, rank) for axis in integers(axes)]
