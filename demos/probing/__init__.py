"""The parts of the tensor viewer: a model's layers, colour maps, and a shader that reads a tensor's texture."""

from .colour_maps import COLOUR_MAPS
from .layers import layers_of
from .levels import Levels, as_images
from .sheet import Sheet

__all__ = ["COLOUR_MAPS", "Levels", "Sheet", "as_images", "layers_of"]
