"""Runs a model in a GL context."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from . import report
from .compiler.tiling import Array
from .conversions import check_choice
from .engine import Engine, Feed
from .errors import DeviceError, InputError
from .gl.context import Context, attach
from .gl.device import Device
from .model import Model
from .tensor import Tensor, as_array
from .views import blank_picture

Input = Tensor | ArrayLike
Inputs = Input | Mapping[str, Input]


class Worker:
    """Compiles a model for each set of input shapes that it meets, and replays it on the GPU."""

    def __init__(
        self,
        model: Model,
        ctx: Context | None = None,
        *,
        precision: str = "fp32",
        device: str = "gpu",
        seed: int | None = None,
        max_texture_size: int | None = None,
    ) -> None:
        if not isinstance(model, Model):
            raise InputError(f"expected a model from texelnet.load, got {type(model).__name__}")
        check_choice("device", device, ["gpu"])
        self.model, self.precision = model, precision
        self._gpu = attach(ctx)
        target = self._gpu.target(precision, max_texture_size)
        self._engine = Engine(self._gpu, model, target, None if seed is None else int(seed))
        self._inputs: dict[str, Tensor | Feed] = {}
        self._outputs: dict[str, Tensor] = {}
        self._closed = False

    @property
    def ctx(self) -> Context:
        return self._gpu.ctx

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(self, inputs: Inputs | None = None) -> dict[str, Array]:
        """Run and wait: arrays out."""
        with self._open():
            self.execute(inputs)
            return {name: tensor.numpy() for name, tensor in self._outputs.items()}

    def set_input(self, name: str, value: Input) -> None:
        """Keep a tensor to read, or upload an array, for all later runs."""
        with self._open():
            self._set({name: value})

    def execute(self, inputs: Inputs | None = None) -> None:
        """Queue a run and return at once."""
        with self._open() as gpu:
            if inputs is not None:
                self._set(self._named(inputs))
            compiled, bindings = self._engine.compile(self._feeds(self._inputs))
            self._expire_outputs()
            results = self._engine.run(compiled, bindings)
            self._outputs = {
                name: Tensor._of(gpu, result, name, self.model.output_range) for name, result in results.items()
            }

    def peek_output(self, name: str | None = None) -> Tensor:
        """An output, borrowed until the next run."""
        self._open()
        if name is None and len(self.model.outputs) == 1:
            [name] = self.model.outputs
        if name not in self.model.outputs:
            names = ", ".join(map(repr, self.model.outputs))
            raise InputError(f"expected the name of one of the outputs {names}, got {name!r}")
        if not self._outputs:
            raise InputError("expected a run before asking for its output")
        return self._outputs[name]

    def copy_output(self, name: str | None = None) -> Tensor:
        """An output that is the caller's to keep, copied on the GPU."""
        return self.peek_output(name).copy()

    def prepare(self, shapes: Any = None) -> None:
        """Compile and warm up for one input's shape, or a dict of them, so that the first real run does not stall.

        An input left out has its present value, else its declared shape. A picture's shape prepares both for
        tensors and for an RGBA texture of that size. In place of a shape, an example tensor or array will do.
        """
        with self._open():
            wanted: dict[str, Any] = {name: spec.shape for name, spec in self.model.inputs.items()} | self._inputs
            wanted |= {} if shapes is None else self._named(shapes)
            samples = {name: self._samples(name, shape) for name, shape in wanted.items()}
            for form in 0, -1:
                feeds = self._feeds({name: forms[form] for name, forms in samples.items()})
                self._engine.warm_up(*self._engine.compile(feeds))
            self.wait()

    def wait(self) -> None:
        """Block until all queued runs are done."""
        with self._open() as gpu:
            gpu.ctx.finish()

    def summary(self) -> str:
        """The plan of the latest run, or else for the model's declared shapes."""
        self._open()
        unset = [spec for name, spec in self.model.inputs.items() if name not in self._inputs]
        if not self._engine.latest and all(_is_fixed(spec.shape) for spec in unset):
            self.prepare()
        plan = self._engine.latest.summary() if self._engine.latest else "No plan yet: run or prepare the worker first."
        return f"{self.model} in {self.precision} on {self._gpu.name}\n{plan}"

    def profile(self, runs: int = 5) -> report.Profile:
        """Run on the inputs that are set, and give the median GPU time of each dispatch."""
        with self._open():
            self.execute()
            compiled, bindings = self._engine.compile(self._feeds(self._inputs))
            seconds = np.median([compiled.replay.time(bindings) for _ in range(runs)], axis=0)
            return report.profile(compiled.replay.plan, seconds)

    @property
    def memory(self) -> report.Memory:
        latest, plans = self._engine.latest, [compiled.replay.plan for compiled in self._engine.plans.values()]
        return report.memory(latest.replay.plan if latest else None, plans)

    def close(self) -> None:
        """Free everything. Borrowed outputs end here; copies live on."""
        self._closed = True
        self._expire_outputs()
        self._inputs.clear()
        self._engine.close()
        self._gpu.collect()

    def _open(self) -> Device:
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

    def _set(self, inputs: Mapping[str, Input]) -> None:
        """All are checked before any is kept, so a bad call changes nothing."""
        for name, value in {name: self._checked(name, value) for name, value in inputs.items()}.items():
            if not isinstance(value, Tensor):
                self._inputs[name] = self._engine.upload(name, value)
            else:  # a run would overwrite its own output while reading it
                self._inputs[name] = value.copy() if any(value is one for one in self._outputs.values()) else value

    def _checked(self, name: str, value: Input) -> Tensor | Array:
        if not isinstance(value, Tensor):
            array, dtype = as_array(value), self.model.input_spec(name).dtype
            if isinstance(value, list | tuple | float) and array.dtype.kind == dtype.kind == "f":
                array = array.astype(dtype)  # Python's floats have no width of their own
            self.model.check_input(name, array.shape, array.dtype)
            return array
        if value._gpu is not self._gpu:
            raise DeviceError(f"expected the input {name!r} in the worker's own OpenGL context, got one from another")
        self.model.check_input(name, *self._feeds({name: value})[name].expression.type)
        return value

    def _feeds(self, inputs: Mapping[str, Tensor | Feed]) -> dict[str, Feed]:
        return {
            name: one if isinstance(one, Feed) else one._feed(self.model.input_spec(name), self.model.input_range)
            for name, one in inputs.items()
        }

    def _expire_outputs(self) -> None:
        for tensor in self._outputs.values():
            tensor._end("expired: a peeked output lasts until the worker's next run")
        self._outputs = {}

    def _samples(self, name: str, given: Any) -> list[Tensor | Feed]:
        """Stand-ins for an input, one for each form in which it may come."""
        spec, limit = self.model.input_spec(name), self._engine.target.max_texture_size
        if isinstance(given, Feed):
            return [given]
        if not isinstance(given, Tensor | np.ndarray):
            if not _is_fixed(given):
                raise InputError(f"expected whole sizes for the input {name!r}, which is {spec}, got {given!r}")
            given = np.broadcast_to(np.zeros((), spec.dtype), given)
        value = self._checked(name, given)
        if isinstance(value, Tensor):
            return [value]
        picture = blank_picture(self._gpu, value.shape, spec)
        return [Tensor(value, self.ctx, max_texture_size=limit), *([] if picture is None else [picture])]


def _is_fixed(shape: Any) -> bool:
    return isinstance(shape, Sequence) and all(isinstance(size, int | np.integer) and size >= 0 for size in shape)
