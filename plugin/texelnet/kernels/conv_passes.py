"""A convolution as dispatches: conv.py's kernel alone, or with the passes that its method puts around it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..compiler.convolution import Convolution, Window
from ..compiler.graph import Constant, Fold, Value
from ..compiler.index import Coordinates
from ..compiler.movement import narrow, pad_axis, reshape, transpose
from ..compiler.schedule import Step
from ..compiler.tiling import ceil_div
from ..limits import allowance
from . import conv, pointwise, winograd
from .choice import blocking_for
from .conv_blocking import Blocking, Problem
from .conv_methods import Layer
from .emitter import lane_of
from .shader import Defines, Dispatch, Progress, Shader, describe, parameters
from .sizes import own

_ACROSS, _DOWN = 16, 2  # squares in a work group of the transforms
_POINTS = winograd.POINTS**2
_SUM_SCALE = 1 / 16  # a point's sum may be several times an output, and must not overflow 16 bits


def lower(step: Step, progress: Progress) -> list[Dispatch]:
    convolution = step.operation
    assert isinstance(convolution, Convolution)
    problem, weights = conv.problem_of(convolution, bool(step.gathers), progress), convolution.inputs[1]
    regroupable = convolution.groups == 1 and isinstance(weights, Constant) and weights.dtype.kind == "f"
    layer = Layer(problem, regroupable, progress.storage_for(convolution.results[0], 1).lane.itemsize)
    method = blocking_for(layer, replace(layer, problem=replace(problem, images=0, height=0, width=0)), progress)
    products = layer.products(method.parts, method.planar)
    if method.planar:
        dispatches = _planar(step, convolution, products, method.blocking, progress)
    elif method.parts > 1:
        dispatches = _split(step, convolution, products, method.blocking, progress)
    else:
        dispatches = [conv.lower(step, products, method.blocking, progress)]
    for dispatch in dispatches:
        dispatch.problem = layer
    return dispatches


def _split(
    step: Step, convolution: Convolution, products: Problem, blocking: Blocking, progress: Progress
) -> list[Dispatch]:
    """Each part of the inputs is a group, with sums of its own."""
    x, weights = convolution.inputs
    (batch, channels, *size), (phases, _, inputs, *taps) = step.shape, weights.shape
    parts = inputs // products.inputs
    weights = reshape(pad_axis(weights, 1, products.outputs), (phases, products.outputs, parts, products.inputs, *taps))
    weights = reshape(
        transpose(weights, [0, 2, 1, 3, 4, 5]), (phases, parts * products.outputs, products.inputs, *taps)
    )
    grouped = Convolution(x, weights, parts, convolution.windows, size)
    progress.precise.update(grouped.results)
    sums = narrow(reshape(grouped.results[0], (batch, parts, products.outputs, *size)), 2, range(channels))
    total = Fold("add", transpose(sums, [0, 2, 3, 4, 1]), 4)
    return [
        conv.lower(_alone(grouped), products, blocking, progress),
        pointwise.store(step, 1, f"sum of {parts} parts to", sums.size, progress, {convolution.results[0]: total}),
    ]


def _planar(
    step: Step, convolution: Convolution, products: Problem, blocking: Blocking, progress: Progress
) -> list[Dispatch]:
    """Each of the points is a group."""
    (x, weights), batch = convolution.inputs, step.shape[0]
    assert isinstance(weights, Constant)
    squares = products.height, products.width
    points = Value((batch, _POINTS * products.inputs, *squares), np.float32)
    point_scale = winograd.HALF_POINT_SCALE**2
    matrices = winograd.along_both(weights.array[0], products.outputs, products.inputs, _SUM_SCALE / point_scale)
    filters = Constant(matrices.reshape(1, -1, products.inputs, 1, 1))
    grouped = Convolution(points, filters, _POINTS, [Window(1)] * 2, squares)
    progress.precise.add(filters)
    if x in progress.precise or convolution.results[0] in progress.precise:
        progress.precise.update([points, *grouped.results])

    tiles_y, tiles_x = ceil_div(squares[0], _DOWN), ceil_div(squares[1], _ACROSS)
    tiles = batch * tiles_y * tiles_x
    grid: Defines = {"SQUARES_Y": own(squares[0]), "SQUARES_X": own(squares[1]), "ACROSS": _ACROSS, "DOWN": _DOWN}

    before = Shader(progress)
    signature = "void store(int image, int point, int slice, int y, int x, vec4 value)"
    inputs = conv.define_load(before, convolution)
    before.store(signature, {points: "value"}, [points], 1, _point_of(points), lane_of(4))
    first = before.finish(
        "to_points.comp",
        f"to points {describe(x.shape)}",
        tiles * products.input_slices,
        8 * points.size,
        SCALE=str(point_scale),
        SLICES=products.input_slices,
        TILES_Y=own(tiles_y),
        TILES_X=own(tiles_x),
        **grid,
        **inputs,
    )
    with allowance(matrices.nbytes):  # they are claimed, and their packing must not count against the model four times
        middle = conv.lower(_alone(grouped), products, blocking, progress)

    after, sums = Shader(progress), grouped.results[0]
    after.load("vec4 load(int image, int point, int slice, int y, int x)", sums, _point_of(sums), lane_of(4))
    outputs = conv.define_stores(after, step, convolution, tiles_y, tiles_x)
    last = after.finish(
        "from_points.comp",
        f"from points {describe(step.shape)}",
        tiles * products.output_slices,
        8 * sums.size,
        SCALE=str(1 / _SUM_SCALE),
        HALF=False,
        ROWS=4,
        SLICES=1,
        **grid,
        **outputs,
    )
    return [first, middle, last]


def _point_of(points: Value) -> Coordinates:
    batch, channels, height, width = points.shape
    slices = channels // (4 * _POINTS)
    image, point, slice_, y, x = parameters(image=batch, point=_POINTS, slice=slices, y=height, x=width)
    return image, (point * slices + slice_) * 4 + lane_of(4), y, x


def _alone(convolution: Convolution) -> Step:
    """A step that stores nothing but the sums."""
    return Step(0, convolution.shape, convolution, stores=list(convolution.results))
