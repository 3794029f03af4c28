"""Cuts a run into slices that each take a given GPU time, from the times of earlier slices. Needs no context."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .kernels.shader import Dispatch

_AIM = 0.95  # of the budget
_MOST_PIECES = 128  # of one dispatch: a piece too small to fill the GPU saves no time, and would look ever dearer


class Piece(NamedTuple):
    """Some work groups of one dispatch."""

    number: int
    first: int
    end: int


class Pacer:
    """A dispatch takes its cost times `slowness`, which alone follows quickly when the GPU changes its clock."""

    def __init__(self, dispatches: Sequence[Dispatch], slowness: float) -> None:
        self.slowness = slowness
        self._groups = [dispatch.groups for dispatch in dispatches]
        self._costs = [max(dispatch.flops / 30e12, dispatch.nbytes / 1.5e12) + 4e-6 for dispatch in dispatches]
        self._timed: set[int] = set()

    def seconds(self, pieces: Iterable[Piece]) -> float:
        costs = (self._costs[number] * (end - first) / self._groups[number] for number, first, end in pieces)
        return sum(costs) * self.slowness

    def cut(self, rest: list[Piece], budget: float | None) -> list[Piece]:
        """Take a slice off the front of `rest`. Without a budget, it is one dispatch."""
        if budget is None:
            return [rest.pop(0)] if rest else []
        pieces: list[Piece] = []
        left = budget * _AIM
        while rest:
            number, first, end = piece = rest[0]
            # Until a dispatch has been timed, its cost is a guess.
            seconds = self.seconds([piece]) * (1 if number in self._timed else 1.5)
            fitting, least = (end - first) * left / seconds, math.ceil(self._groups[number] / _MOST_PIECES)
            if fitting < min(least, end - first) and pieces:
                break
            if (count := max(int(min(fitting, end - first)), least)) < end - first:
                rest[0] = Piece(number, first + count, end)
                return [*pieces, Piece(number, first, first + count)]
            pieces.append(rest.pop(0))
            left -= seconds
        return pieces

    def learn(self, pieces: Sequence[Piece], seconds: Sequence[float]) -> None:
        if not pieces or min(seconds) < 0 or not sum(seconds):  # a clock that wrapped, or is too coarse
            return
        self.slowness *= (sum(seconds) / self.seconds(pieces)) ** (0.5 if self._timed else 1)
        for piece, taken in zip(pieces, seconds, strict=True):
            share = (piece.end - piece.first) / self._groups[piece.number]
            trust = share / 2 if piece.number in self._timed else 1
            self._costs[piece.number] *= (max(taken, 1e-6) / self.seconds([piece])) ** trust
            self._timed.add(piece.number)
