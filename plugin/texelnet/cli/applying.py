"""A model applied to one picture, or one set of arrays, after another."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..compiler.tiling import Array
from ..effect import ImageEffect
from ..errors import InputError, ModelError
from ..fitting import Size
from ..model import Model
from ..sources import from_image
from ..worker import Worker
from .shapes import PictureInput


class Colours(NamedTuple):
    """What a classifier or detector may want done to a picture's channels, in this order."""

    bgr: bool
    mean: Array
    deviation: Array

    def applied(self, values: Array, axis: int) -> Array:
        values = np.moveaxis(np.flip(values, axis) if self.bgr else values, axis, -1)
        if not {self.mean.size, self.deviation.size} <= {1, count := values.shape[-1]}:
            raise InputError(f"expected one number for --mean and --std, or one for each of {count} channels")
        return np.moveaxis((values - self.mean) / self.deviation, -1, axis)


class Application(ExitStack):
    """`values` are inputs that stay the same, and `size` is one to resample all pictures to."""

    def __init__(
        self,
        model: Model,
        values: Mapping[str, Array],
        precision: str,
        size: Size | None,
        colours: Colours | None = None,
    ) -> None:
        super().__init__()
        self._colours = colours
        self.model, self.values, self._precision, self._size = model, values, precision, size
        self._worker = self.enter_context(Worker(model, precision=precision))
        shapes = {name: value.shape for name, value in values.items()}
        # Each of these lowers the model several times, which is too slow for every frame.
        self._fit = cache(lambda size: self._input.fitter.fit(size, shapes))
        self._padded_size = cache(lambda size: self._input.padded_size(size))

    @cached_property
    def gives_pictures(self) -> bool:
        return self._input.gives_picture(self._size)

    @cached_property
    def _input(self) -> PictureInput:
        return PictureInput(self.model, self.values)

    @cached_property
    def _effect(self) -> ImageEffect:
        if not self.gives_pictures:
            output = self._input.fitter.output
            raise ModelError(f"expected a picture from the model, but {output!r} is none; write .npz, or leave out -o")
        if self._colours:
            raise InputError("expected arrays to write, with --bgr, --mean or --std; for a picture, use --input-range")
        return self.enter_context(ImageEffect(self.model, precision=self._precision))

    def picture(self, source: Image.Image) -> Image.Image:
        image = source.resize(self._size) if self._size else source
        result = self._effect.process(image, **self.values)
        if (seen := self._fit(image.size).size) != image.size:  # a model of one size has squeezed the picture
            width, height = (max(image.size[axis] * result.size[axis] // seen[axis], 1) for axis in (0, 1))
            if image.mode == "RGBA":
                result = result.convert("RGB").resize((width, height))
                result.putalpha(image.getchannel("A").resize(result.size))
            else:
                result = result.resize((width, height))
        result.info = source.info
        return result

    def inputs_for(self, image: Image.Image) -> dict[str, Array]:
        """A model that was exported at one size gets that size, unless it gives pictures."""
        size = self._size or (image.size if self.gives_pictures else self._input.exported_size(image.size))
        if self.gives_pictures:
            size = self._fit(size).size
        array = picture_array(self.model, self._input, image, size, self._padded_size(size), self._colours)
        return {self._input.name: array}

    def arrays(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        self.model.check_complete(given := {**inputs, **self.values})  # or the worker would use the last file's
        return self._worker.run(given)

    def picture_from_arrays(self, inputs: Mapping[str, Array]) -> Image.Image:
        if not self.model.output_range:
            raise InputError("expected --output-range, to make a picture from arrays")
        return self._worker.peek_output(next(iter(self.arrays(inputs)))).to_image()


def picture_array(
    model: Model, place: PictureInput, image: Image.Image, size: Size, padded: Size, colours: Colours | None = None
) -> Array:
    """Resampled to `size`, and then padded with black at the right and the bottom, which moves no coordinate."""
    dtype = model.inputs[place.name].dtype
    black, white = model.input_range or ((0, 1) if dtype.kind == "f" else (0, 255))
    view = from_image(image, channels=place.fitter.channels, size=size, layout=place.layout)
    margins = [(0, more - less) for more, less in zip(place.shape(padded), place.shape(size), strict=True)]
    values = np.pad(view.numpy(), margins) * (white - black) + black
    values = colours.applied(values, place.layout.index("C")) if colours else values
    return (values if dtype.kind == "f" else values.round()).astype(dtype)
