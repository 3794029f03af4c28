"""An animated scene to stylize: an island with a lighthouse, a windmill and a village, among boats and balloons."""

from .renderer import Scene

__all__ = ["Scene"]
