"""The outputs that a worker feeds back as inputs, and the shape that this state takes for given inputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from .batching import batch_axes, with_size
from .compiler.tiling import Array, Shape
from .conversions import whole_numbers
from .errors import InputError
from .model import Model


class Feedback:
    def __init__(self, model: Model, outputs: Mapping[str, str]) -> None:
        """`outputs` names the output for each input."""
        if not isinstance(outputs, Mapping):
            raise InputError(f"expected state as a dict from inputs to outputs, got {outputs!r}")
        for name, output in outputs.items():
            model.input_spec(name)
            model.output_name(output)
        self.model, self.outputs = model, dict(outputs)
        self._axes = batch_axes(model) if outputs else {}

    def axis(self, name: str) -> int:
        """The axis of the batch. Among fixed sizes, it is the first that equals the other inputs' first."""
        others = [
            spec.shape[0] for other, spec in self.model.inputs.items() if spec.shape and other not in self.outputs
        ]
        matches = [axis for axis, size in enumerate(self.model.inputs[name].shape or ()) if [size] == others[:1]]
        return self._axes.get(name, matches[0] if matches else 0)

    def shape(self, name: str, now: Shape | None, inputs: Mapping[str, Shape]) -> Shape:
        """A free size is that of its namesake among the inputs. Without one it stays, and starts at 1."""
        declared = self.model.exported_shape(name)
        if declared is None:
            if now is None:
                raise InputError(f"expected a first value for the state {name!r}, whose shape the model does not give")
            return now
        pairs = (zip(self.model.exported_shape(other) or (), shape, strict=False) for other, shape in inputs.items())
        named = {key: size for each in pairs for key, size in each if isinstance(key, str)}
        start = now or [size if isinstance(size, int) else 1 for size in declared]
        shape = tuple(named.get(key, size) for key, size in zip(declared, start, strict=True))  # type: ignore[arg-type]
        batches = [inputs[other][axis] for other, axis in self._axes.items() if other in inputs]
        return with_size(shape, self._axes[name], batches[0]) if batches and name in self._axes else shape

    def carries(self, name: str, now: Shape, wanted: Shape) -> bool:
        """Whether the leading rows live on, which they do where only the batch changes."""
        axis = self.axis(name)
        return len(now) == len(wanted) and with_size(now, axis, 0) == with_size(wanted, axis, 0)


def checked_rows(rows: Any) -> slice | Array:
    """A slice, a mask or numbers, safe from later changes by the caller."""
    if isinstance(rows, slice):
        if (
            whole_numbers(one for one in (rows.start, rows.stop, rows.step) if one is not None) is None
            or rows.step == 0
        ):
            raise InputError(f"expected a slice of whole numbers, with a step other than 0, got {rows!r}")
        return rows
    array = np.array(sorted(rows) if isinstance(rows, set | frozenset) else rows, ndmin=1)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "biu"):
        raise InputError(f"expected rows as whole numbers, a slice or a mask of bool, got {rows!r}")
    return array if array.dtype.kind == "b" else array.astype(np.int64)


def mask_of(rows: slice | Array, count: int) -> Array:
    """Rows that are not there yet are left out: they start from zero anyway."""
    mask = np.zeros(count, bool)
    if isinstance(rows, np.ndarray):
        rows = np.flatnonzero(rows) if rows.dtype.kind == "b" else rows
        rows = rows[(-count <= rows) & (rows < count)]
    mask[rows] = True
    return mask
