"""The size at which the source is rendered and the model runs."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass

import texelnet as tn
from stage import Area, Size, Stage, fitted

TRIAL_PIXELS = 256 * 144
_LEAST_PIXELS = 128 * 72
_INTERACTIVE = 0.1  # seconds for a run


@dataclass
class Resolution:
    aspect: float | None
    scale: float | None
    most_pixels: float = math.inf

    def area_in(self, window: Area) -> Area:
        return fitted(self.aspect, window) if self.aspect else window

    def size_in(self, window: Area) -> Size:
        *_, width, height = self.area_in(window)
        scale = self.scale or min(math.sqrt(self.most_pixels / (width * height)), 1)
        return max(round(width * scale), 1), max(round(height * scale), 1)

    def suit(self, stage: Stage, effect: tn.ImageEffect) -> None:
        """Time the effect at the present size, and allow as many pixels as stay interactive."""
        width, height = size = self.size_in(stage.area)
        blank, seconds = stage.ctx.texture(size, 4, bytes(4 * width * height)), math.inf
        for _ in range(3):
            start = time.perf_counter()
            effect(blank, blank)
            stage.ctx.finish()
            seconds = min(seconds, time.perf_counter() - start)
        blank.release()
        # In steps of two, so that the next start is likely to find this size's shaders in the driver's cache.
        self.most_pixels = max(width * height * 2 ** round(math.log2(_INTERACTIVE / seconds)), _LEAST_PIXELS)
