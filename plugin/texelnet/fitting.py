"""The sizes at which an image-to-image model takes a picture of any size. Needs no context."""

from __future__ import annotations

from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from .compiler.graph import Value, placeholder
from .compiler.tiling import Shape, ceil_div
from .conversions import guess_layout, input_layout
from .errors import ModelError
from .model import Model

Size = tuple[int, int]
_MULTIPLES = (1, 2, 4, 8, 16, 32, 64)


class Fit(NamedTuple):
    size: Size
    """To resample the source to."""
    padded: Size
    """To mirror that out to."""


class Fitter:
    """The picture is the model's first input of three or four axes, and the result is its first output."""

    def __init__(self, model: Model) -> None:
        ranked = [name for name, spec in model.inputs.items() if spec.shape is None or len(spec.shape) in (3, 4)]
        if not ranked:
            raise ModelError(f"expected a model that takes a picture, got {model}")
        self.model, self.input, self.output = model, ranked[0], next(iter(model.outputs))
        declared = model.inputs[self.input].shape or (None,) * 4
        self.layout = input_layout(declared)
        self.declared = {c: size for c, size in zip(self.layout, declared, strict=True) if isinstance(size, int)}
        self.channels = self.declared.get("C", 3)

    def fit(self, size: Size, others: Mapping[str, Shape]) -> Fit:
        """`others` are the shapes of the model's other inputs."""
        size = self.declared.get("W", size[0]), self.declared.get("H", size[1])

        def padded(multiple: int) -> Size:
            width, height = (ceil_div(side, multiple) * multiple for side in size)
            return self.declared.get("W", width), self.declared.get("H", height)

        # Strides that do not divide the size round it, and the result no longer lines up with the source.
        # The largest multiple shows the model's true magnification, and the smallest that gives it wins.
        sizes = list(dict.fromkeys(map(padded, _MULTIPLES)))
        if magnification := self._magnification(sizes[-1], others):
            return Fit(
                size, next((one for one in sizes[:-1] if self._magnification(one, others) == magnification), sizes[-1])
            )
        if self._magnification(size, others):
            return Fit(size, size)
        exported = dict(zip(self.layout, self.model.exported_shape(self.input) or (), strict=False))
        if isinstance(width := exported.get("W"), int) and isinstance(height := exported.get("H"), int):
            self._magnification((width, height), others)  # which raises if the output is no picture
            return Fit((width, height), (width, height))
        return Fit(size, size)  # so that running it raises the model's own error

    def picture_size(self, output: Shape, size: Size) -> Size | None:
        """Of an output for an input of this size, if it is a picture: a classifier's column of scores is not."""
        made = dict(zip(guess_layout(output) or self.layout, output, strict=False))
        if len(output) != len(self.layout) or made["C"] > 4 or 0 in (*output, *size):
            return None
        is_line = min(made["W"], made["H"]) == 1 and min(size) >= _MULTIPLES[-1]
        return None if is_line else (made["W"], made["H"])

    def _magnification(self, size: Size, others: Mapping[str, Shape]) -> tuple[Fraction, Fraction] | None:
        """Of the output over an input of this size; None if the model does not take that size."""
        sizes = {"N": 1, "C": 3, "W": size[0], "H": size[1]} | self.declared
        shapes = {**others, self.input: tuple(sizes[letter] for letter in self.layout)}
        inputs = {name: placeholder(shapes[name], spec.dtype) for name, spec in self.model.inputs.items()}
        try:
            output = self.model.lower(inputs).values.get(self.output)
        except ModelError:
            return None
        shape = output.shape if isinstance(output, Value) else ()
        if not (made := self.picture_size(shape, size)):
            raise ModelError(f"expected a model that gives a picture, got an output of shape {shape}")
        return Fraction(made[0], size[0]), Fraction(made[1], size[1])
