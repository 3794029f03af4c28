"""A 3D scene, a picture, a video or a camera, stylized live by an ONNX model."""

from __future__ import annotations

import argparse
from functools import cache

import texelnet as tn
from footage import Source, add_source_option
from stage import Stage, parser_for, positive, run
from styling import TRIAL_PIXELS, Controls, Resolution
from texelnet.cli import add_model_options, load_model


def show(stage: Stage, arguments: argparse.Namespace) -> None:
    if not arguments.model and (arguments.input or arguments.input_range or arguments.output_range):
        raise tn.InputError("expected a --model for --input, --input-range and --output-range to describe")
    model, other_inputs = load_model(arguments) if arguments.model else (tn.load_styles(), {})
    source = Source(stage.ctx, arguments.source)
    resolution = Resolution(source.aspect, arguments.render_scale)
    precision = arguments.precision or ("fp32" if stage.is_software else "fp16")
    controls = Controls(model, other_inputs, arguments.style, precision, arguments.budget, arguments.split)
    stage.help = controls.help

    @cache
    def effect_in(precision: str) -> tn.ImageEffect:
        stage.announce(f"Compiling the network in {precision}...")
        effect = tn.ImageEffect(model, stage.ctx, precision=precision)
        effect.prepare(resolution.size_in(stage.area), **controls.inputs())
        return effect

    if stage.is_software and not stage.is_still and not arguments.render_scale:
        resolution.most_pixels = TRIAL_PIXELS
        resolution.suit(stage, effect_in(precision))
    effect_in(precision).prepare(resolution.size_in(stage.area))

    for frame in stage.frames():
        for key in frame.keys:
            controls.press(key)
        effect, area = effect_in(controls.precision), resolution.area_in(frame.area)
        picture = source.render(resolution.size_in(frame.area), frame.time)

        effect.budget_ms = controls.budget
        with stage.inference():
            effect(picture, stage.screen, area, **controls.inputs())

        if controls.before:
            stage.overlay.picture(picture, area, share=controls.before)
        if 0 < controls.before < 1:
            stage.overlay.fill((area[0] + round(area[2] * controls.before) - 1, area[1], 2, area[3]))
        size = f"{picture.width}x{picture.height}" if effect.ready else "preparing"
        stage.status = f"{controls.describe(effect)}, {size}"


def main() -> None:
    parser = parser_for(__doc__)
    add_source_option(parser)
    parser.add_argument("--model", help="an image-to-image ONNX file (default: the bundled styles)")
    add_model_options(parser)
    parser.set_defaults(precision=None)
    parser.add_argument("--style", help="the style to start with, by name")
    parser.add_argument("--split", action="store_true", help="start with the source on the left half")
    parser.add_argument("--budget", type=positive(float), metavar="MS", help="inference time to spend in a frame")
    parser.add_argument(
        "--render-scale",
        type=positive(float),
        help="run the model at this share of the size (default: 1, or what a software renderer keeps up with)",
    )
    run(show, parser)


if __name__ == "__main__":
    main()
