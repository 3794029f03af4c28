"""The `texelnet` command."""

from __future__ import annotations

import argparse
import io
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from .compiler.tiling import Array
from .effect import ImageEffect
from .errors import Error, InputError
from .model import Model, load


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """The options that `load_model` reads, besides `model`."""
    # So that a range such as -1,1 is taken as a value, not as an option.
    parser._negative_number_matcher = re.compile(r"-[\d.]")
    parser.add_argument("--input-range", metavar="BLACK,WHITE", help="as the model takes them; default: 0,1")
    parser.add_argument("--output-range", metavar="BLACK,WHITE", help="such as 0,255; default: found by a probe")
    parser.add_argument("--precision", choices=["fp32", "fp16"], default="fp32")
    parser.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="another input of the model: a .npy file, numbers with commas, or one number for all elements",
    )


def load_model(arguments: argparse.Namespace) -> tuple[Model, dict[str, Array]]:
    """The model, and the values of its other inputs."""
    model = load(arguments.model, dynamic=True, input_range=arguments.input_range, output_range=arguments.output_range)
    values = {}
    for assignment in arguments.input:
        name, _, text = assignment.partition("=")
        dtype, shape = model.input_spec(name).dtype, model.exported_shape(name) or ()
        sizes = [size if isinstance(size, int) else 1 for size in shape]
        try:
            if text.lower().endswith(".npy"):
                values[name] = np.load(text).astype(dtype, casting="same_kind")
            else:
                numbers = np.array(text.split(","), dtype)
                values[name] = np.full(sizes, numbers[0]) if numbers.size == 1 else numbers.reshape(sizes)
        except (OSError, ValueError, TypeError, EOFError) as error:
            raise InputError(f"expected {model.inputs[name]} for {name!r}, got {text!r}: {error}") from None
    return model, values


def _run(arguments: argparse.Namespace) -> None:
    source, target = Path(arguments.picture), Path(arguments.output)
    kind = Image.registered_extensions().get(target.suffix.lower())
    if kind not in Image.SAVE:
        raise InputError(f"expected a picture's file name to write, such as out.png, got {target.name!r}")
    if target.resolve() in (source.resolve(), Path(arguments.model).resolve()):
        raise InputError(f"expected an output other than the input, got {str(target)!r} for both")
    model, values = load_model(arguments)
    try:
        with Image.open(source) as image:
            image.load()
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"expected a picture, but cannot read {str(source)!r}: {error}") from None
    with ImageEffect(model, precision=arguments.precision) as effect:
        result = effect.process(image, **values)
    encoded = io.BytesIO()  # whole before the file is touched
    try:
        (result.convert("RGB") if kind == "JPEG" else result).save(encoded, kind, quality=95)
        target.write_bytes(encoded.getvalue())
    except (OSError, ValueError) as error:
        raise InputError(f"cannot write {str(target)!r}: {error}") from None


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="texelnet", description="Run ONNX models on the GPU, through OpenGL.")
    commands = parser.add_subparsers(required=True, metavar="command")
    run = commands.add_parser("run", help="apply an image-to-image model to a picture, at the picture's size")
    run.add_argument("model", help="an ONNX file")
    run.add_argument("picture")
    run.add_argument("-o", "--output", required=True, help="the picture to write")
    add_model_options(run)
    run.set_defaults(command=_run)
    arguments = parser.parse_args(argv)
    try:
        arguments.command(arguments)
    except Error as error:
        print(f"texelnet: {error}", file=sys.stderr)
        return 1
    return 0
