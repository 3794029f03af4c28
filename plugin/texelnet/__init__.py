"""Neural networks inside the render loop: ONNX models as compute shaders in the host's OpenGL context."""

import importlib
from types import ModuleType

from . import ops
from .effect import ImageEffect
from .errors import DeviceError, Error, InputError, ModelError
from .model import Model, load
from .tensor import Tensor
from .tracing import trace
from .views import from_image, from_texture
from .worker import Worker

__all__ = [
    "DeviceError",
    "Error",
    "ImageEffect",
    "InputError",
    "Model",
    "ModelError",
    "Tensor",
    "Worker",
    "from_image",
    "from_texture",
    "load",
    "ops",
    "trace",
]


def __getattr__(name: str) -> ModuleType:
    if name != "backend":  # which is imported on demand, since it imports onnx
        raise AttributeError(f"texelnet has no attribute {name!r}")
    return importlib.import_module(".backend", __name__)
