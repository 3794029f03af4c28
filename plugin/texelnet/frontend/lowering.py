"""One walk over a network's nodes, which builds the graph for given inputs and folds its constants."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from ..compiler.graph import Constant, Value
from ..errors import Error, ModelError
from . import operators  # noqa: F401  (importing it fills the registry)
from .network import Network, Node
from .registry import NotConstant, find

Arguments = list[Value | None]
Adjust = Callable[[Node, Arguments], Node | None]
"""Sees each node before it is built. It may change the arguments, and may return a node to build instead."""


def check_supported(network: Network) -> None:
    problems = []
    for node in network.nodes:
        known = find(node)
        if objection := known.objection(node) if known else "unknown operator":
            problems.append(f"\n  {node}: {objection}")
    if problems:
        raise ModelError(f"{len(problems)} of the model's nodes cannot run:{''.join(problems)}")


class NeedsValues(Exception):
    """These inputs decide a shape, so they must be given as constants."""

    def __init__(self, names: set[str]) -> None:
        self.names = names


def lower(network: Network, inputs: Mapping[str, Value], adjust: Adjust | None = None) -> dict[str, Value]:
    values: dict[str, Value] = {name: Constant(array) for name, array in network.constants.items()}
    values.update(inputs)
    for node in network.nodes:
        arguments: Arguments = [values[name] if name else None for name in node.inputs]
        try:
            results = _build((adjust and adjust(node, arguments)) or node, arguments)
        except NotConstant as unknown:
            names = _inputs_behind(network, values, unknown.value)
            if not names:
                raise ModelError(f"{node}: a shape depends on values that are only known at run time") from None
            raise NeedsValues(names) from None
        except (ValueError, TypeError, IndexError, ArithmeticError, Error) as error:
            shapes = ", ".join(str(argument.shape) for argument in arguments if argument)
            raise ModelError(f"{node} cannot run on inputs of shapes {shapes}: {error}") from error
        if any(node.outputs[len(results) :]):
            raise ModelError(f"{node}: expected at most {len(results)} outputs, got {len(node.outputs)}")
        values.update(zip(node.outputs, results, strict=False))
    return {name: values[name] for name in network.outputs}


def _build(node: Node, arguments: Arguments) -> Sequence[Value]:
    known = find(node)
    assert known
    while arguments and arguments[-1] is None:
        arguments = arguments[:-1]
    results = known.function(*arguments, **node.attributes)
    return [results] if isinstance(results, Value) else results


def _inputs_behind(network: Network, values: Mapping[str, Value], unknown: Value) -> set[str]:
    """The inputs that keep a value from being a constant."""
    names = {name for name, value in values.items() if value is unknown}
    for node in reversed(network.nodes):
        if not names.isdisjoint(node.outputs):
            names.update(name for name in node.inputs if name and not isinstance(values.get(name), Constant))
    return names.intersection(network.inputs)
