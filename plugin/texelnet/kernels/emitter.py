"""GLSL statements that compute four lanes of a pointwise value.

Coordinates may hold the variable `lane`. Where it simplifies out of an address, the four lanes come
from one fetch; where it does not, each lane is fetched alone. No other code knows about packing.
"""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np

from ..compiler.functions import FUNCTIONS
from ..compiler.graph import Constant, Fold, Gather, Map, Position, Select, Uniform, Value, View, broadcast_index
from ..compiler.index import Call, Coordinates, Index, Variable, as_index, at, clamp, flatten, variable
from ..compiler.reduction import neutral
from ..compiler.tiling import DType, Storage, overflow
from ..turns import breathe
from . import sizes, source
from .resources import Resources

LANE = "lane"


def lane_of(channels: int) -> Index:
    return variable(LANE, min(channels, 4))


class Emitter:
    def __init__(self, resources: Resources, lane: Index) -> None:
        self.resources, self.lane = resources, lane
        self.lines: list[str] = []
        self.known: ChainMap[Hashable, str] = ChainMap()
        self._numbers = itertools.count()

    def line(self, text: str) -> None:
        self.lines.append("    " * len(self.known.maps) + text)

    def name(self, kind: str, text: str) -> str:
        """A variable that holds this expression."""
        if text not in self.known:
            self.known[text] = f"{'k' if kind == 'int' else 'v'}{next(self._numbers)}"
            self.line(f"{kind} {self.known[text]} = {text};")
        return self.known[text]

    def index(self, index: Index) -> str:
        return index.format(self._call, sizes.size)

    def value(self, value: Value, coordinates: Coordinates) -> str:
        if (value, coordinates) not in self.known:
            breathe()
            self.known[value, coordinates] = self._compute(value, coordinates)
        return self.known[value, coordinates]

    def masked(self, text: str, dtype: DType, tests: Sequence[Index]) -> str:
        """Zero in the lanes where a test is negative."""
        condition, _ = self._condition(tests)
        kind = source.vector(dtype)
        return text if condition == "true" else self.name(kind, f"choose({condition}, {text}, {kind}(0))")

    def store(self, value: Value, storage: Storage, coordinates: Coordinates) -> None:
        text = self.value(value, coordinates)
        if storage.lane == np.float16:  # what follows must see the value as later kernels will
            text = self.known[value, coordinates] = self.name("vec4", f"round_to_half({text})")
        if storage.tiling.channels % 4:
            channel = coordinates[storage.tiling.axis].substitute({LANE: 0}) if coordinates else as_index(0)
            text = self.masked(text, value.dtype, [storage.tiling.channels - 1 - channel - lane_of(4)])
        x, y, _ = (self.index(index.substitute({LANE: 0})) for index in storage.tiling.locate(coordinates))
        image, kind = self.resources.image(value, storage), source.prefix(storage.lane)
        self.line(f"imageStore({image}, ivec2({x}, {y}), {kind}vec4({text}));")

    def _call(self, call: Call) -> str:
        left = self.index(call.left)
        right = sizes.divisor(call.right.offset) if call.function in ("div", "mod") else self.index(call.right)
        return self.name("int", f"{_CALLS[call.function]}({left}, {right})")

    def _compute(self, value: Value, coordinates: Coordinates) -> str:
        if isinstance(value, Constant):
            return self._constant(value, broadcast_index(coordinates, value.distinct.shape))
        if storage := self.resources.storage(value):
            return self._texture(value, storage, coordinates)
        match value:
            case Uniform():
                return self._fetch(value.dtype, lambda: self.resources.uniform(value), coordinates)
            case Position():
                flat = flatten(coordinates, value.shape)
                lanes = ", ".join(self.index(flat.substitute({LANE: lane})) for lane in self._lanes())
                return self.name(source.vector(value.dtype), f"{source.vector(value.dtype)}({lanes})")
            case View():
                return self.value(value.source, tuple(index.substitute(at(coordinates)) for index in value.index))
            case Gather():
                return self._gather(value, coordinates)
            case Select():
                return self._select(value, coordinates)
            case Fold():
                return self._fold(value, coordinates)
            case Map():
                operands = [self.value(one, broadcast_index(coordinates, one.shape)) for one in value.operands]
                text = FUNCTIONS[value.function].glsl.format(*operands)
                return self.name(source.vector(value.dtype), _convert(text, value))
        raise AssertionError(f"a {type(value).__name__} was read before its kernel ran")

    def _constant(self, constant: Constant, coordinates: Coordinates) -> str:
        array = constant.distinct
        if array.size == 1 and not overflow(array):
            return source.literal(array.reshape(()))
        array, coordinates = np.atleast_1d(array), coordinates or (as_index(0),)
        moving = [axis for axis, index in enumerate(coordinates) if LANE in index.names]
        longest = int(np.argmax(array.shape))
        place = self.resources.storage(constant) or self.resources.place(constant, [longest, *moving][-1])
        if isinstance(place, Storage):
            return self._texture(constant, place, coordinates)
        tiling, offset = place
        x, y, lane = tiling.locate(coordinates)
        # Unlike a texture, a buffer may not be read out of bounds even if the value goes unused.
        position = clamp(y * tiling.size[0] + x, tiling.size[0] * tiling.size[1])
        # NVIDIA's 580 driver can crash on a shader that reads several constants at addresses that it knows.
        start = self.name("int", sizes.own(offset))
        half = array.dtype == np.float16
        reader = "constant_half" if half else f"constant_{source.vector(array.dtype)}"
        return self._fetch(array.dtype, lambda texel: f"{reader}({start} + {self.index(texel)})", (position, lane))

    def _texture(self, value: Value, storage: Storage, coordinates: Coordinates) -> str:
        sampler, kind = self.resources.sampler(value, storage), source.vector(value.dtype)

        def coordinate(index: Index) -> str:
            # NVIDIA's 580 driver fetches the wrong texel at a coordinate such as `7 - y`.
            descends = any(factor < 0 for factor in index.terms.values())
            return f"max({self.index(index)}, 0)" if descends else self.index(index)

        def read(x: Index, y: Index) -> str:
            return f"{kind}(texelFetch({sampler}, ivec2({coordinate(x)}, {coordinate(y)}), 0))"

        return self._fetch(value.dtype, read, storage.tiling.locate(coordinates))

    def _fetch(self, dtype: DType, read: Callable[..., str], address: Coordinates) -> str:
        """`address` is the arguments of `read`, which gives a texel, and then the lane in that texel."""
        kind = source.vector(dtype)
        texels, components = [], []
        for lane in self._lanes():
            *place, component = (index.substitute({LANE: lane}) for index in address)
            texels.append(self.name(kind, read(*place)))
            components.append(component)
        if len(set(texels)) == 1 and address[-1] == self.lane and self.lane.names:
            return texels[0]
        parts = [
            f"pick({texel}, {self.index(lane)})" if lane.names else f"{texel}.{'xyzw'[lane.offset % 4]}"
            for texel, lane in zip(texels, components, strict=True)
        ]
        return self.name(kind, f"{kind}({', '.join(parts if len(set(parts)) > 1 else parts[:1])})")

    def _gather(self, gather: Gather, coordinates: Coordinates) -> str:
        where = broadcast_index(coordinates, gather.positions.shape)
        positions, last = self.value(gather.positions, where), gather.source.shape[gather.axis] - 1

        def read(component: str, coordinates: Coordinates) -> str:
            position = self.name("int", f"clamp(int({positions}.{component}), 0, {sizes.size(last)})")
            index = [index.substitute(at(coordinates)) for index in gather.index]
            index[gather.axis] = Index({Variable(position, 0, last): 1})
            return self.value(gather.source, tuple(index))

        if all(LANE not in index.names for index in where):
            return read("x", coordinates)
        parts = [
            read("xyzw"[lane], tuple(index.substitute({LANE: lane}) for index in coordinates)) + ".x"
            for lane in self._lanes()
        ]
        kind = source.vector(gather.dtype)
        return self.name(kind, f"{kind}({', '.join(parts)})")

    def _fold(self, fold: Fold, coordinates: Coordinates) -> str:
        total, taps = f"v{next(self._numbers)}", []
        self.line(f"vec4 {total} = {source.literal(neutral(fold.function, fold.dtype))};")
        with ExitStack() as loops:
            for axis, size in enumerate(fold.source.shape[fold.rank :], fold.rank):
                # Drivers unroll a loop whose end they know. One row's fetches then overlap; more only compile slowly.
                tap, end = f"k{next(self._numbers)}", sizes.own(size) if axis < fold.source.rank - 1 else size
                loops.enter_context(self._block(f"for (int {tap} = 0; {tap} < {end}; {tap}++)"))
                taps.append(variable(tap, size))
            sample = self.value(fold.source, (*coordinates, *taps))
            self.line(f"{total} = {FUNCTIONS[fold.function].glsl.format(total, sample)};")
        return total

    def _select(self, select: Select, coordinates: Coordinates) -> str:
        condition, uniform = self._condition([test.substitute(at(coordinates)) for test in select.tests])
        if condition in ("true", "false"):
            return self.value(select.operands[condition == "false"], coordinates)
        kind = source.vector(select.dtype)
        if not uniform or isinstance(select.operands[1], Constant):
            inside, outside = (self.value(operand, coordinates) for operand in select.operands)
            return self.name(kind, f"choose({condition}, {inside}, {outside})")
        result = f"v{next(self._numbers)}"
        self.line(f"{kind} {result};")
        for opening, operand in zip((f"if (all({condition}))", "else"), select.operands, strict=True):
            with self._block(opening):
                self.line(f"{result} = {self.value(operand, coordinates)};")
        return result

    def _condition(self, tests: Sequence[Index]) -> tuple[str, bool]:
        """A bvec4 of the lanes where no test is negative, and whether all lanes surely agree."""
        tests = [test // 4 if LANE in test.names and LANE not in (test // 4).names else test for test in tests]
        if any(test.high < 0 for test in tests):
            return "false", True
        if not (tests := [test for test in tests if test.low < 0]):
            return "true", True
        uniform = all(LANE not in test.names for test in tests)
        lanes = [[test.substitute({LANE: lane}) for test in tests] for lane in range(1 if uniform else 4)]
        parts = [" && ".join(f"{self.index(test)} >= 0" for test in lane) for lane in lanes]
        return self.name("bvec4", f"bvec4({', '.join(parts)})"), uniform

    def _lanes(self) -> list[int]:
        return [min(lane, self.lane.high) for lane in range(4)]

    @contextmanager
    def _block(self, opening: str) -> Iterator[None]:
        self.line(opening + " {")
        self.known = self.known.new_child()
        yield
        self.known = self.known.parents
        self.line("}")


_CALLS = {"div": "quotient", "mod": "remainder", "min": "min", "max": "max"}


def _convert(text: str, value: Map) -> str:
    """Bring the result of a function to the range and the GLSL type of its dtype."""
    dtype, kind = value.dtype, source.vector(value.dtype)
    if dtype.kind == "b":
        return f"ivec4(bvec4({text}))"
    if dtype.kind in "iu" and dtype.itemsize < 4:
        return f"ivec4(bitfieldExtract({dtype.kind}vec4(ivec4({text})), 0, {8 * dtype.itemsize}))"
    if dtype == np.float16 and value.function == "copy":
        return f"round_to_half(vec4({text}))"
    return text if all(source.vector(operand.dtype) == kind for operand in value.operands) else f"{kind}({text})"
