"""What a demo's network looks at: the island, a picture, a video or a camera."""

from .source import Source, add_source_option

__all__ = ["Source", "add_source_option"]
