"""How a convolution is cut into work groups and register blocks, chosen by a model of its cost."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from ..compiler.convolution import Window
from ..compiler.target import SHARED_BYTES
from ..compiler.tiling import ceil_div


@dataclass(frozen=True)
class Problem:
    """One group of a convolution. Other groups count as further images."""

    images: int
    inputs: int
    outputs: int
    height: int
    width: int
    vertical: Window
    horizontal: Window
    half: bool
    moments: bool

    @property
    def input_slices(self) -> int:
        return ceil_div(self.inputs, 4)

    @property
    def output_slices(self) -> int:
        return ceil_div(self.outputs, 4)

    @property
    def lanes(self) -> int:
        return min(self.inputs, 4)

    @property
    def taps(self) -> int:
        return self.vertical.taps * self.horizontal.taps

    @property
    def phases(self) -> int:
        return self.vertical.phases * self.horizontal.phases


@dataclass(frozen=True)
class Blocking:
    threads_x: int
    threads_y: int
    threads_z: int
    rows: int
    slices: int
    stage: int

    @property
    def threads(self) -> int:
        return self.threads_x * self.threads_y * self.threads_z

    def grid(self, problem: Problem) -> tuple[int, int, int]:
        """Tiles down and across an image, and blocks of outputs for each."""
        return (
            ceil_div(problem.height, self.threads_y * self.rows * problem.vertical.phases),
            ceil_div(problem.width, self.threads_x * problem.horizontal.phases),
            ceil_div(ceil_div(problem.output_slices, self.slices) * problem.phases, self.threads_z),
        )

    def patch(self, problem: Problem) -> tuple[int, int]:
        return (
            (self.threads_y * self.rows - 1) * problem.vertical.stride + problem.vertical.span,
            (self.threads_x - 1) * problem.horizontal.stride + problem.horizontal.span,
        )

    def slice_weights(self, problem: Problem) -> int:
        """Texels of weights that a work group needs for one input slice."""
        return self.threads_z * problem.taps * problem.lanes * self.slices

    def shared_bytes(self, problem: Problem) -> int:
        height, width = self.patch(problem)
        pitch = ceil_div(width, problem.horizontal.stride) * problem.horizontal.stride
        staged = self.stage * (height * pitch + self.slice_weights(problem)) * (8 if problem.half else 16)
        return staged + (48 * self.threads if problem.moments else 0)


def candidates(problem: Problem) -> Iterator[Blocking]:
    stages = [stage for stage in (1, 2, 3, 4, 8) if problem.input_slices % stage == 0]
    for numbers in itertools.product((8, 16, 32), (1, 2, 4, 8), (1, 2, 4, 8), (1, 2, 4, 6, 8), (1, 2, 4), stages):
        blocking = Blocking(*numbers)
        if not 32 <= blocking.threads <= 256 or blocking.rows * blocking.slices > 16:
            continue
        if blocking.slices < 2 * problem.output_slices and blocking.shared_bytes(problem) <= SHARED_BYTES:
            yield blocking


def cost(problem: Problem, blocking: Blocking) -> float:
    tiles_y, tiles_x, blocks = blocking.grid(problem)
    height, width = blocking.patch(problem)
    weights = problem.taps * problem.lanes * blocking.slices
    columns = problem.horizontal.taps * ((blocking.rows - 1) * problem.vertical.stride + problem.vertical.span)
    staged = (height * width * 30 + blocking.slice_weights(problem) * 8) / blocking.threads
    thread = problem.input_slices * (weights * (4 * blocking.rows + 3) + columns * 8 + staged + 60 / blocking.stage)
    threads = problem.images * tiles_y * tiles_x * blocks * blocking.threads
    return thread * max(threads, 65536)


@lru_cache(maxsize=1024)
def choose(problem: Problem) -> Blocking:
    return min(candidates(problem), key=lambda blocking: cost(problem, blocking))
