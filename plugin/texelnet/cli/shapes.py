"""The shapes at which a model takes a picture, and those of what it then gives. Needs no context."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ..compiler.graph import Constant, Value, placeholder
from ..compiler.tiling import Array, Shape, ceil_div
from ..conversions import input_layout
from ..errors import ModelError
from ..fitting import Fitter, Size
from ..frontend.lowering import MOST_DECIDING
from ..model import Model

USUAL_SIDE = 256
_STRIDES = (1, 2, 4, 8, 14, 16, 32, 64, 128)  # 14 is the side of many a transformer's patches


def stand_ins(arrays: Mapping[str, Array]) -> dict[str, Value]:
    """To lower a model with. Small inputs may decide shapes."""
    return {
        name: Constant(array) if array.size <= MOST_DECIDING else placeholder(array.shape, array.dtype)
        for name, array in arrays.items()
    }


def takes(model: Model, arrays: Mapping[str, Array]) -> bool:
    try:
        model.lower(stand_ins(arrays))
    except ModelError:
        return False
    return True


class PictureInput:
    """A model's input for pictures, beside the values of its others."""

    def __init__(self, model: Model, others: Mapping[str, Array]) -> None:
        self.fitter, self._model, self._others = Fitter(model), model, others
        self.name, self.layout = self.fitter.input, self.fitter.layout
        if self.fitter.channels > 4:
            raise ModelError(f"expected a model that takes a picture, got {model}")
        exported = dict(zip(self.layout, model.exported_shape(self.name) or (), strict=False))
        self._fixed = {letter: size for letter, size in exported.items() if isinstance(size, int)}

    def shape(self, size: Size) -> Shape:
        sizes = {"N": 1, "C": self.fitter.channels, "W": size[0], "H": size[1]}
        return tuple(sizes[letter] for letter in self.layout)

    def exported_size(self, free: Size) -> Size:
        return self._fixed.get("W", free[0]), self._fixed.get("H", free[1])

    def padded_size(self, size: Size) -> Size:
        """The least that the model takes; else this, so that running it raises the model's own error."""
        sizes = [(ceil_div(size[0], step) * step, ceil_div(size[1], step) * step) for step in _STRIDES]
        return next((one for one in dict.fromkeys(sizes) if takes(self._model, self._blank(one))), size)

    def gives_picture(self, size: Size | None) -> bool:
        """Whether the first output has up to four channels, and about the input's proportions."""
        width, height = size = self.padded_size(self.exported_size(size or (USUAL_SIDE, USUAL_SIDE)))
        output = self._model.lower(stand_ins(self._blank(size))).values.get(self.fitter.output)
        if not isinstance(output, Value) or output.rank != len(self.layout):
            return False
        made = dict(zip(input_layout(output.shape), output.shape, strict=False))
        return made["C"] <= 4 and min(made["W"], made["H"]) > 1 and 0.5 < made["W"] * height / made["H"] / width < 2

    def _blank(self, size: Size) -> dict[str, Array]:
        blank = np.broadcast_to(np.zeros((), self._model.inputs[self.name].dtype), self.shape(size))
        inputs = {**self._others, self.name: blank}
        self._model.check_complete(inputs)
        return inputs
