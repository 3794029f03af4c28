"""Which axis of each input and output counts the batch, and one plan for all batches up to a size."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from .compiler.graph import Value, placeholder
from .compiler.rows import NO_ROW, row_labels
from .compiler.tiling import Shape
from .errors import InputError, ModelError
from .frontend.lowering import Lowered
from .model import Model


def batch_axes(model: Model) -> dict[str, int]:
    """For the inputs that have one: the free axis whose name says so, else a free first axis or its namesake."""
    shapes = {name: spec.shape or () for name, spec in model.inputs.items()}
    names = {size for shape in shapes.values() for size in shape if isinstance(size, str) and "batch" in size.lower()}
    firsts = {shape[0] for shape in shapes.values() if shape and isinstance(shape[0], str)}
    axes = {}
    for name, shape in shapes.items():
        found = [axis for axis, size in enumerate(shape) if size in names]
        found += [0] if shape and not isinstance(shape[0], int) else []
        found += [axis for axis, size in enumerate(shape) if size in firsts]
        if found:
            axes[name] = found[0]
    return axes


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


class Batching:
    """Inputs are padded to `most` rows, and outputs are cut back."""

    def __init__(self, model: Model, most: int) -> None:
        if not isinstance(most, int | np.integer) or most < 1:
            raise InputError(f"expected a positive whole max_batch, got {most!r}")
        self.most, self.axes = int(most), batch_axes(model)
        if not self.axes:
            raise InputError(
                f"expected a model with a free batch size for max_batch, as dynamic=True gives, got {model}"
            )

    def rows(self, shapes: Mapping[str, Shape]) -> int:
        sizes = {name: shapes[name][axis] for name, axis in self.axes.items() if name in shapes}
        rows = max(sizes.values(), default=0)
        if rows > self.most or any(size != rows for size in sizes.values()):
            raise InputError(f"expected one batch size of at most max_batch={self.most}, got {sizes}")
        return rows

    def output_axes(self, model: Model, inputs: Mapping[str, Value], lowered: Lowered) -> dict[str, int]:
        """Refuses a model whose results the padding would change."""
        larger = {
            name: placeholder(with_size(inputs[name].shape, axis, self.most + 1), inputs[name].dtype)
            for name, axis in self.axes.items()
        }
        others = model.lower({**inputs, **larger}).values
        values = {name: value for name in model.outputs if isinstance(value := lowered.values.get(name), Value)}
        labels = row_labels(values.values(), {inputs[name]: axis for name, axis in self.axes.items()})
        axes = {}
        for name in model.outputs:
            value, other = values.get(name), others.get(name)
            if value is None or not isinstance(other, Value) or other.rank != value.rank:
                raise ModelError(f"max_batch needs outputs whose shapes follow from the inputs', and {name!r} has not")
            grown = [axis for axis in range(value.rank) if value.shape[axis] != other.shape[axis]]
            wanted: object = NO_ROW
            if grown:
                axes[name], each = grown[0], other.shape[grown[0]] - value.shape[grown[0]]
                wanted = np.indices(value.shape, sparse=True)[grown[0]] // each
            even = not grown or (len(grown) == 1 and value.shape[grown[0]] == each * self.most)
            if not even or np.any((labels[value] != wanted) & (labels[value] != NO_ROW)):
                raise ModelError(
                    f"max_batch needs a model that treats each row of a batch alone, but {name!r} mixes them"
                )
        return axes
