"""Neural networks inside the render loop: ONNX models as compute shaders in the host's OpenGL context."""

from .effect import ImageEffect
from .errors import DeviceError, Error, InputError, ModelError
from .model import Model, load
from .tensor import Tensor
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
]
