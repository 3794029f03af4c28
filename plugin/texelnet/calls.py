"""Operators called from Python. A call is noted as a node, so that many run fused, as a model does."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import numpy as np

from .arithmetic import Arithmetic
from .compiler.graph import Constant, Value, placeholder
from .compiler.tiling import Array, DType
from .errors import InputError, ModelError
from .frontend.lowering import MOST_DECIDING, Hook, Walk, find, objection
from .frontend.network import NEWEST_OPSET, Network, Node, Spec, code_of
from .frontend.registry import OPERATORS, Counted, Item, NotConstant
from .recent import Recent

tracing: ContextVar[bool] = ContextVar("tracing", default=False)

# While tracing, each value has two stand-ins, made with different free sizes. A size that differs is free.
FREE_SIZES = (64, 96)
_COUNTS = (2, 3)

_stand_ins: Recent[list[tuple[Value, ...]]] = Recent(1024)


@dataclass(eq=False)
class Call:
    operands: Sequence[Symbol | None]
    network: Callable[[int | None], Network]
    """What is called: as it runs, or written for an opset."""
    key: Hashable = None
    tensors: list[Any] = field(default_factory=list)
    """Weak references to the tensors that stand for its results."""


class Symbol(Arithmetic):
    """A value inside `trace`, or behind a tensor that is not computed yet."""

    def __init__(self, stand_ins: Sequence[Value], call: Call | None = None, index: int = 0, leaf: Any = None) -> None:
        self.stand_ins, self.call, self.index, self.leaf = tuple(stand_ins), call, index, leaf
        self.depth: int = 1 + max((one.depth for one in call.operands if one), default=0) if call else 0

    @property
    def spec(self) -> Spec:
        if not self.stand_ins:
            return Spec(None, np.dtype(np.float32))
        first, last = self.stand_ins[0], self.stand_ins[-1]
        return Spec(tuple(a if a == b else None for a, b in zip(first.shape, last.shape, strict=True)), first.dtype)

    @property
    def shape(self) -> Any:
        """None stands for a size, or the whole, that is not known until the model runs."""
        return self.spec.shape

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    def __repr__(self) -> str:
        return f"<traced {self.spec}>"

    def _call(self, kind: str, *operands: Any, **attributes: Any) -> Any:
        return call(kind, operands, attributes)[0]


def constant(array: Array) -> Symbol:
    return Symbol([Constant(array)], leaf=array)


def symbols(values: Iterable[Any], dtypes: Sequence[Any] = ()) -> list[Symbol | None]:
    """Operands as symbols. A Python number takes the dtype given for its place, else that of the tensors."""
    given = [value.as_symbol() if hasattr(value, "as_symbol") else value for value in values]
    typed = [value.dtype for value in given if isinstance(value, Symbol)]
    common = next((dtype for dtype in typed if dtype.kind != "b"), typed[0] if typed else None)
    converted = []
    for place, value in enumerate(given):
        if value is not None and not isinstance(value, Symbol):
            wanted = dtypes[place] if place < len(dtypes) else None
            array = _array(value, wanted or common)
            # Outside a trace, floats are inputs, so that another number next frame compiles nothing.
            varies = not tracing.get() and wanted is None and (array.dtype.kind == "f" or array.size > MOST_DECIDING)
            value = Symbol([placeholder(array.shape, array.dtype)], leaf=array) if varies else constant(array)
        converted.append(value)
    return converted


def _array(value: Any, dtype: Any) -> Array:
    array = np.array(value)
    if array.dtype.kind not in "biuf":
        raise InputError(f"expected a tensor, an array or a number, got {type(value).__name__}")
    if array.dtype.kind == "b" or (isinstance(value, np.ndarray | np.generic) and array.dtype != np.float64):
        return array
    dtype = np.dtype(
        dtype if dtype is not None and np.dtype(dtype).kind != "b" else np.float32 if array.dtype.kind == "f" else array.dtype
    )
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    if dtype.kind != "f" and not np.array_equal(converted, array):
        raise InputError(f"expected numbers that {dtype} can hold, got {value!r}")
    return converted


def call(kind: str, operands: Sequence[Any], attributes: Mapping[str, Any], count: int | None = None) -> list[Symbol]:
    """An operator's results. `count` says how many are wanted, where that is open."""
    plain = {name: _plain(value) for name, value in attributes.items() if value is not None}
    names = tuple("" if operand is None else f"x{place}" for place, operand in enumerate(operands))

    def node(outputs: int, opset: int | None = None) -> Node:
        return Node(kind, kind, names, tuple(f"y{place}" for place in range(outputs)), plain, opset or NEWEST_OPSET)

    if problem := objection(node(1)):
        raise InputError(f"{kind}: {problem}")
    operator = find(node(1))
    arguments = symbols(operands, _declared_dtypes(operator.function) if operator else ())
    count = count or (operator and operator.usual_outputs)
    key = (kind, count, repr({name: np.asarray(value).tolist() for name, value in plain.items()}))

    def build(inputs: Sequence[Value | None], hook: Hook | None) -> Sequence[Item]:
        return Walk(Network([], {}, {}, {}), {}, hook).build(node(count or 1), list(inputs))[:count]

    def infer() -> list[tuple[Value, ...]]:
        try:
            return stand_ins(arguments, build) or [()] * (count or 1)
        except (ValueError, TypeError, LookupError, AttributeError, ModelError) as error:
            raise InputError(
                f"{kind} cannot take {', '.join(str(one.spec) for one in arguments if one)}: {error}"
            ) from error

    results = infer() if tracing.get() else _stand_ins.obtain((key, *map(_signature, arguments)), infer)

    def network(opset: int | None) -> Network:
        made, unknown = node(len(results), opset), Spec(None, np.dtype(np.float32))
        return Network([made], {}, dict.fromkeys(filter(None, names), unknown), dict.fromkeys(made.outputs, unknown))

    noted = Call([one for one in arguments if one], network, (key, names))
    return [Symbol(result, noted, index) for index, result in enumerate(results)]


