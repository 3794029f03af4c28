"""10,000 agents fly in formation and dodge comets. One small network steers them all, without leaving the GPU."""

from __future__ import annotations

import argparse
import math
from collections import deque
from typing import Any

import texelnet as tn
from stage import Stage, parser_for, positive, run
from swarm import policy, rules
from swarm.simulation import Swarm, field

LONGEST_FRAME = 0.2  # seconds; after a slower one, the world does not catch up
STILL_TIME = 5.0


def show(stage: Stage, arguments: argparse.Namespace) -> None:
    count, is_random = arguments.agents, arguments.random is not None
    swarm = Swarm(stage.ctx, count)
    trained = tn.Worker(tn.load(arguments.policy), stage.ctx)
    untrained = tn.Worker(policy.model_of(policy.random_weights(arguments.random or 0)), stage.ctx)
    scorer = tn.Worker(tn.trace(lambda in_place: tn.ops.reduce_mean(in_place), in_place=(count,)), stage.ctx)

    # Views of fields in the simulation's buffer. Each run reads them afresh, on the GPU.
    observations = tn.from_buffer(swarm.buffer, (count, rules.OBSERVATIONS), **field("observations"))
    in_place = tn.from_buffer(swarm.buffer, count, **field("in_place"))

    if stage.is_still and arguments.time is None:
        arguments.time = STILL_TIME
    downloads: deque[tuple[Any, float]] = deque()
    score, last_time = Score(), 0.0
    stage.help = "R trained or random weights"
    for frame in stage.frames():
        for _ in range(frame.keys.count("r")):
            is_random, score = not is_random, Score()
            downloads.clear()
        worker = untrained if is_random else trained
        seconds = min(frame.time - last_time, arguments.time or LONGEST_FRAME)
        steps, last_time = max(math.ceil(seconds / rules.LONGEST_STEP), 1), frame.time

        for _ in range(steps):
            swarm.step(seconds / steps)
            with stage.inference():
                worker.execute(observations)
                worker.peek_output().to_buffer(swarm.buffer, **field("actions"))
            scorer.execute(in_place)
            downloads.append((scorer.peek_output().download_async(), seconds / steps))
        swarm.draw(stage.screen)

        while downloads and downloads[0][0].done():  # the score arrives when it does; nothing waits for it
            download, duration = downloads.popleft()
            score.add(download.result().item(), duration)
        stage.status = f"{count:,} agents, {'random' if is_random else 'trained'} weights, {score}"


class Score:
    """The share of agents that are in their place and not stunned."""

    now = _sum = _seconds = 0.0

    def add(self, share: float, seconds: float) -> None:
        self.now, self._sum, self._seconds = share, self._sum + share * seconds, self._seconds + seconds

    def __str__(self) -> str:
        return f"in place: {self.now:.1%} now, {self._sum / (self._seconds or 1):.1%} over {self._seconds:.1f} s"


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--policy", default=policy.TRAINED, help="an ONNX file from train_policy.py")
    parser.add_argument("--agents", type=positive(int), default=10_000)
    parser.add_argument(
        "--random",
        type=positive(int, or_zero=True),
        nargs="?",
        const=0,
        metavar="SEED",
        help="start with random weights",
    )
    run(show, parser)


if __name__ == "__main__":
    main()
