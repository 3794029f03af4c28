"""The kernels that take one thread for each pixel: glsl/resample.comp and glsl/grade.comp."""

from __future__ import annotations

from ..compiler.pictures import Grade
from ..compiler.schedule import Step
from ..compiler.tiling import ceil_div
from .emitter import lane_of
from .shader import Dispatch, Progress, Shader, describe, parameters

_THREADS = 128


def lower(step: Step, progress: Progress) -> list[Dispatch]:
    assert step.operation
    picture, lane = step.operation.inputs[0], lane_of(4)
    height, width, _ = step.shape
    shader = Shader(progress)
    shader.load("vec4 load(int y, int x)", picture, (*parameters(y=picture.shape[0], x=picture.shape[1]), lane), lane)
    if isinstance(step.operation, Grade):
        table = step.operation.inputs[1]
        blues, greens, reds, _ = table.shape
        entry = (*parameters(blue=blues, green=greens, red=reds), lane_of(3))
        shader.load("vec4 load_table(int red, int green, int blue)", table, entry, lane_of(3))
        name, sizes = "grade", {"REDS": reds, "GREENS": greens, "BLUES": blues}
    else:
        name, sizes = "resample", {"SOURCE_HEIGHT": picture.shape[0], "SOURCE_WIDTH": picture.shape[1]}
    given, pixel = {step.operation.results[0]: "color"}, (*parameters(y=height, x=width), lane)
    shader.store("void store(int y, int x, vec4 color)", given, step.stores, 2, pixel, lane)
    sizes |= {"THREADS": _THREADS, "HEIGHT": height, "WIDTH": width}
    groups = ceil_div(height * width, _THREADS)
    return [shader.finish(f"{name}.comp", f"{name} {describe(step.shape)}", groups, 0, **sizes)]
