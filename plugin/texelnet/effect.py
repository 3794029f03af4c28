"""An image-to-image model as a post-process at any size."""

from __future__ import annotations

from dataclasses import replace
from fractions import Fraction
from typing import TYPE_CHECKING, Self

import numpy as np

from . import conversions
from .compiler import pictures
from .compiler.graph import Value, placeholder
from .compiler.tiling import ceil_div
from .conversions import Range, sizes_by_letter
from .errors import InputError, ModelError
from .expression import Expression
from .gl.context import Context
from .gl.surfaces import Framebuffer, Texture
from .model import Model
from .recent import Recent
from .tensor import Tensor, photograph
from .transfer import present
from .views import Layer, PictureView, from_image, from_texture, input_layout
from .worker import Input, Worker

if TYPE_CHECKING:
    from PIL.Image import Image

Size = tuple[int, int]

_MULTIPLES = (1, 2, 4, 8, 16, 32, 64)
_USUAL_RANGES = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0))


class ImageEffect:
    """`effect(source, target)` once a frame.

    It pads the source to a size that the model takes and crops the result, or resamples for a model of one
    size. Around a model that takes and gives only luma, it carries the colours.
    """

    def __init__(
        self, model: Model, ctx: Context | None = None, *, precision: str = "fp32", render_scale: float = 1.0
    ) -> None:
        self.worker = Worker(model, ctx, precision=precision)
        if not render_scale > 0:
            raise InputError(f"expected a positive render_scale, got {render_scale}")
        self.model, self.render_scale, self.output_range = model, render_scale, model.output_range
        ranked = [name for name, spec in model.inputs.items() if spec.shape is None or len(spec.shape) in (3, 4)]
        if not ranked:
            raise ModelError(f"expected a model that takes a picture, got {model}")
        self._input, self._output = ranked[0], next(iter(model.outputs))
        declared = model.inputs[self._input].shape or (None,) * 4
        self._layout = input_layout(declared)
        self._declared = {c: size for c, size in zip(self._layout, declared, strict=True) if isinstance(size, int)}
        self._fits: Recent[tuple[Size, Size]] = Recent(16)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __call__(
        self,
        source: Texture | Framebuffer | PictureView,
        target: Texture | Framebuffer,
        /,
        **other_inputs: Input,
    ) -> None:
        view = source if isinstance(source, PictureView) else from_texture(source)
        with self.worker._gpu as gpu:
            present(gpu, self._apply(view._layers[0], other_inputs), target)

    def process(self, image: Image, /, **other_inputs: Input) -> Image:
        """The same for a Pillow image. The result is as large as the model makes it, and keeps any alpha."""
        [layer] = from_image(image, self.worker.ctx)._layers
        gpu = self.worker._gpu
        result = photograph(gpu, self._apply(layer, other_inputs))
        if layer.components < 4:
            return result.convert("RGB") if result.getchannel("A").getextrema() == (255, 255) else result
        alpha = photograph(gpu, layer.picture().then(pictures.resized, size=result.size)).getchannel("A")
        result.putalpha(alpha)
        return result

    def close(self) -> None:
        self.worker.close()

    def _apply(self, layer: Layer, other_inputs: dict[str, Input]) -> Expression:
        for name, value in other_inputs.items():
            self.worker.set_input(name, value)
        self.output_range = self.output_range or self._probe()
        result, filled = self._run(layer)
        black, white = self.output_range
        picture = result._picture(scale=1 / (white - black), bias=-black / (white - black))
        picture = picture.then(conversions.crop, size=filled)
        if self._declared.get("C") == 1 == sizes_by_letter(result.shape, result._layout())["C"] and not layer.grey:
            return picture.then(conversions.with_chroma, layer.picture())
        return picture

    def _run(self, layer: Layer) -> tuple[Tensor, Size]:
        """The model's output, and the part of it that the source fills."""
        wanted = tuple(max(round(side * self.render_scale), 1) for side in layer.size)
        size, padded = self._fits.obtain(wanted, lambda: self._fit((wanted[0], wanted[1])))

        def picture() -> Expression:
            return layer.picture().then(pictures.resized, size=size).then(conversions.extend, size=padded)

        fitted = replace(layer, picture=picture, size=padded, components=3)
        self.worker.execute({self._input: PictureView(self.worker._gpu, [fitted])})
        result = self.worker.peek_output(self._output)
        sizes = sizes_by_letter(result.shape, result._layout())
        return result, (max(size[0] * sizes["W"] // padded[0], 1), max(size[1] * sizes["H"] // padded[1], 1))

    def _fit(self, size: Size) -> tuple[Size, Size]:
        """The size to resample the source to, and the size to pad that to."""
        size = self._declared.get("W", size[0]), self._declared.get("H", size[1])

        def padded(multiple: int) -> Size:
            width, height = (ceil_div(side, multiple) * multiple for side in size)
            return self._declared.get("W", width), self._declared.get("H", height)

        # Strides that do not divide the size round it, and the result no longer lines up with the source.
        # The largest multiple shows the model's true magnification, and the smallest that gives it wins.
        if magnification := self._magnification(padded(_MULTIPLES[-1])):
            return size, next(one for one in map(padded, _MULTIPLES) if self._magnification(one) == magnification)
        if self._magnification(size):
            return size, size
        exported = dict(zip(self._layout, self.model.exported_shape(self._input) or (), strict=False))
        if isinstance(width := exported.get("W"), int) and isinstance(height := exported.get("H"), int):
            return (width, height), (width, height)
        return size, size  # so that running it raises the model's own error

    def _magnification(self, size: Size) -> tuple[Fraction, Fraction] | None:
        """Of the output over an input of this size; None if the model does not take that size."""
        sizes = {"N": 1, "C": 3, "W": size[0], "H": size[1]} | self._declared
        others = {name: value for name, value in self.worker._inputs.items() if name != self._input}
        shapes = {name: feed.expression.type[0] for name, feed in self.worker._feeds(others).items()}
        shapes[self._input] = tuple(sizes[letter] for letter in self._layout)
        if missing := [f"{name!r}: {spec}" for name, spec in self.model.inputs.items() if name not in shapes]:
            raise InputError(
                f"expected a value for each of the model's other inputs, got none for {', '.join(missing)}"
            )
        inputs = {name: placeholder(shapes[name], spec.dtype) for name, spec in self.model.inputs.items()}
        try:
            output = self.model.lower(inputs).values.get(self._output)
        except ModelError:
            return None
        shape = output.shape if isinstance(output, Value) else ()
        made = dict(zip(input_layout(shape), shape, strict=False))
        if len(shape) != len(self._layout) or made["C"] > 4:
            raise ModelError(f"expected a model that gives a picture, got an output of shape {shape}")
        return Fraction(made["W"], size[0]), Fraction(made["H"], size[1])

    def _probe(self) -> Range:
        """Guess the output range from what the model makes of a test card."""
        y, x = np.mgrid[0:64, 0:64] / 63
        card = np.stack([x, y, (np.sin(x * 9) * np.cos(y * 7) + 1) / 2], axis=-1).astype(np.float32)
        card[8:24, 8:24], card[40:56, 40:56] = 1, 0
        scale, self.render_scale = self.render_scale, 1.0
        try:
            result, _ = self._run(from_image(card, self.worker.ctx)._layers[0])
        finally:
            self.render_scale = scale
        low, high = np.percentile(result.numpy().astype(np.float32), [10, 90])  # models overshoot at edges
        for black, white in _USUAL_RANGES:
            margin = (white - black) / 4
            if black - margin <= low and black + margin <= high <= white + margin:
                return black, white
        raise ModelError(
            f"expected outputs from 0 to 1, -1 to 1 or 0 to 255, got {low:.3g} to {high:.3g} for a test card; "
            "give the model's output range"
        )
