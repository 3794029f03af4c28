"""The `texelnet` command."""

from .dispatch import main
from .options import add_model_options, load_model

__all__ = ["add_model_options", "load_model", "main"]
