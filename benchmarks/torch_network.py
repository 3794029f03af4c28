"""The suite's chains of layers as PyTorch functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import onnx
import torch.nn.functional as F
from onnx import helper, numpy_helper

from .suite import Array, Skipped

# Each takes a node's attributes, then its inputs. Sizes and bounds among those arrive as Python numbers.
_LAYERS: dict[str, Callable[..., Any]] = {
    "Add": lambda _, a, b: a + b,
    "Clip": lambda _, x, low, high: x.clamp(low, high),
    "Conv": lambda a, x, w, b: F.conv2d(x, w, b, a["strides"], a["pads"][:2], 1, a["group"]),
    "DepthToSpace": lambda a, x: F.pixel_shuffle(x, a["blocksize"]),
    "Flatten": lambda _, x: x.flatten(1),
    "Gemm": lambda _, x, w, b: F.linear(x, w, b),
    "GlobalAveragePool": lambda _, x: x.mean((2, 3), keepdim=True),
    "InstanceNormalization": lambda _, x, scale, bias: F.instance_norm(x, weight=scale, bias=bias),
    "MaxPool": lambda a, x: F.max_pool2d(x, a["kernel_shape"], a["strides"], a["pads"][:2]),
    "Pad": lambda a, x, pads=None: F.pad(x, [(pads or a["pads"])[2]] * 4, "reflect"),
    "Relu": lambda _, x: F.relu(x),
    "Resize": lambda _, x, scales: F.interpolate(x, scale_factor=scales[2]),
    "Upsample": lambda _, x, scales: F.interpolate(x, scale_factor=scales[2]),
}
_WEIGHTED = ("Conv", "Gemm", "InstanceNormalization")


def translate(model: onnx.ModelProto, to_tensor: Callable[[Array], Any]) -> Callable[[Any], Any]:
    graph = model.graph
    if unknown := {node.op_type for node in graph.node} - _LAYERS.keys():
        raise Skipped(f"not translated to PyTorch: {', '.join(sorted(unknown))}")
    weights = {name for node in graph.node if node.op_type in _WEIGHTED for name in node.input}
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    constants = {name: to_tensor(array) if name in weights else array.tolist() for name, array in arrays.items()}
    steps = [
        (
            _LAYERS[node.op_type],
            {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute},
            [name for name in node.input if name],
            node.output[0],
        )
        for node in graph.node
    ]
    first, last = graph.input[0].name, graph.output[0].name

    def network(x: Any) -> Any:
        values = {**constants, first: x}
        for layer, attributes, inputs, output in steps:
            values[output] = layer(attributes, *[values[name] for name in inputs])
        return values[last]

    return network
