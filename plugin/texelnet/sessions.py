"""A model in onnxruntime, which the extra `cpu` installs."""

from __future__ import annotations

import random
import threading
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

from .calls import is_random
from .compiler.tiling import Array
from .errors import DeviceError, ModelError
from .frontend.lowering import stand_ins
from .frontend.network import UNKNOWN, Network, Node, Spec
from .model import Model
from .recent import Recent


class Session:
    def __init__(self, runtime: Any, network: Network) -> None:
        from .frontend import writer  # importing onnx is slow

        options = runtime.SessionOptions()
        options.log_severity_level = 4  # errors are raised
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the cores are the game's
        self._outputs = list(network.outputs)
        data = writer.write(network, writer.own_opset(network)).SerializeToString()
        try:
            self._session = runtime.InferenceSession(data, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors have no common base
            raise ModelError(f"onnxruntime cannot load the model: {error}") from error

    def run(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        try:
            results = self._session.run(self._outputs, dict(arrays))
        except Exception as error:
            raise ModelError(f"onnxruntime cannot run the model on these inputs: {error}") from error
        # An output that is an input would be the caller's own array.
        return {
            name: result.copy() if name in arrays else result
            for name, result in zip(self._outputs, results, strict=True)
        }


class Sessions:
    """One worker's. Unless it has a seed, it shares them with the model's other workers."""

    def __init__(self, seed: int | None) -> None:
        try:
            import onnxruntime
        except ImportError:
            raise DeviceError("expected onnxruntime for device='cpu'; install texelnet[cpu]") from None
        self.name = f"onnxruntime {onnxruntime.__version__}"
        self._runtime, self._seed, self._lock = onnxruntime, seed, threading.Lock()
        self._recent: Recent[Session] = Recent(8)
        self._runs = 0

    def obtain(self, model: Model, arrays: Mapping[str, Array]) -> Any:
        """A function from these inputs to the outputs."""
        live = model.constants.live
        # Only at other sizes than it was exported at may a model have to be rewritten.
        resized = not all(Spec(model.exported_shape(name), one.dtype).admits(one.shape) for name, one in arrays.items())
        shapes = tuple(arrays[name].shape for name in model.inputs) if resized else None
        key: Hashable = "session", model.constants.revision, shapes, None if self._seed is None else id(self)

        def make() -> Session:
            if (session := model.compiled.get(key)) is None:
                network = model.written(stand_ins(arrays) if resized else None)
                # onnxruntime starts each session's streams anew, so equal seeds would repeat an earlier one's numbers.
                seeds = random.Random(None if self._seed is None else f"{self._seed} {self._runs} {shapes}")
                session = model.compiled[key] = Session(self._runtime, _adapted(network, model, seeds))
            return session

        with self._lock:
            session = self._recent.obtain(key, make)

        def run(inputs: Mapping[str, Array]) -> dict[str, Array]:
            self._runs += 1
            return session.run({**inputs, **live})

        return run

    def trim(self, keep: int = 1) -> None:
        self._recent = Recent(self._recent.capacity, list(self._recent.items())[::-1][:keep])


def _adapted(network: Network, model: Model, seeds: random.Random) -> Network:
    live = model.constants.live

    def seeded(node: Node) -> Node:
        idle = node.kind == "Dropout" and len(node.inputs) < 3  # it has no training mode, and before opset 12 no seed
        if idle or not is_random(node.kind) or "seed" in node.attributes:
            return node
        return replace(node, attributes=node.attributes | {"seed": seeds.getrandbits(23)})

    return Network(
        list(map(seeded, network.nodes)),
        {name: array for name, array in network.constants.items() if name not in live},
        model.inputs | {name: Spec(array.shape, array.dtype) for name, array in live.items()},
        dict.fromkeys(network.outputs, UNKNOWN),
    )
