"""A pass that only computes and stores pointwise values: glsl/pointwise.comp."""

from __future__ import annotations

from ..compiler.graph import Fold
from ..compiler.index import variable
from ..compiler.placement import packed_axis
from ..compiler.schedule import Step
from ..compiler.tiling import ceil_div
from .emitter import lane_of
from .shader import Dispatch, Progress, Shader, describe
from .sizes import own

_THREADS = 128


def lower(step: Step, progress: Progress) -> list[Dispatch]:
    last = step.stores[-1]
    tiling = progress.storage_for(last, packed_axis(step.members[0], progress.storages)).tiling
    lane = lane_of(tiling.channels)
    shader = Shader(progress)
    coordinates = tiling.elements(variable("texel", tiling.texels), lane)
    shader.store("void store(int texel)", {}, step.stores, tiling.axis, coordinates, lane)
    first, groups = step.members[0], ceil_div(tiling.texels, _THREADS)
    window = f"window {describe(first.source.shape[first.rank :])} to" if isinstance(first, Fold) else None
    name, flops = f"{window or 'pointwise'} {describe(step.shape)}", 2 * first.operands[0].size if window else 0
    return [shader.finish("pointwise.comp", name, groups, flops, THREADS=_THREADS, TEXELS=own(tiling.texels))]
