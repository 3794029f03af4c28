"""One model on one device: its plans by the form of its inputs, and their runs."""

from __future__ import annotations

import logging
import random
import secrets
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from . import report
from .compiler.graph import Constant, Value
from .compiler.target import Target
from .compiler.tiling import Array, overflow
from .errors import InputError
from .expression import Expression, Recipe, literal, split
from .frontend.lowering import MOST_DECIDING, Lowered, NeedsValues
from .frontend.network import Network
from .frontend.operators.randomness import ENTROPY
from .gl.device import Device, Texture
from .gl.replay import Replay
from .model import Model
from .plan import Output, compile_plan
from .recent import Recent
from .symbols import Symbol, network_of, structure
from .tail import HEAVY, Tail, values_in
from .transfer import Held, storage_for

_log = logging.getLogger("texelnet")
_MOST_PLANS = 8


class Feed(NamedTuple):
    expression: Expression
    array: Callable[[], Array]
    """Asked for only if the input's values decide a shape."""


class Later(NamedTuple):
    """An output that the tail makes."""

    tail: Tail
    name: str

    def numpy(self) -> Array:
        return self.tail.arrays[self.name]


@dataclass
class Compiled:
    replay: Replay
    lowered: Lowered
    on_host: list[str]
    """The outputs that come from the tail."""
    textures: dict[int, Texture]

    def summary(self) -> str:
        plan, lines = self.replay.plan, []
        for name, item in self.lowered.values.items():
            if isinstance(item, Value) and item in plan.outputs:
                lines.append(f"gives {name!r}: {item.dtype} {item.shape}")
        if self.on_host:
            lines.append(f"On the host, when {' or '.join(map(repr, self.on_host))} is asked for:")
            lines.append("  cut what the GPU gave to the sizes that it counted")
            back = ", back on the GPU"
            lines += [f"  {node}{back if node.kind in HEAVY else ''}" for node in self.lowered.tail]
        return "\n".join([report.summary(plan), *lines])


