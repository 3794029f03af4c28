"""What the demos share: a window or a headless frame to draw in, text over it, and timers."""

from .options import parser_for, positive, run
from .overlay import Area, Size, fitted
from .stage import Frame, Stage

__all__ = ["Area", "Frame", "Size", "Stage", "fitted", "parser_for", "positive", "run"]
