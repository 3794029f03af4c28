"""Convolution: glsl/conv.comp, with its weights packed in the order in which it stages them."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ..compiler.convolution import Convolution, Window
from ..compiler.graph import Constant, Value, cast
from ..compiler.movement import pad_axis, reshape, split, transpose
from ..compiler.schedule import Step
from ..compiler.tiling import ceil_div
from . import source
from .choice import blocking_for
from .conv_blocking import Blocking, Problem
from .emitter import lane_of
from .shader import Dispatch, Progress, Shader, describe, parameters
from .sizes import own

_TO_POINTS = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_HALF_POINT_SCALE = 1 / 16  # a point may be ten times an input, and must not overflow


def lower(step: Step, progress: Progress) -> list[Dispatch]:
    convolution = step.operation
    assert isinstance(convolution, Convolution)
    x, weights = convolution.inputs
    batch, channels, height, width = step.shape
    vertical, horizontal = convolution.windows
    groups, inputs = convolution.groups, weights.shape[2]
    narrow = progress.narrows(weights)
    # A picture's brightness dwarfs its detail. Summed in 16 bits, the detail is noise for a norm to amplify.
    half = narrow and progress.target.half_extension is not None and inputs > 4 and x not in progress.precise
    problem = Problem(
        batch * groups,
        inputs,
        channels // groups,
        height,
        width,
        vertical,
        horizontal,
        half,
        bool(step.gathers),
        isinstance(weights, Constant)
        and x.dtype.kind == "f"
        and _suits_winograd(weights, vertical, horizontal, narrow),
        progress.target.software,
    )
    blocking = blocking_for(problem, replace(problem, images=0, height=0, width=0), progress)
    tiles_y, tiles_x, blocks = blocking.grid(problem)
    shader, kind = Shader(progress), source.vector(x.dtype)

    lane = lane_of(inputs)
    image, group, slice_, y, column = parameters(
        image=batch, group=groups, slice=problem.input_slices, y=x.shape[2], x=x.shape[3]
    )
    channel = slice_ * 4 + lane
    place = (image, group * inputs + channel, y, column)
    shader.load(f"{kind} load(int image, int group, int slice, int y, int x)", x, place, lane, [inputs - 1 - channel])

    point_scale = _HALF_POINT_SCALE if half else 1.0
    if blocking.winograd:
        assert isinstance(weights, Constant)
        weights = Constant(weights.array @ (_TO_POINTS.T / point_scale), np.float32)
    packed = _pack(cast(weights, np.float16) if narrow else weights, groups, problem, blocking)
    each = blocking.slice_weights(problem)
    block, slice_, number = parameters(
        block=groups * blocks, slice=problem.input_slices - blocking.stage + 1, number=each * blocking.stage
    )
    position = ((block * problem.input_slices + slice_) * each + number) * 4 + lane_of(4)
    shader.load(f"{kind} load_weight(int block, int slice, int number)", packed, (position,), lane_of(4))

    def define_store(name: str, given: dict[Value, str], stores: list[Value], returns: Value | None) -> None:
        lane, shape = lane_of(channels), next(iter(given)).shape
        image, slice_, y, x = parameters(image=batch, slice=ceil_div(channels, 4), y=shape[2], x=shape[3])
        values = ", ".join(f"{kind} {parameter}" for parameter in given.values())
        signature = f"{kind if returns else 'void'} {name}(int image, int slice, int y, int x, {values})"
        shader.store(signature, given, stores, 1, (image, slice_ * 4 + lane, y, x), lane, returns)

    result = convolution.results[0]
    define_store("store", {result: "sum"}, step.stores, step.gathers.inputs[0] if step.gathers else result)
    if step.gathers:
        # Means, variances and counts lie below each other in one texture, since each binding costs the driver time.
        rows = tiles_y * vertical.phases
        [partials] = progress.temporaries((batch, channels, 3 * rows, tiles_x * horizontal.phases), [np.float32])
        progress.partials[step.gathers] = split(partials, 2, [rows] * 3)
        define_store("store_moment", {partials: "moment"}, [partials], None)

    window = {
        f"{key.upper()}_{axis}": getattr(one, key)
        for axis, one in (("Y", vertical), ("X", horizontal))
        for key in ("taps", "stride", "dilation", "phases", "shift", "anchor")
    }
    transform: dict[str, int | str] = {}
    if blocking.winograd:
        stretch = max(blocking.stage, 4 // blocking.stage * blocking.stage) if half else problem.input_slices
        transform = {"TRADE_ROWS": blocking.trade_rows(problem), "STRETCH": stretch, "POINT_SCALE": str(point_scale)}
    name = f"conv {vertical.taps}×{horizontal.taps} {x.shape[1]} to {describe(step.shape)}"
    patch_height, patch_width = blocking.patch(problem)
    dispatch = shader.finish(
        "winograd.comp" if blocking.winograd else "conv.comp",
        f"{name}, Winograd" if blocking.winograd else name,
        batch * groups * blocks * tiles_y * tiles_x,
        2 * result.size * inputs * problem.taps // (1 + blocking.winograd),
        VALUE=kind,
        HALF=half,
        MOMENTS=problem.moments,
        THREADS=blocking.threads,
        SLICE_WEIGHTS=each,
        THREADS_X=blocking.threads_x,
        THREADS_Y=blocking.threads_y,
        THREADS_Z=blocking.threads_z,
        ROWS=blocking.rows,
        SLICES=blocking.slices,
        STAGE=blocking.stage,
        LANES=problem.lanes,
        PATCH_HEIGHT=patch_height,
        PATCH_WIDTH=patch_width,
        TILES_Y=own(tiles_y),
        TILES_X=own(tiles_x),
        BLOCKS=blocks,
        FILTER_GROUPS=groups,
        INPUT_SLICES=problem.input_slices,
        INPUT_HEIGHT=own(x.shape[2]),
        INPUT_WIDTH=own(x.shape[3]),
        OUTPUT_SLICES=problem.output_slices,
        OUTPUT_HEIGHT=own(height),
        OUTPUT_WIDTH=own(width),
        **window,
        **transform,
    )
    dispatch.problem = problem
    return [dispatch]


def _suits_winograd(weights: Constant, vertical: Window, horizontal: Window, narrow: bool) -> bool:
    """With few channels, the transforms would cost more than they save."""
    _, outputs, inputs, _, _ = weights.shape
    if horizontal != Window(3) or vertical.phases > 1 or min(inputs, 2 * outputs) < 16:
        return False
    return bool(np.abs(weights.distinct).max() < (_HALF_POINT_SCALE * 60_000 if narrow else np.inf))


def _pack(weights: Value, groups: int, problem: Problem, blocking: Blocking) -> Value:
    """(phase, output, input, y, x) as one line: group, block, input slice, z, x, y, lane, output.

    For Winograd, z comes just before the last four outputs, so that neighbouring threads read neighbours.
    """
    phases, _, inputs, taps_y, taps_x = weights.shape
    outputs, blocks = 4 * blocking.slices, blocking.grid(problem)[2]
    chunks = ceil_div(problem.outputs, outputs)
    weights = reshape(weights, (phases, groups, problem.outputs, inputs, taps_y, taps_x))
    weights = pad_axis(pad_axis(weights, 2, chunks * outputs), 3, problem.input_slices * problem.lanes)
    rest = (outputs, problem.input_slices, problem.lanes, taps_y, taps_x)
    units = transpose(reshape(weights, (phases, groups, chunks, math.prod(rest))), [1, 2, 0, 3])
    units = pad_axis(reshape(units, (groups, chunks * phases, math.prod(rest))), 1, blocks * blocking.threads_z)
    units = reshape(units, (groups * blocks, blocking.threads_z, blocking.slices, 4, *rest[1:]))
    ordered = transpose(units, [0, 4, 7, 6, 5, 2, 1, 3] if blocking.winograd else [0, 4, 1, 7, 6, 5, 2, 3])
    return reshape(ordered, (ordered.size,))
