"""A loaded network. Needs no GL context."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from .compiler.graph import Constant, Input, Value, full
from .compiler.tiling import DType, Shape, Storage, Tiling, default_axis, lane_type
from .conversions import Range
from .errors import InputError, ModelError
from .frontend.dynamic import Resizer, freed
from .frontend.lowering import check_supported, lower
from .frontend.network import Network, Spec

if TYPE_CHECKING:
    from .frontend.reader import Source

_STANDARD_RANGES = {  # the values of ONNX's metadata key Image.NominalPixelRange
    "nominalrange_0_255": (0.0, 255.0),
    "nominalrange_16_235": (16.0, 235.0),
    "normalized_0_1": (0.0, 1.0),
    "normalized_1_1": (-1.0, 1.0),
}


class Model:
    """Made by `load`. `inputs` and `outputs` map names to their `shape` and `dtype`."""

    def __init__(
        self,
        network: Network,
        dynamic: bool = False,
        input_range: Range | None = None,
        output_range: Range | None = None,
    ) -> None:
        check_supported(network)
        self._network, self.dynamic = network, dynamic
        self.inputs = {name: freed(spec) if dynamic else spec for name, spec in network.inputs.items()}
        self.outputs = {name: freed(spec) if dynamic else spec for name, spec in network.outputs.items()}
        self.input_range = _range("input_range", input_range, network.metadata)
        self.output_range = _range("output_range", output_range, network.metadata)

    def __repr__(self) -> str:
        return f"<Model from {_listed(self.inputs)} to {_listed(self.outputs)}>"

    def check_input(self, name: str, shape: Shape, dtype: DType) -> None:
        spec = self.input_spec(name)
        if not spec.admits(shape) or dtype != spec.dtype:
            freeable = not self.dynamic and dtype == spec.dtype and freed(spec).admits(shape)
            hint = "; load the model with dynamic=True to free its sizes" if freeable else ""
            raise InputError(f"expected the input {name!r} to be {spec}, got {Spec(shape, dtype)}{hint}")

    def input_spec(self, name: str) -> Spec:
        if name not in self.inputs:
            raise InputError(f"expected one of the inputs {', '.join(map(repr, self.inputs))}, got {name!r}")
        return self.inputs[name]

    def exported_shape(self, name: str) -> tuple[int | str | None, ...] | None:
        """An input's shape as the file declares it, also when `dynamic` has freed it."""
        return self._network.inputs[name].shape

    def build(self, inputs: Mapping[str, Value]) -> dict[str, Value]:
        """The graph of the outputs, for these inputs."""
        exported = all(spec.admits(inputs[name].shape) for name, spec in self._network.inputs.items())
        given = {name: x if x.size else full(x.shape, 0, x.dtype) for name, x in inputs.items()}
        if exported:
            return lower(self._network, given)
        # A size that was always free is taken as it is now, so only the fixed ones differ.
        original = {
            name: given[name] if isinstance(given[name], Constant) and spec.admits(given[name].shape)
            else placeholder(_as_exported(spec, given[name].shape), spec.dtype)
            for name, spec in self._network.inputs.items()
        }  # fmt: skip
        return lower(self._network, given, Resizer(self._network, original))


def load(
    source: Source,
    *,
    dynamic: bool = False,
    outputs: Sequence[str] | None = None,
    input_range: Range | None = None,
    output_range: Range | None = None,
) -> Model:
    """Read an ONNX model from a path, bytes or an `onnx.ModelProto`.

    `dynamic` frees the batch and image size of a model that was exported at one size. `outputs` picks any
    values of the graph and drops the rest. The ranges are the model's values for black and white.
    """
    from .frontend.reader import read  # importing onnx is slow

    return Model(read(source, [outputs] if isinstance(outputs, str) else outputs), dynamic, input_range, output_range)


def placeholder(shape: Shape, dtype: DType) -> Value:
    """An input for a graph that is built only to learn its shapes."""
    return Input(None, Storage(Tiling(shape, default_axis(shape), sys.maxsize), lane_type(dtype)), dtype)


def _as_exported(spec: Spec, shape: Shape) -> Shape:
    pairs = zip(shape if spec.shape is None else spec.shape, shape, strict=True)
    return tuple(declared if isinstance(declared, int) else size for declared, size in pairs)


def _listed(specs: Mapping[str, Spec]) -> str:
    return ", ".join(f"{name!r}: {spec}" for name, spec in specs.items())


def parse_range(value: object) -> Range:
    """Two different numbers, or the text "low,high"."""
    try:
        low, high = map(float, value.split(",") if isinstance(value, str) else np.ravel(value))  # type: ignore[call-overload]
    except (TypeError, ValueError):
        low = high = 0.0
    if low == high or not math.isfinite(high - low):
        raise InputError(f"expected a range of two different numbers, such as 0,255, got {value!r}")
    return low, high


def _range(key: str, given: Range | None, metadata: Mapping[str, str]) -> Range | None:
    if given is not None:
        return parse_range(given)
    try:
        if key in metadata:
            return parse_range(metadata[key])
    except InputError as error:
        raise ModelError(f"the model's metadata {key!r} is malformed: {error}") from None
    standard = {name.lower(): text.lower() for name, text in metadata.items()}
    return _STANDARD_RANGES.get(standard.get("image.nominalpixelrange", ""))
