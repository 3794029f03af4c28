"""Runs a model in a GL context."""

from __future__ import annotations

import logging
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from . import report
from .compiler.tiling import Array, Storage, Tiling
from .conversions import check_choice, sizes_by_letter
from .errors import DeviceError, InputError
from .expression import Expression, Recipe, literal, split
from .frontend.lowering import NeedsValues
from .gl.context import Context, attach
from .gl.device import Texture
from .gl.replay import Replay
from .model import Model
from .plan import Output, compile_plan
from .recent import Recent
from .tensor import Meaning, Tensor, as_array
from .transfer import storage_for
from .views import Layer, PictureView, input_layout, texture_picture

_log = logging.getLogger("texelnet")
_MOST_PLANS = 8

Feed = Tensor | ArrayLike
Feeds = Feed | Mapping[str, Feed]


@dataclass
class _Compiled:
    replay: Replay
    outputs: dict[int, Texture]


class Worker:
    """Compiles a model for each set of input shapes that it meets, and replays it on the GPU."""

    def __init__(
        self,
        model: Model,
        ctx: Context | None = None,
        *,
        precision: str = "fp32",
        device: str = "gpu",
        max_texture_size: int | None = None,
    ) -> None:
        if not isinstance(model, Model):
            raise InputError(f"expected a model from texelnet.load, got {type(model).__name__}")
        check_choice("device", device, ["gpu"])
        self.model, self.precision = model, precision
        self._gpu = attach(ctx)
        self._target = self._gpu.target(precision, max_texture_size)
        self._plans: Recent[_Compiled] = Recent(_MOST_PLANS)
        self._inputs: dict[str, Tensor] = {}
        self._uploads: dict[str, Tensor] = {}
        self._deciding: set[str] = set()  # the inputs whose values decide shapes
        self._arrays: dict[str, Array] = {}
        self._outputs: dict[str, Tensor] = {}
        self._latest: _Compiled | None = None
        self._pool = object()
        self._closed = False

    @property
    def ctx(self) -> Context:
        return self._gpu.ctx

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(self, inputs: Feeds | None = None) -> dict[str, Array]:
        """Run and wait: arrays out."""
        with self._open():
            self.execute(inputs)
            return {name: tensor.numpy() for name, tensor in self._outputs.items()}

    def set_input(self, name: str, value: Feed) -> None:
        """Keep a tensor to read, or upload an array, for all later runs."""
        self._set({name: value})

    def execute(self, inputs: Feeds | None = None) -> None:
        """Queue a run and return at once."""
        with self._open():
            if inputs is not None:
                self._set(self._named(inputs))
            compiled, bindings = self._compile(self._inputs, self._arrays)
            self._expire_outputs()
            self._latest = compiled
            compiled.replay.run(bindings)
            for name, output in compiled.replay.plan.outputs.items():
                meaning = Meaning(_layout(output), self.model.output_range)
                texture = compiled.outputs[output.number]
                self._outputs[name] = Tensor._blank(self._gpu, output.storage, output.dtype, meaning, name, texture)

    def peek_output(self, name: str | None = None) -> Tensor:
        """An output, borrowed until the next run."""
        self._open()
        names = ", ".join(map(repr, self.model.outputs))
        if name is None and len(self.model.outputs) == 1:
            [name] = self.model.outputs
        if name not in self.model.outputs:
            raise InputError(f"expected the name of one of the outputs {names}, got {name!r}")
        if not self._outputs:
            raise InputError("expected a run before asking for its output")
        return self._outputs[name]

    def copy_output(self, name: str | None = None) -> Tensor:
        """An output that is the caller's to keep, copied on the GPU."""
        return self.peek_output(name).copy()

    def prepare(self, shapes: Sequence[int] | Tensor | Mapping[str, Sequence[int] | Tensor] | None = None) -> None:
        """Compile and warm up for these shapes, so that the first real run does not stall.

        An input left out has its present value, else its declared shape. A picture's shape prepares both
        for tensors and for an RGBA texture of that size; for any other source, pass its `from_texture`.
        """
        with self._open():
            wanted: dict[str, Any] = {name: spec.shape for name, spec in self.model.inputs.items()} | self._inputs
            given = {} if shapes is None else self._named(shapes)
            samples = {name: self._samples(name, shape) for name, shape in (wanted | given).items()}
            arrays = {name: array for name, array in self._arrays.items() if name not in given}
            for pick in (0, -1):
                compiled, bindings = self._compile({name: forms[pick] for name, forms in samples.items()}, arrays)
                if not self._outputs or not self._shares_outputs(compiled):
                    compiled.replay.run(bindings)  # some drivers compile only at the first dispatch
                else:
                    compiled.replay.run(bindings | self._throwaway_outputs(compiled))
                self._latest = self._latest if self._outputs else compiled
            self.wait()

    def wait(self) -> None:
        """Block until all queued runs are done."""
        with self._open() as gpu:
            gpu.ctx.finish()

    def summary(self) -> str:
        """The plan of the latest run, or else for the model's declared shapes."""
        self._open()
        if not self._latest and not self._has_shapes():
            return f"{self.model}\nNo plan yet: run or prepare the worker first."
        if not self._latest:
            self.prepare()
        assert self._latest
        return f"{self.model} in {self.precision} on {self._gpu.name}\n{report.summary(self._latest.replay.plan)}"

    def profile(self, runs: int = 5) -> report.Profile:
        """Run on the inputs that are set, and give the median GPU time of each dispatch."""
        with self._open():
            self.execute()
            compiled, bindings = self._compile(self._inputs, self._arrays)
            seconds = np.median([compiled.replay.time(bindings) for _ in range(runs)], axis=0)
            return report.profile(compiled.replay.plan, seconds)

    @property
    def memory(self) -> report.Memory:
        plans = [compiled.replay.plan for compiled in self._plans.values()]
        return report.memory(self._latest.replay.plan if self._latest else None, plans)

    def close(self) -> None:
        """Free everything. Borrowed outputs end here; copies live on."""
        self._closed, self._latest = True, None
        self._expire_outputs()
        for held in self._plans, self._inputs, self._uploads, self._arrays:
            held.clear()
        self._gpu.collect()

    def _open(self) -> Any:
        if self._closed:
            raise DeviceError("expected an open worker, got one that is closed")
        return self._gpu

    def _named(self, inputs: Any) -> dict[str, Any]:
        if isinstance(inputs, Mapping):
            return dict(inputs)
        if len(self.model.inputs) != 1:
            names = ", ".join(map(repr, self.model.inputs))
            raise InputError(f"expected a dict with the inputs {names}, got a lone {type(inputs).__name__}")
        return dict.fromkeys(self.model.inputs, inputs)

    def _set(self, feeds: Mapping[str, Feed]) -> None:
        """All are checked before any is kept, so a bad call changes nothing."""
        with self._open() as gpu:
            values = {name: one if isinstance(one, Tensor) else as_array(one) for name, one in feeds.items()}
            for name, value in values.items():
                kind = self._read(name, value).type if isinstance(value, Tensor) else (value.shape, value.dtype)
                self.model.check_input(name, *kind)
            for name, value in values.items():
                self._arrays.pop(name, None)
                if not isinstance(value, Tensor):
                    storage = storage_for(value.shape, value.dtype, self._target.max_texture_size)
                    if name not in self._uploads or self._uploads[name]._storage != storage:
                        self._uploads[name] = Tensor._blank(gpu, storage, value.dtype)
                    self._uploads[name].upload(value)
                    if value.size <= 64:  # few enough to be sizes, so spare `_compile` a readback
                        self._arrays[name] = value.copy()
                    value = self._uploads[name]
                elif any(value is output for output in self._outputs.values()):
                    value = value.copy()  # the run would overwrite it while reading it
                self._inputs[name] = value

    def _read(self, name: str, tensor: Tensor) -> Expression:
        if tensor._gpu is not self._gpu:
            raise DeviceError(f"expected the input {name!r} in the worker's own OpenGL context, got one from another")
        return tensor._expression(self.model.input_spec(name), self.model.input_range)

    def _compile(
        self, inputs: Mapping[str, Tensor], arrays: Mapping[str, Array]
    ) -> tuple[_Compiled, dict[Hashable, Any]]:
        """The plan for these inputs, from the cache if it is there, and what to bind to it."""
        if missing := [name for name in self.model.inputs if name not in inputs]:
            raise InputError(f"expected a value for each input, got none for {', '.join(map(repr, missing))}")
        expressions = [
            literal(arrays[name] if name in arrays else inputs[name].numpy())
            if name in self._deciding
            else self._read(name, inputs[name])
            for name in self.model.inputs
        ]
        recipe, bindings = split(expressions)
        try:
            compiled = self._plans.obtain(recipe, lambda: self._build(recipe))
        except NeedsValues as needed:
            self._deciding |= needed.names
            return self._compile(inputs, arrays)
        return compiled, bindings | {number: texture.object for number, texture in compiled.outputs.items()}

    def _build(self, recipe: Recipe) -> _Compiled:
        gpu = self._gpu
        plan = compile_plan(self.model.build(dict(zip(self.model.inputs, recipe.build(), strict=True))), self._target)
        if _log.isEnabledFor(logging.DEBUG):
            _log.debug("compiled a plan\n%s", report.summary(plan))
        outputs = {}
        for output in plan.outputs.values():
            kind = output.storage.tiling.size, output.storage.lane
            key = (self._pool, "output", output.number, kind)
            outputs[output.number] = gpu.shared(key, lambda kind=kind: gpu.texture(*kind))  # type: ignore[misc]
        return _Compiled(Replay(gpu, plan, self._pool), outputs)

    def _expire_outputs(self) -> None:
        for tensor in self._outputs.values():
            tensor._texture, tensor._ending = (
                None,
                "expired: a peeked output lasts until the worker's next run",
            )
        self._outputs = {}

    def _has_shapes(self) -> bool:
        free = [name for name, spec in self.model.inputs.items() if not _is_fixed(spec.shape)]
        return self._inputs.keys() >= set(free)

    def _shares_outputs(self, compiled: _Compiled) -> bool:
        return any(tensor._texture in compiled.outputs.values() for tensor in self._outputs.values())

    def _throwaway_outputs(self, compiled: _Compiled) -> dict[Hashable, Any]:
        """Textures to warm up into, so that the last run's outputs stay as they are."""
        outputs = compiled.replay.plan.outputs.values()
        return {out.number: self._gpu.texture(out.storage.tiling.size, out.storage.lane).object for out in outputs}

    def _samples(self, name: str, shape: Any) -> list[Tensor]:
        """Stand-ins for an input of this shape, one for each form in which it may come."""
        spec = self.model.input_spec(name)
        if isinstance(shape, Tensor):
            self.model.check_input(name, *self._read(name, shape).type)
            return [shape]
        if not _is_fixed(shape):
            raise InputError(f"expected whole sizes for the input {name!r}, which is {spec}, got {shape!r}")
        shape = tuple(map(int, shape))
        self.model.check_input(name, shape, spec.dtype)
        samples = [Tensor.zeros(shape, spec.dtype, self.ctx, max_texture_size=self._target.max_texture_size)]
        if len(shape) == 4 and name not in self._deciding:
            sizes = sizes_by_letter(shape, input_layout(spec.shape or shape))
            size = sizes["W"], sizes["H"]
            if sizes["N"] == 1 and 0 < sizes["C"] <= 4 and min(size) > 0 and max(size) <= self._gpu.max_texture_size:
                blank = self._gpu.texture(size, "f1")
                storage = Storage(Tiling((*size[::-1], 4), 2, max(size)), np.dtype(np.float32))
                layer = Layer(lambda: texture_picture(blank.object, storage), sizes["C"], False, size)
                samples.append(PictureView(self._gpu, [layer]))
        return samples


def _is_fixed(shape: Any) -> bool:
    return isinstance(shape, Sequence) and all(isinstance(size, int | np.integer) and size >= 0 for size in shape)


def _layout(output: Output) -> str | None:
    return {(4, 1): "NCHW", (4, 3): "NHWC"}.get((len(output.storage.tiling.shape), output.channel_axis or 0))
