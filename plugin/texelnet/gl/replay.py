"""A plan with its GL objects made: a flat list of dispatches to queue each frame."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple

import moderngl

from ..compiler.graph import Constant, Input, Value
from ..compiler.memory import Slot
from ..compiler.target import GROUPS_PER_AXIS
from ..compiler.tiling import Storage
from ..pacing import Piece
from ..plan import Output, Plan
from ..turns import Steps
from . import api
from .device import Device, Texture
from .programs import Program, debug_group
from .timers import Stopwatch

Bindings = Mapping[Hashable, Any]
"""Textures by the key of an `Input` or the number of an `Output`, and four floats by the key of a `Uniform`."""

_BETWEEN = moderngl.TEXTURE_FETCH_BARRIER_BIT | moderngl.SHADER_IMAGE_ACCESS_BARRIER_BIT
AFTER_WRITING = _BETWEEN | moderngl.TEXTURE_UPDATE_BARRIER_BIT | moderngl.FRAMEBUFFER_BARRIER_BIT
_FLOPS_TO_FLUSH = 10**9


class _Command(NamedTuple):
    barrier: bool
    program: int
    groups: int
    sizes: tuple[int, int, bytes]
    """The arguments that set the uniform array."""
    buffer: moderngl.Buffer | None
    reads: list[tuple[int, Hashable]]
    writes: list[tuple[int, Hashable]]
    uniforms: list[tuple[int, Hashable]]
    flush: bool


class Replay:
    """`load` it once, and `allocate` it before it runs. Their steps must be taken inside the device."""

    def __init__(self, device: Device, plan: Plan, owner: Hashable = None) -> None:
        """Replays of one owner never run at once, so they share scratch textures of equal size."""
        self.device, self.plan, self.bounder = device, plan, owner
        self.scratch: dict[Hashable, Texture] = {}
        self._kept: list[Any] = []
        self._fixed: dict[Hashable, Any] = {
            one.key: tuple(one.preset) for each in plan.dispatches for one in each.uniforms if one.preset
        }
        self.bound: dict[Hashable, Any] = {}  # all but inputs and outputs
        self._commands: list[_Command] = []
        self._samplers = range(max((len(dispatch.reads) for dispatch in plan.dispatches), default=0))
        self._images = max((len(dispatch.writes) for dispatch in plan.dispatches), default=0)

    def load(self) -> Steps[None]:
        device, plan, programs = self.device, self.plan, []
        for dispatch in plan.dispatches:
            programs.append(Program.shared(device, dispatch.source, dispatch.name.split()[0]))
            yield None
        queued, flushed = 0, _FLOPS_TO_FLUSH // 3
        for barrier, dispatch, program in zip(plan.barriers, plan.dispatches, programs, strict=True):
            while program.is_compiling:
                yield True
            weights = device.weights(dispatch.constants, dispatch.digest) if dispatch.constants else None
            self._kept += [program, weights]
            # Drivers hold commands back. Flush early, so that the GPU works while we queue, and then ever less.
            queued += dispatch.flops
            flush = queued >= 3 * flushed
            flushed = queued if flush else flushed
            self._commands.append(
                _Command(
                    barrier,
                    program.name,
                    dispatch.groups,
                    (program.location(b"sizes"), len(dispatch.sizes), api.integers(dispatch.sizes)),
                    weights.object if weights else None,
                    list(enumerate(itertools.starmap(self._key, dispatch.reads.items()))),
                    list(enumerate(itertools.starmap(self._key, dispatch.writes.items()))),
                    [(program.location(b"parameter%d" % n), one.key) for n, one in enumerate(dispatch.uniforms)],
                    flush,
                )
            )
            yield None

    @property
    def is_allocated(self) -> bool:
        return bool(self.bound)

    def allocate(self) -> Steps[None]:
        scratch: dict[Hashable, Texture] = {}
        kinds = sorted(self.plan.slots, key=lambda slot: (slot.width, slot.height, slot.lane.str))
        for kind, slots in itertools.groupby(kinds, lambda slot: ((slot.width, slot.height), slot.lane)):
            for number, slot in enumerate(slots):
                scratch[slot] = self.texture(number, *kind)
                yield None
        self.scratch = scratch
        self.bound = {None: None, **self._fixed, **{slot: made.object for slot, made in scratch.items()}}

    def texture(self, role: Hashable, size: tuple[int, int], lane: Any) -> Texture:
        return self.device.shared((self.bounder, role, size, lane), lambda: self.device.texture(size, lane))

    def release(self) -> None:
        """Let go of the scratch textures, and keep programs and weights."""
        self.scratch, self.bound = {}, {}

    def run(self, bindings: Bindings) -> None:
        if self.device.is_watched:
            self.run_pieces(bindings, self.whole())
        else:
            self._queue(self._commands, self._enter(bindings))
            self.device.ctx.memory_barrier(AFTER_WRITING)

    def whole(self) -> list[Piece]:
        return [Piece(number, 0, command.groups) for number, command in enumerate(self._commands)]

    def run_pieces(self, bindings: Bindings, pieces: Iterable[Piece], watch: Stopwatch | None = None) -> None:
        bound, watched = self._enter(bindings), self.device.is_watched
        for number, first, end in pieces:
            command, label = self._commands[number], f"texelnet {self.plan.dispatches[number].name}"
            sizes = _starting_at(first, command.sizes)
            with debug_group(self.device, label.encode()) if watched else nullcontext():
                self._queue([command._replace(groups=end - first, sizes=sizes, flush=False)], bound, first)
            if watch:
                watch.lap()
        self.device.ctx.memory_barrier(AFTER_WRITING)

    def warm_up(self, number: int, bindings: Bindings) -> None:
        """Some drivers compile only at the first dispatch. The group past the last one writes nothing."""
        end = self._commands[number].groups
        self.run_pieces(bindings, [Piece(number, end, end + 1)])

    def time(self, bindings: Bindings) -> list[float]:
        """Run, wait, and give each dispatch's GPU time in seconds."""
        self.run_pieces(bindings, self.whole(), watch := Stopwatch(self.device))
        return watch.seconds()

    def _enter(self, bindings: Bindings) -> Bindings:
        guard = self.device.guard
        guard.program()
        guard.storage_buffer()
        guard.texture_units(self._samplers, self.device.sampler)
        guard.image_units(self._images)
        return {**self.bound, **bindings}

    def _queue(self, commands: Iterable[_Command], bound: Bindings, first: int = 0) -> None:
        gl, wait = self.device.gl, self.device.ctx.memory_barrier
        use, set_sizes, dispatch = gl.UseProgram, gl.Uniform1iv, gl.DispatchCompute
        for barrier, program, groups, sizes, buffer, reads, writes, uniforms, flush in commands:
            if barrier:
                wait(_BETWEEN)
            use(program)
            for unit, key in reads:
                bound[key].use(unit)
            for unit, key in writes:
                bound[key].bind_to_image(unit, False, True)
            for location, key in uniforms:
                gl.Uniform4f(location, *bound[key])
            if buffer:
                buffer.bind_to_storage_buffer(0)
            while groups > GROUPS_PER_AXIS:
                groups -= GROUPS_PER_AXIS
                set_sizes(*_starting_at(first + groups, sizes))
                dispatch(GROUPS_PER_AXIS, 1, 1)
            set_sizes(*sizes)
            dispatch(groups, 1, 1)
            if flush:
                gl.Flush()

    def _key(self, value: Value, storage: Storage) -> Hashable:
        if isinstance(value, Input):
            return value.key
        if isinstance(value, Constant):
            self._kept.append(self.device.constant_texture(storage.tiling.pack(value.distinct, storage.lane)))
            self._fixed[value, storage] = self._kept[-1].object
            return value, storage
        place: Slot | Output = self.plan.places[value]
        return place.number if isinstance(place, Output) else place


def _starting_at(group: int, sizes: tuple[int, int, bytes]) -> tuple[int, int, bytes]:
    location, count, numbers = sizes
    return location, count, api.integers([group]) + numbers[4:]
