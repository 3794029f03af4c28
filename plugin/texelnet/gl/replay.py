"""A plan with its GL objects made: a flat list of dispatches to queue each frame."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Mapping
from ctypes import c_uint
from typing import Any, NamedTuple

import moderngl

from ..compiler.graph import Constant, Input, Value
from ..compiler.memory import Slot
from ..compiler.tiling import Storage
from ..plan import Output, Plan
from . import api
from .device import Device, Owned

Bindings = Mapping[Hashable, Any]
"""Textures by the key of an `Input` or the number of an `Output`, and four floats by the key of a `Uniform`."""

_BETWEEN = moderngl.TEXTURE_FETCH_BARRIER_BIT | moderngl.SHADER_IMAGE_ACCESS_BARRIER_BIT
_AFTER = _BETWEEN | moderngl.TEXTURE_UPDATE_BARRIER_BIT | moderngl.FRAMEBUFFER_BARRIER_BIT
_FLOPS_TO_FLUSH = 10**9


class _Command(NamedTuple):
    barrier: bool
    program: moderngl.ComputeShader
    grid: tuple[int, int]
    buffer: moderngl.Buffer | None
    reads: list[tuple[int, Hashable]]
    writes: list[tuple[int, Hashable]]
    uniforms: list[tuple[Any, Hashable]]
    flush: bool


class Replay:
    def __init__(self, device: Device, plan: Plan, owner: Hashable = None) -> None:
        """Replays of one owner never run at once, so they share scratch textures of equal size."""
        self.device, self.plan = device, plan
        self._owned: list[Owned[Any]] = []
        self._textures: dict[Hashable, moderngl.Texture] = {}
        kinds = sorted(plan.slots, key=lambda slot: (slot.width, slot.height, slot.lane.str))
        for kind, slots in itertools.groupby(kinds, lambda slot: ((slot.width, slot.height), slot.lane)):
            for number, slot in enumerate(slots):
                made = device.shared((owner, kind, number), lambda kind=kind: device.texture(*kind))  # type: ignore[misc]
                self._textures[slot] = self._keep(made)
        self._commands = []
        queued, flushed = 0, _FLOPS_TO_FLUSH // 3
        for barrier, dispatch in zip(plan.barriers, plan.dispatches, strict=True):
            program = self._keep(device.program(dispatch.source))
            uniforms = [(program.get(f"parameter{n}", None), one.key) for n, one in enumerate(dispatch.uniforms)]
            # Drivers hold commands back. Flush early, so that the GPU works while we queue, and then ever less.
            queued += dispatch.flops
            flush = queued >= 3 * flushed
            flushed = queued if flush else flushed
            self._commands.append(
                _Command(
                    barrier,
                    program,
                    dispatch.grid,
                    self._keep(device.buffer(dispatch.constants)) if dispatch.constants else None,
                    list(enumerate(itertools.starmap(self._key, dispatch.reads.items()))),
                    list(enumerate(itertools.starmap(self._key, dispatch.writes.items()))),
                    [(uniform, key) for uniform, key in uniforms if uniform],
                    flush,
                )
            )
        self._presets = {one.key: tuple(one.preset) for each in plan.dispatches for one in each.uniforms if one.preset}
        self._samplers = max((len(command.reads) for command in self._commands), default=0)
        self._images = max((len(command.writes) for command in self._commands), default=0)

    def run(self, bindings: Bindings, after_each: Callable[[], None] | None = None) -> None:
        device, guard = self.device, self.device.guard
        guard.program()
        guard.storage_buffer()
        for unit in range(self._samplers):
            guard.texture_unit(unit, device.sampler)
        for unit in range(self._images):
            guard.image_unit(unit)
        bound, wait = {**self._textures, **self._presets, **bindings}, device.ctx.memory_barrier
        for barrier, program, grid, buffer, reads, writes, uniforms, flush in self._commands:
            if barrier:
                wait(_BETWEEN)
            for unit, key in reads:
                bound[key].use(unit)
            for unit, key in writes:
                bound[key].bind_to_image(unit, False, True)
            for uniform, key in uniforms:
                uniform.value = bound[key]
            if buffer:
                buffer.bind_to_storage_buffer(0)
            program.run(*grid)
            if flush:
                device.gl.Flush()
            if after_each:
                after_each()
        wait(_AFTER)

    def time(self, bindings: Bindings) -> list[float]:
        """Run, wait, and give each dispatch's GPU time in seconds."""
        gl = self.device.gl
        if self.device.ctx.version_code >= 440:
            self.device.guard.buffer(api.QUERY_BUFFER)
        queries = (c_uint * (len(self._commands) + 1))()
        gl.GenQueries(len(queries), queries)
        unused = iter(queries)

        def stamp() -> None:
            self.device.ctx.memory_barrier(_BETWEEN)
            gl.QueryCounter(next(unused), api.TIMESTAMP)

        stamp()
        self.run(bindings, stamp)
        stamps = [gl.ask_wide(gl.GetQueryObjecti64v, query, api.QUERY_RESULT) for query in queries]
        gl.DeleteQueries(len(queries), queries)
        return [(end - start) * 1e-9 for start, end in itertools.pairwise(stamps)]

    def _keep(self, owned: Owned[Any]) -> Any:
        self._owned.append(owned)
        return owned.object

    def _key(self, value: Value, storage: Storage) -> Hashable:
        if isinstance(value, Input):
            return value.key
        if isinstance(value, Constant):
            texels = storage.tiling.pack(value.distinct, storage.lane)
            self._textures[value, storage] = self._keep(self.device.constant_texture(texels))
            return value, storage
        place: Slot | Output = self.plan.places[value]
        return place.number if isinstance(place, Output) else place
