"""Runs a network at other sizes than it was exported at.

An exporter often writes the sizes it saw into its nodes. Comparing each such
node with the run at the exported size shows whether its numbers provably follow the input.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..compiler.graph import Constant, Value
from ..compiler.tiling import Shape, default_axis
from .lowering import Arguments, lower
from .network import Network, Node, Spec
from .operators.shapes import resolve_shape
from .registry import Item, axes_in, integers

_POOLS = ("AveragePool", "LpPool", "MaxPool")
_SIZED = ("Reshape", "Resize", "Slice", "ConvTranspose", "Concat", *_POOLS)
_BAKED = "the size that the model was exported at is written into this node"


def freed(spec: Spec) -> Spec:
    """An input without its batch size and, if it is a picture, its height and width."""
    if spec.shape is None or len(spec.shape) < 2:
        return spec
    names: list[str | None] = [None if "batch" in str(spec.shape).lower() else "batch", *[None] * (len(spec.shape) - 1)]
    if len(spec.shape) == 4:
        channels = default_axis(tuple(size if isinstance(size, int) else 1 << 20 for size in spec.shape))
        names[1:] = ["height", "width", None] if channels == 3 else [None, "height", "width"]
    pairs = zip(names, spec.shape, strict=True)
    return replace(spec, shape=tuple(name if name and isinstance(size, int) else size for name, size in pairs))


class Resizer:
    """A `Hook` for lowering, made from a run on inputs of the exported size."""

    def __init__(self, network: Network, exported: Mapping[str, Value]) -> None:
        self._seen: dict[Node, Arguments] = {}
        self.rewritten: dict[tuple[Node, int], Constant] = {}
        """The inputs that were replaced, by node and position."""
        lower(network, exported, lambda node, arguments, build: self._seen.update({node: arguments}) or build())

    def __call__(self, node: Node, arguments: Arguments, build: Callable[[], Sequence[Item]]) -> Sequence[Item]:
        if node in self._seen and node.kind in _SIZED:
            before = list(arguments)
            self._adjust(node, self._seen[node], arguments)
            for position, (old, new) in enumerate(zip(before, arguments, strict=True)):
                if old is not new and not np.array_equal(old.array, new.array):
                    self.rewritten[node, position] = new
        return build()

    def applied(self, network: Network) -> Network:
        """The network with the sizes that were rewritten as its constants."""
        constants, nodes = dict(network.constants), []
        for node in network.nodes:
            inputs = list(node.inputs)
            for position in range(len(inputs)):
                if (node, position) in self.rewritten:
                    inputs[position] = f"{node.outputs[0]}/resized{position}"
                    constants[inputs[position]] = self.rewritten[node, position].array
            nodes.append(replace(node, inputs=tuple(inputs)))
        return replace(network, nodes=nodes, constants=constants)

    def _adjust(self, node: Node, seen: Arguments, arguments: Arguments) -> None:
        if node.kind == "Concat":
            arguments[:] = _stretched(seen, arguments, node.attributes["axis"])
        if node.kind == "Concat" or arguments[0].shape == seen[0].shape:
            return
        old, new = seen[0].shape, arguments[0].shape
        if node.kind == "Reshape" and seen[1] and arguments[1]:
            arguments[1] = Constant(_reshaped(old, new, integers(seen[1]), integers(arguments[1])))
        elif node.kind == "Resize" and len(seen) > 3 and seen[3] and arguments[3] and seen[3].size:
            axes = axes_in(node.attributes.get("axes"), len(old))
            pairs = zip(axes, integers(seen[3]), integers(arguments[3]), strict=True)
            arguments[3] = Constant([_followed(old[axis], new[axis], then, now) for axis, then, now in pairs])
        elif node.kind == "Slice":
            _check_slice(node, old, new, seen, arguments)
        elif node.kind != "Resize" and old[2:] != new[2:]:
            whole_image = node.kind in _POOLS and tuple(node.attributes["kernel_shape"]) == old[2:]
            if "output_shape" in node.attributes or (whole_image and not any(node.attributes.get("pads", ()))):
                raise ValueError(_BAKED)


def _stretched(seen: Arguments, parts: Arguments, seam: int) -> Arguments:
    """A constant part, such as padding or a class token, follows the others along the axes that it is flat in."""
    resized = [(then.shape, now.shape) for then, now in zip(seen, parts, strict=True) if then.shape != now.shape]

    def stretched(part: Value) -> Value:
        if not (resized and isinstance(part, Constant)):
            return part
        array, shape = part.array, list(part.shape)
        for axis, (old, new) in enumerate(zip(*resized[0], strict=True)):
            if axis != seam % part.rank and shape[axis] == old != new:
                if not old or (axis and old == 1) or np.any(array != (first := array.take([0], axis))):
                    raise ValueError(_BAKED)
                array, shape[axis] = first, new
        return part if array is part.array else Constant(np.broadcast_to(array, shape))

    return list(map(stretched, parts))


def _followed(old: int, new: int, then: int, now: int) -> int:
    """The size that a Resize makes of an axis that went from `old` to `new`."""
    if old == new or then != now:
        return now
    if then != old:
        raise ValueError(_BAKED)
    return new


def _check_slice(node: Node, old: Shape, new: Shape, seen: Arguments, arguments: Arguments) -> None:
    """A fixed end near the old edge is a crop that meant the edge."""
    ends = [integers(node.attributes.get("ends") or given[2] or []) for given in (seen, arguments)]
    axes = node.attributes.get("axes") or (arguments[3] if len(arguments) > 3 else None) or range(len(ends[0]))
    for axis, then, now in zip(axes_in(axes, len(old)), *ends, strict=True):
        if old[axis] != new[axis] and then == now and old[axis] / 2 < then <= old[axis]:
            raise ValueError(_BAKED)


def _reshaped(old: Shape, new: Shape, then: list[int], now: list[int]) -> list[int]:
    """A Reshape's target for the input `new`: each changed axis scales the one axis that held all of it."""
    if then != now and _fits(new, now):
        return now  # computed from the input's shape
    before = resolve_shape(old, then)
    after = list(before)
    for axis in range(len(old)):
        if old[axis] == new[axis]:
            continue
        start, end = math.prod(old[:axis]), math.prod(old[: axis + 1])
        holders = [
            place
            for place in range(len(before))
            if start % math.prod(before[:place]) == 0 and math.prod(before[: place + 1]) % end == 0
        ]
        if axis == 0:  # a batch of 1 would fit anywhere, so it must be seen to stay in front
            holders = [0] if 0 in holders and (before[0] == old[0] or then[0] == -1) else []
        if len(holders) != 1:
            # Where only -1 and 0 could have meant the changed axis, the target is free of sizes.
            if _fits(new, now) and _is_free(old, new, now):
                return now
            raise ValueError(_BAKED)
        after[holders[0]] = after[holders[0]] * new[axis] // old[axis]
    return after


def _is_free(old: Shape, new: Shape, target: list[int]) -> bool:
    unchanged = math.prod(size for size, other in zip(old, new, strict=True) if size == other)
    return unchanged % math.prod(size for size in target if size > 0) == 0 and (-1 in target or 0 in target)


def _fits(shape: Shape, target: list[int]) -> bool:
    return math.prod(resolve_shape(shape, target)) == math.prod(shape)