class Engine:
    def __init__(self, gpu: Device, model: Model, target: Target, seed: int | None = None) -> None:
        self.gpu, self.model, self.target = gpu, model, target
        self.plans: Recent[Compiled] = Recent(_MOST_PLANS)
        self.latest: Compiled | None = None
        self.reseed(seed)
        self._deciding: set[str] = set()  # the inputs whose values decide shapes
        self._uploads: dict[str, Held] = {}
        self._helpers: Recent[Engine] = Recent(256)  # for the heavy nodes of a tail
        self._pool = object()

    def reseed(self, seed: int | None) -> None:
        self._seed = secrets.randbits(32) if seed is None else random.Random(seed).getrandbits(32)
        self._runs = 0

    def upload(self, name: str, array: Array) -> Feed:
        """An array as an input, in a texture that the next array for that input will overwrite."""
        if problem := overflow(array):
            raise InputError(problem)
        storage = storage_for(array.shape, array.dtype, self.target.max_texture_size)
        if (held := self._uploads.get(name)) is None or (held.storage, held.dtype) != (storage, array.dtype):
            held = self._uploads[name] = Held.blank(self.gpu, storage, array.dtype)
        held.upload(array)
        return Feed(held.expression(), array.copy().view if array.size <= MOST_DECIDING else held.numpy)

    def compile(self, feeds: Mapping[str, Feed]) -> tuple[Compiled, dict[Hashable, Any]]:
        """The plan for these inputs, from the cache if it is there, and what to bind to it."""
        if missing := [name for name in self.model.inputs if name not in feeds]:
            raise InputError(f"expected a value for each input, got none for {', '.join(map(repr, missing))}")
        deciding = self._deciding
        expressions = [literal(feeds[n].array()) if n in deciding else feeds[n].expression for n in self.model.inputs]
        recipe, bindings = split(expressions)
        try:
            compiled = self.plans.obtain(recipe, lambda: self._build(recipe))
        except NeedsValues as needed:
            deciding |= needed.names
            return self.compile(feeds)
        bindings[ENTROPY] = (*divmod(self._runs % 2**32, 65536), *divmod(self._seed, 65536))
        return compiled, bindings | _objects(compiled.textures)

    def run(self, compiled: Compiled, bindings: dict[Hashable, Any], borrowed: bool = True) -> dict[str, Held | Later]:
        """Queue a run. Borrowed results are in textures that the next run overwrites."""
        textures = compiled.textures if borrowed else self._new_textures(compiled)
        compiled.replay.run(bindings | _objects(textures))
        self.latest, self._runs = compiled, self._runs + 1
        held = {
            value: Held(self.gpu, textures[output.number], output.storage, output.dtype, output.channel_axis)
            for value, output in compiled.replay.plan.outputs.items()
        }
        tail = Tail(compiled.lowered, compiled.on_host, held, self._run_alone)
        values: Mapping[str, Any] = compiled.lowered.values
        return {
            name: Later(tail, name) if name in compiled.on_host else held[values[name]] for name in self.model.outputs
        }

    def warm_up(self, compiled: Compiled, bindings: dict[Hashable, Any]) -> None:
        """Some drivers compile only at the first dispatch. This leaves the last run's results as they are."""
        textures = self._new_textures(compiled)
        compiled.replay.run(bindings | _objects(textures))
        self.latest = self.latest if self._runs else compiled

    def close(self) -> None:
        self.latest = None
        for held in self.plans, self._uploads, self._helpers:
            held.clear()

    def _build(self, recipe: Recipe) -> Compiled:
        lowered = self.model.lower(dict(zip(self.model.inputs, recipe.build(), strict=True)))
        wanted, on_host = [], []
        for name in self.model.outputs:
            item = lowered.values.get(name)
            if isinstance(item, Value) and not (isinstance(item, Constant) and overflow(item.array)):
                wanted.append(item)
            else:
                on_host.append(name)
        wanted += [one for item in lowered.values.values() for one in values_in(item) if not isinstance(one, Constant)]
        plan = compile_plan(wanted, self.target)
        textures = {
            output.number: self.gpu.shared(
                (self._pool, output.number, output.storage.tiling.size, output.storage.lane),
                lambda output=output: self._texture(output),  # type: ignore[misc]
            )
            for output in plan.outputs.values()
        }
        compiled = Compiled(Replay(self.gpu, plan, self._pool), lowered, on_host, textures)
        if _log.isEnabledFor(logging.DEBUG):
            _log.debug("compiled a plan\n%s", compiled.summary())
        return compiled

    def _new_textures(self, compiled: Compiled) -> dict[int, Texture]:
        return {output.number: self._texture(output) for output in compiled.replay.plan.outputs.values()}

    def _texture(self, output: Output) -> Texture:
        return self.gpu.texture(output.storage.tiling.size, output.storage.lane)

    def _run_alone(self, key: Hashable, network: Network, arrays: Mapping[str, Array]) -> list[Array]:
        with self.gpu:
            engine = self._helpers.obtain(key, lambda: Engine(self.gpu, Model(network), self.target, self._seed))
            feeds = {name: engine.upload(name, array) for name, array in arrays.items()}
            return [result.numpy() for result in engine.run(*engine.compile(feeds)).values()]


def compute(gpu: Device, wanted: Sequence[Symbol]) -> dict[Symbol, Held | Later]:
    """Run the calls behind symbols as one model."""
    outputs = {f"y{number}": symbol for number, symbol in enumerate(wanted)}
    key, inputs = structure(wanted)
    with gpu:
        engine = gpu.plans.obtain(key, lambda: Engine(gpu, Model(network_of(inputs, outputs)), gpu.target()))
        engine.reseed(None)
        feeds = {
            name: engine.upload(name, one.leaf) if isinstance(one.leaf, np.ndarray) else one.leaf._feed()
            for name, one in inputs.items()
        }
        return dict(zip(wanted, engine.run(*engine.compile(feeds), borrowed=False).values(), strict=True))


def _objects(textures: Mapping[int, Texture]) -> dict[Hashable, Any]:
    return {number: texture.object for number, texture in textures.items()}
