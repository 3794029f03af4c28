"""Find the fastest kernels for a model on this GPU, and cache them."""

from __future__ import annotations

import argparse

from tqdm import tqdm

from .. import tuning, winners
from ..gl.context import attach
from . import samples
from .options import count, load_model
from .terminal import say


def add_options(parser: argparse.ArgumentParser) -> None:
    samples.add_options(parser)
    parser.add_argument("--rounds", type=count, default=16, help="how many blockings to try for each layer")


def execute(arguments: argparse.Namespace) -> int:
    (model, values), gpu = load_model(arguments), attach()
    inputs = samples.inputs_for(model, values, arguments)
    rounds = tuning.rounds(gpu, model, inputs, arguments.precision, arguments.rounds)
    *_, best = tqdm(rounds, total=arguments.rounds, unit="round", disable=None, leave=False)
    if not best:
        say("The model has no convolution or dense layer to tune.")
        return 0
    path = winners.add(gpu.driver, {str(problem): str(entry.blocking) for problem, entry in best.items()})
    before, after = sum(one.default_seconds for one in best.values()), sum(one.seconds for one in best.values())
    say(
        f"{samples.describe(inputs)} in {arguments.precision} on {gpu.name}",
        f"Tuned layers: {after * 1e3:.3f} ms, from {before * 1e3:.3f} ms. Saved in {path}",
    )
    return 0
