"""Apply any model to pictures, videos, arrays or folders."""

from __future__ import annotations

import argparse

from . import converting
from .applying import Application
from .options import add_model, files_read, load_model


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Without -o, it prints a summary of the outputs."
    add_model(parser)
    converting.add_options(parser, "a picture, a video, a .npy or .npz file")


def execute(arguments: argparse.Namespace) -> int:
    with Application(*load_model(arguments), arguments.precision, arguments.size) as application:
        return converting.convert_all(application, arguments, files_read(arguments))
