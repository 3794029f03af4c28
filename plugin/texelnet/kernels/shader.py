"""One compute shader: a template from glsl/, with the loads and stores that the graph fuses into it."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..compiler.graph import Constant, Operation, Uniform, Value
from ..compiler.index import Coordinates, Index, variable
from ..compiler.placement import fits_half
from ..compiler.target import Target
from ..compiler.tiling import Storage, Tiling, lane_type
from . import sizes, source
from .emitter import Emitter
from .resources import Resources

Defines = dict[str, Any]


@dataclass
class Dispatch:
    name: str
    source: str
    groups: int
    sizes: list[int]
    constants: bytes
    reads: dict[Value, Storage]
    writes: dict[Value, Storage]
    uniforms: list[Uniform]
    flops: int
    problem: Any = None
    """What its configuration was chosen for, if that can be tuned."""

    def __post_init__(self) -> None:
        self.digest = hashlib.sha256(self.constants).digest()

    @cached_property
    def nbytes(self) -> int:
        """The least memory traffic: each tensor and constant once."""
        tensors = (*self.reads.values(), *self.writes.values())
        return len(self.constants) + sum(one.tiling.texels * 4 * one.lane.itemsize for one in tensors)


@dataclass
class Progress:
    """What the kernels so far have decided, and the next one builds on."""

    target: Target
    precise: set[Value]
    familiar: Mapping[Hashable, Any]
    """The choices of an earlier plan. Where they are nearly as good, repeating them saves compiling."""
    choices: dict[Hashable, Any] = field(default_factory=dict)
    storages: dict[Value, Storage] = field(default_factory=dict)
    partials: dict[Operation, Sequence[Value]] = field(default_factory=dict)

    def storage_for(self, value: Value, axis: int) -> Storage:
        lane = lane_type(value.dtype)
        if lane.kind == "f" and (value in self.precise or self.target.half_storage):
            lane = np.dtype(np.float32 if value in self.precise else np.float16)
        return Storage(Tiling(value.shape, axis, self.target.max_texture_size), lane)

    def narrows(self, weights: Value) -> bool:
        """Whether they may be held in 16 bits."""
        narrow = self.target.half_storage and weights not in self.precise
        return narrow and isinstance(weights, Constant) and fits_half(weights)

    def temporaries(self, shape: Sequence[int], dtypes: Iterable[DTypeLike]) -> Sequence[Value]:
        """Tensors that pass between the dispatches of one operation."""
        values = [Value(shape, dtype) for dtype in dtypes]
        self.precise.update(values)
        return values


def parameters(**sizes: int) -> Coordinates:
    """A generated function's integer parameters, each with the size of its range."""
    return tuple(variable(name, size) for name, size in sizes.items())


class Shader:
    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.resources = Resources(progress.storages, progress.target)
        self.functions: list[str] = []

    def load(
        self, signature: str, value: Value, coordinates: Coordinates, lane: Index, valid: Sequence[Index] = ()
    ) -> None:
        """Define a function that returns four lanes of a value: zero where an index of `valid` is negative."""
        body = Emitter(self.resources, lane)
        body.line(f"return {body.masked(body.value(value, coordinates), value.dtype, valid)};")
        self._define(signature, body)

    def store(
        self,
        signature: str,
        given: Mapping[Value, str] | Mapping[Value, Value],
        stores: Iterable[Value],
        axis: int,
        coordinates: Coordinates,
        lane: Index,
        returns: Value | None = None,
        valid: Sequence[Index] = (),
    ) -> None:
        """Define a function that computes `stores` and writes them. `given` values are parameters, or other values."""
        body = Emitter(self.resources, lane)
        for value, equal in given.items():
            body.known[value, coordinates] = equal if isinstance(equal, str) else body.value(equal, coordinates)
        for value in stores:
            body.store(value, self.progress.storage_for(value, axis), coordinates)
        if returns:
            body.line(f"return {body.masked(body.value(returns, coordinates), returns.dtype, valid)};")
        self._define(signature, body)

    def finish(
        self,
        template: str,
        name: str,
        groups: int,
        flops: int = 0,
        tables: Mapping[str, object] | None = None,
        /,
        **defines: int | str,
    ) -> Dispatch:
        """The template sees `defines` both as macros and as its variables, and `tables` as variables alone."""
        defines["GROUPS"] = sizes.own(groups)
        extension = self.progress.target.half_extension if defines.get("HALF") else None
        header = [
            *(f"#define {key} {int(value) if isinstance(value, bool) else value}" for key, value in defines.items()),
            source.render("lib/common.glsl"),
        ]
        generated = "\n".join([source.render("lib/maths.glsl"), *self.resources.declarations(), *self.functions])
        body = source.render(template, generated=generated, **(tables or {}), **defines)
        text, numbers = sizes.hoist("\n".join([*header, body]))
        opening = ["#version 430", *([f"#extension {extension} : require"] if extension else [])]
        text = "\n".join([*opening, f"#define SIZES {len(numbers)}", text])
        bound = self.resources
        self.progress.storages.update(bound.writes)
        constants = b"".join(bound.chunks)
        return Dispatch(name, text, groups, numbers, constants, bound.reads, bound.writes, bound.uniforms, flops)

    def _define(self, signature: str, body: Emitter) -> None:
        self.functions.append("\n".join(["", signature + " {", *body.lines, "}"]))


def describe(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape)) or "scalar"


def power_of_two(count: float) -> int:
    """The smallest power of two that is at least `count`."""
    return 1 << max(math.ceil(math.log2(max(count, 1))), 0)
