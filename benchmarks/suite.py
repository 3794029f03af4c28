"""The cases to time."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from PIL import Image

from . import networks

Array = NDArray[Any]
Size = tuple[int, int]
_PHOTO = Path(__file__).parents[1] / "assets" / "astronaut.png"


class Skipped(Exception):
    """A model or a peer is not there."""


@dataclass(frozen=True)
class Case:
    size: Size
    source: Callable[[Size], onnx.ModelProto] | str
    """A function that builds the model, or a file in the test data's models/."""
    input_range: tuple[float, float] = (0, 1)
    output_range: tuple[float, float] | None = None
    """Given for models whose output is a picture."""
    channels_last: bool = False

    def model(self) -> onnx.ModelProto:
        if not isinstance(self.source, str):
            return self.source(self.size)
        path = Path(os.environ.get("TEXELNET_TEST_DATA", ""), "models", self.source)
        if not path.is_file():
            raise Skipped(f"{self.source} is not under TEXELNET_TEST_DATA")
        model = onnx.load(path)
        sizes = model.graph.input[0].type.tensor_type.shape.dim
        sizes[0].dim_value = 1
        sizes[2 - self.channels_last].dim_value, sizes[3 - self.channels_last].dim_value = self.size[::-1]
        if self.output_range:
            model.graph.output[0].type.tensor_type.ClearField("shape")
        return onnx.shape_inference.infer_shapes(model)

    def picture(self) -> Array:
        """RGBA bytes, top row first."""
        return np.asarray(Image.open(_PHOTO).convert("RGBA").resize(self.size))

    def feed(self, model: onnx.ModelProto) -> dict[str, Array]:
        """The picture as the model's input."""
        value, (black, white) = model.graph.input[0], self.input_range
        colours = self.picture()[None, ..., :3] / 255
        if value.type.tensor_type.shape.dim[3 if self.channels_last else 1].dim_value == 1:
            colours = colours @ [[0.299], [0.587], [0.114]]
        array = (colours if self.channels_last else colours.transpose(0, 3, 1, 2)) * (white - black) + black
        return {value.name: np.ascontiguousarray(array, np.float32)}


CASES = {
    "style-large": Case((1280, 720), networks.style_large, output_range=(-4, 4)),
    "espcn": Case((960, 540), networks.espcn, output_range=(-2, 2)),
    "mobilenetv2": Case((224, 224), networks.mobilenetv2),
    "resnet18": Case((224, 224), networks.resnet18),
    "style-small": Case((1920, 1080), "style_cjmills_mosaic.onnx", output_range=(0, 255)),
    "selfie_segmentation": Case((256, 144), "selfie_segmentation.onnx", channels_last=True),
    "blazeface_front": Case((128, 128), "blazeface_front.onnx", (-1, 1), channels_last=True),
    "face_landmark": Case((192, 192), "face_landmark.onnx"),
    "ultraface_rfb320": Case((320, 240), "ultraface_rfb320.onnx", (-1, 1)),
    "yolox_nano": Case((416, 416), "yolox_nano.onnx", (0, 255)),
}
