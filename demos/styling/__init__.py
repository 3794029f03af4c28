"""The settings of the style demo."""

from .controls import Controls
from .resolution import TRIAL_PIXELS, Resolution

__all__ = ["TRIAL_PIXELS", "Controls", "Resolution"]