def stand_ins(
    operands: Sequence[Symbol | None], build: Callable[[Sequence[Any], Hook | None], Sequence[Item]]
) -> list[tuple[Value, ...]]:
    """For each result, values of its type; none where that cannot be told without running."""
    if not all(operand.stand_ins for operand in operands if operand):
        return []
    probes = []
    for probe in range(2 if tracing.get() else 1):

        def settle(item: Any, probe: int = probe) -> Any:
            if not isinstance(item, Counted):
                return item
            shape = (*item.padded.shape[: item.axis], _COUNTS[probe], *item.padded.shape[item.axis + 1 :])
            return placeholder(shape, item.padded.dtype) if tracing.get() else None

        try:
            inputs = [operand and operand.stand_ins[-probe] for operand in operands]
            results = list(map(settle, build(inputs, lambda node, arguments, made: list(map(settle, made())))))
        except NotConstant:
            return []
        probes.append(
            [one if one is None or isinstance(one, Constant) else placeholder(one.shape, one.dtype) for one in results]
        )
    return [tuple(filter(None, result)) for result in zip(*probes, strict=True)]


def _declared_dtypes(function: Callable[..., Any]) -> list[Any]:
    """For each parameter, the dtype that its annotation gives to Python numbers, if any."""
    if function not in _DECLARED:
        hints = get_type_hints(function, include_extras=True)
        names = function.__code__.co_varnames[: function.__code__.co_argcount]
        options = [[hint, *get_args(hint)] for hint in map(hints.get, names)]
        _DECLARED[function] = [
            next((get_args(one)[1] for one in row if get_origin(one) is Annotated), None) for row in options
        ]
    return _DECLARED[function]


_DECLARED: dict[Callable[..., Any], list[Any]] = {}


def _plain(value: Any) -> Any:
    """An attribute as ONNX has it: a dtype is its number."""
    if isinstance(value, np.dtype | type):
        return code_of(np.dtype(value))
    if isinstance(value, tuple | range):
        return list(value)
    return int(value) if isinstance(value, bool | np.integer) else value


def _signature(symbol: Symbol | None) -> Hashable:
    if not symbol or not symbol.stand_ins:
        return None
    [value] = symbol.stand_ins
    return value.shape, value.dtype, value.array.tobytes() if isinstance(value, Constant) else None


def in_order(results: Iterable[Symbol]) -> list[Symbol]:
    """The symbols that these are made from, and then these."""
    done: dict[Symbol, None] = {}
    pending = list(results)[::-1]
    while pending:
        call_ = pending[-1].call
        if missing := [one for one in (call_.operands if call_ else ()) if one and one not in done]:
            pending += missing[::-1]
        else:
            done[pending.pop()] = None
    return list(done)


def structure(results: Iterable[Symbol]) -> tuple[Hashable, dict[str, Symbol]]:
    """A key that is equal for the same calls on other data; and by name, the leaves that hold that data."""
    results = list(results)
    numbers = {symbol: number for number, symbol in enumerate(in_order(results))}
    parts: list[Hashable] = [tuple(map(numbers.__getitem__, results))]
    inputs = {}
    for symbol, number in numbers.items():
        if symbol.call:
            parts.append((symbol.call.key, symbol.index, tuple(numbers[one] for one in symbol.call.operands if one)))
        else:
            parts.append(_signature(symbol))
            if not isinstance(symbol.stand_ins[0], Constant):
                inputs[f"x{number}"] = symbol
    return tuple(parts), inputs


def is_random(kind: str) -> bool:
    return any("seed" in operator.parameters for operator in OPERATORS.get(kind, ()))


def network_of(inputs: Mapping[str, Symbol], outputs: Mapping[str, Symbol], opset: int | None = None) -> Network:
    """The calls from inputs to outputs. Any other leaf must hold an array, and becomes a constant."""
    names = {symbol: name for name, symbol in inputs.items()}
    network = Network(
        [], {}, {name: one.spec for name, one in inputs.items()}, {name: one.spec for name, one in outputs.items()}
    )
    results: dict[Call, Sequence[str]] = {}
    prefix = "/" * (1 + max(map(len, (name[: len(name) - len(name.lstrip("/"))] for name in (*inputs, *outputs)))))
    for symbol in in_order(outputs.values()):
        if symbol.call is None and symbol not in names:
            if not isinstance(symbol.leaf, np.ndarray):
                raise InputError("expected values of this trace, got one that is left over from another")
            names[symbol] = f"{prefix}{len(names)}"
            network.constants[names[symbol]] = symbol.leaf
        elif symbol.call:
            if symbol.call not in results:
                called = symbol.call.network(opset)
                given = dict(zip(called.inputs, (names[one] for one in symbol.call.operands if one), strict=True))
                called = called.renamed(lambda name, given=given: given.get(name, f"{prefix}{len(results)}/{name}"))  # type: ignore[misc]
                network.nodes += called.nodes
                network.constants |= called.constants
                results[symbol.call] = called.results
            names[symbol] = results[symbol.call][symbol.index]
    network.nodes += [
        Node("Identity", name, (names[one],), (name,), {}, opset or NEWEST_OPSET) for name, one in outputs.items()
    ]
    return network
