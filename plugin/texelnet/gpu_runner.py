"""A worker's runs on the GPU, with the state that it feeds back and the padding up to its largest batch."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from . import report
from .batching import Batching, with_size
from .compiler.target import Target
from .compiler.tiling import Array, DType, Shape, lane_type
from .conversions import Pictures
from .engine import Engine, Loaded, Results, evaluate
from .errors import DeviceError
from .feedback import Feedback, mask_of
from .feeds import Feed, Stored
from .gl.copying import Tiled, copy_programs
from .gl.device import Device
from .gl.drawing import plain_program
from .gl.replay import objects
from .host import HostTensor
from .model import Model
from .runner import Inputs, Outputs
from .slicing import SlicedRun
from .sources import blank_picture
from .tensor import Tensor, as_array
from .transfer import Held, start_reading
from .turns import Steps, at_once, in_turns
from .views import PictureView


class GpuRunner:
    def __init__(
        self, gpu: Device, model: Model, target: Target, seed: int | None, feedback: Feedback, batching: Batching | None
    ) -> None:
        self.gpu, self.name, self.model = gpu, gpu.name, model
        self.scope: AbstractContextManager[Any] = gpu
        self.engine = Engine(gpu, model, target, seed, feedback.outputs.values(), batching)
        self._feedback, self._batching = feedback, batching
        self._state: dict[str, Held] = {}
        self._checked: dict[str, Pictures | None] = {}  # views of one form come frame after frame

    def check(self, name: str, tensor: Tensor) -> None:
        if tensor.device == "gpu" and tensor._gpu is not self.gpu:
            raise DeviceError(f"expected the input {name!r} in the worker's own OpenGL context, got one from another")
        typed = tensor if tensor.device == "cpu" else self._feed(name, tensor).form
        if typed is not self._checked.get(name):
            self.model.check_input(name, typed.shape, typed.dtype)
            self._checked[name] = typed if isinstance(typed, Pictures) else None

    def keep(self, name: str, value: Tensor | Array) -> Tensor | Feed:
        return value if isinstance(value, Tensor) else self.engine.upload(name, value)

    def run(self, inputs: Inputs) -> Outputs:
        feeds, rows = self.feeds(inputs)
        loaded = self.engine.obtain(feeds)
        return self.outputs(loaded, self.engine.run(loaded, self.engine.bind(feeds)), rows)

    def arrays(self, outputs: Outputs) -> dict[str, Array]:
        held = {name: one._content for name, one in outputs.items() if isinstance(one._content, Held)}
        read = dict(zip(held, start_reading(self.gpu, [*held.values()])(), strict=True))
        return {name: read[name] if name in read else one.numpy() for name, one in outputs.items()}

    def start(self, inputs: Inputs, budget: float | None) -> SlicedRun[Outputs]:
        feeds, rows = self.feeds(inputs)
        loaded = self.engine.obtain(feeds)
        return SlicedRun(
            self.engine, loaded, self.engine.bind(feeds), budget, lambda results: self.outputs(loaded, results, rows)
        )

    def prepare(self, inputs: Inputs, examples: Mapping[str, Tensor | Shape], block: bool) -> Steps[None]:
        """Takes the forms now: a borrowed tensor may expire before the first step."""
        samples = {name: self._samples(name, one) for name, one in examples.items()}
        count = max(map(len, samples.values()), default=1)
        variants = [{name: forms[-form] for name, forms in samples.items()} for form in range(count)]
        return self._preparing([self.feeds({**inputs, **variant})[0] for variant in variants], block)

    def _preparing(self, variants: list[dict[str, Feed]], block: bool) -> Steps[None]:
        revision = None
        while revision != self.model.constants.revision:  # one that is replaced meanwhile outdates the plans
            revision = self.model.constants.revision
            for feeds in variants:
                loaded = yield from self.engine.loading(feeds, at_once if block else in_turns)
                yield from self.engine.warming(loaded)
        # Conversions and transfers would else compile at their first use.
        lanes = {lane_type(spec.dtype) for spec in (*self.model.inputs.values(), *self.model.outputs.values())}
        for program in [plain_program(self.gpu), *(one for lane in lanes for one in copy_programs(self.gpu, lane))]:
            yield from program.compiling()

    def feeds(self, inputs: Inputs) -> tuple[dict[str, Feed], int]:
        """For all inputs, state too; and how many rows are not padding."""
        feeds = {name: self._feed(name, value) for name, value in inputs.items()}
        if not self._feedback.outputs and not self._batching:
            return feeds, 0
        shapes = {name: feed.form.shape for name, feed in feeds.items()}
        feeds |= {name: self._state_feed(name, shapes) for name in self._feedback.outputs if name not in feeds}
        if not (batching := self._batching):
            return feeds, 0
        self.model.check_complete(feeds)
        rows = batching.rows({name: feed.form.shape for name, feed in feeds.items()})
        for name, axis in batching.axes.items():
            if isinstance(view := inputs.get(name), PictureView) and view._request.stack == "batch":
                feeds[name] = view._feed(self.model.inputs[name], self.model.input_range, batching.most)
            else:
                feeds[name] = self._resized(("padded", name), feeds[name], axis, batching.most)
        return feeds, rows

    def outputs(self, loaded: Loaded, results: Results, rows: int) -> Outputs:
        for name, axis in loaded.compiled.batch_axes.items():
            held = results[name]
            assert isinstance(held, Held) and self._batching
            shape = with_size(held.shape, axis, held.shape[axis] // self._batching.most * rows)
            storage = self.engine.storage(shape, held.dtype, held.storage.tiling.axis)
            results[name] = self.engine.room(("output", name), storage, held.dtype, held.channel_axis).fill(
                held.tiled, axis=axis
            )
        tensors = {name: Tensor._of(self.gpu, one, name, self.model.output_range) for name, one in results.items()}
        for name, output in self._feedback.outputs.items():
            self.model.check_state(name, output, *tensors[output]._type())
        for name, output in self._feedback.outputs.items():
            self.write_state(name, tensors[output])
        return tensors

    def read_state(self, name: str, inputs: Inputs) -> Tensor:
        if name in self._state:
            return Tensor._of(self.gpu, self._state[name].copy(), name)
        shapes = {other: self._feed(other, value).form.shape for other, value in inputs.items()}
        return Tensor.zeros(
            self._feedback.shape(name, None, shapes), self.model.inputs[name].dtype, self.gpu.ctx, name=name
        )

    def write_state(self, name: str, value: Tensor | Array) -> None:
        if isinstance(value, Tensor) and value.device == "gpu":
            source = value._held()
            self._state[name] = self._room(("state", name), source.shape, source.dtype).fill(source.tiled)
        else:
            array = as_array(value._read() if isinstance(value, Tensor) else value)
            self._state[name] = self._room(("state", name), array.shape, array.dtype).upload(array)

    def clear_state(self, rows: Tensor | slice | Array) -> None:
        for name, held in self._state.items():
            axis = self._feedback.axis(name)
            if isinstance(rows, Tensor):
                mask = rows.to("gpu", self.gpu.ctx)._held()
            else:
                marks = mask_of(rows, (held.shape or [1])[axis])
                mask = self._room("cleared", marks.shape, marks.dtype).upload(marks)
            held.fill(self._room(("cleared", name), held.shape, held.dtype).fill(held.tiled, mask.tiled, axis).tiled)

    def wait(self) -> None:
        self.gpu.gl.Finish()

    def summary(self) -> str | None:
        return self.engine.latest.compiled.summary() if self.engine.latest else None

    def profile(self, inputs: Inputs, runs: int) -> report.Profile:
        engine, (feeds, _) = self.engine, self.feeds(inputs)
        loaded = engine.obtain(feeds)
        textures = loaded.outputs(None)
        seconds = [loaded.replay.time(engine.bind(feeds) | objects(textures)) for _ in range(runs)]
        return report.profile(loaded.replay.plan, np.median(seconds, axis=0))

    def memory(self) -> report.Memory:
        return self.engine.memory()

    def trim(self) -> None:
        self.engine.trim()
        self.gpu.spares.clear()
        self.gpu.plans.clear()

    def close(self) -> None:
        self._state.clear()
        self.engine.close()
        self.gpu.collect()

    def _feed(self, name: str, value: Tensor | Feed) -> Feed:
        if isinstance(value, Feed):
            return value
        if isinstance(value, HostTensor):

            def bind(_: Hashable) -> list[Any]:
                return [*self.engine.upload(name, value._read()).bind(None)]

            return Feed(Stored(self.engine.storage(value.shape, value.dtype), value.dtype), bind, value._read)
        return value._feed(self.model.inputs[name], self.model.input_range)

    def _state_feed(self, name: str, shapes: Mapping[str, Shape]) -> Feed:
        """The state at the shape that these inputs want. Only a finished run changes the state itself."""
        held, axis = self._state.get(name), self._feedback.axis(name)
        shape = self._feedback.shape(name, held.shape if held else None, shapes)
        if held is None or not self._feedback.carries(name, held.shape, shape):
            zeros = np.broadcast_to(np.zeros((), self.model.inputs[name].dtype), shape)
            return self._feed(name, HostTensor(zeros))
        return (
            held.feed()
            if held.shape == shape
            else self._resized(("state of a batch", name), held.feed(), axis, shape[axis])
        )

    def _resized(self, role: Hashable, feed: Feed, axis: int, rows: int) -> Feed:
        """With zeros for the rows that it lacks."""
        form = feed.form
        storage = self.engine.storage(with_size(form.shape, axis, rows), form.dtype)

        def filled() -> Held:
            bound = feed.bind(role)  # or it would be drawn to the scratch textures of the run's first input
            if isinstance(form, Stored):
                source = Tiled(bound[0], form.storage)
            else:
                source = evaluate(self.gpu, feed._replace(bind=lambda _: bound)).tiled
            return self.engine.room(role, storage, form.dtype).fill(source, axis=axis)

        return Feed(Stored(storage, form.dtype), lambda _: [filled().texture.object], lambda: filled().numpy())

    def _samples(self, name: str, example: Tensor | Shape) -> list[Tensor]:
        """Stand-ins for an input, one for each form in which it may come."""
        if isinstance(example, Tensor):
            return [example]
        spec = self.model.inputs[name]
        blank = HostTensor(np.broadcast_to(np.zeros((), spec.dtype), example))
        picture = None if name in self._feedback.outputs else blank_picture(self.gpu, example, spec)
        return [blank] if picture is None else [blank, picture]

    def _room(self, role: Hashable, shape: Shape, dtype: DType) -> Held:
        return self.engine.room(role, self.engine.storage(shape, dtype), dtype)
