"""The suite's own networks, with seeded random weights: only the architecture matters for time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper


class Builder:
    def __init__(self, channels: int) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.channels = {"input": channels}
        self.random = np.random.default_rng(0)

    def constant(self, array: ArrayLike, dtype: str = "f4") -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(array, dtype), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        self.channels[name] = self.channels[inputs[0]]
        return name

    def conv(self, x: str, outputs: int, size: int, stride: int = 1, group: int = 1, reflect: bool = False) -> str:
        border, inputs = size // 2, self.channels[x] // group
        if reflect:
            x = self.node("Pad", x, self.constant([0, 0, border, border] * 2, "i8"), mode="reflect")
        weights = self.random.normal(0, (1.5 / (inputs * size * size)) ** 0.5, (outputs, inputs, size, size))
        bias = self.random.normal(0, 0.1, outputs)
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [0 if reflect else border] * 4}
        y = self.node("Conv", x, self.constant(weights), self.constant(bias), group=group, **window)
        self.channels[y] = outputs
        return y

    def norm(self, x: str) -> str:
        scale, bias = (self.constant(self.random.normal(mean, 0.1, self.channels[x])) for mean in (1, 0))
        return self.node("InstanceNormalization", x, scale, bias)

    def relu(self, x: str) -> str:
        return self.node("Relu", x)

    def upsample(self, x: str) -> str:
        rule = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return self.node("Resize", x, "", self.constant([1, 1, 2, 2]), mode="nearest", **rule)

    def classify(self, x: str) -> str:
        weights = self.random.normal(0, self.channels[x] ** -0.5, (1000, self.channels[x]))
        pooled = self.node("Flatten", self.node("GlobalAveragePool", x))
        return self.node("Gemm", pooled, self.constant(weights), self.constant(np.zeros(1000)), transB=1)

    def model(self, output: str, size: Sequence[int]) -> onnx.ModelProto:
        shape = [1, self.channels["input"], size[1], size[0]]
        inputs = [helper.make_tensor_value_info("input", TensorProto.FLOAT, shape)]
        outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)]
        graph = helper.make_graph(self.nodes, "network", inputs, outputs, self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        return onnx.shape_inference.infer_shapes(model)


def style_large(size: Sequence[int], width: int = 32) -> onnx.ModelProto:
    """The transform network of Johnson, Alahi and Fei-Fei (2016), with nearest upsampling."""
    net = Builder(3)

    def layer(x: str, outputs: int, taps: int = 3, stride: int = 1) -> str:
        return net.norm(net.conv(x, outputs, taps, stride, reflect=True))

    x = net.relu(layer("input", width, 9))
    for outputs in 2 * width, 4 * width:
        x = net.relu(layer(x, outputs, stride=2))
    for _ in range(5):
        x = net.node("Add", layer(net.relu(layer(x, 4 * width)), 4 * width), x)
    for outputs in 2 * width, width:
        x = net.relu(layer(net.upsample(x), outputs))
    return net.model(net.conv(x, 3, 9, reflect=True), size)


def espcn(size: Sequence[int]) -> onnx.ModelProto:
    net, x = Builder(1), "input"
    for outputs, taps in (64, 5), (64, 3), (32, 3):
        x = net.relu(net.conv(x, outputs, taps))
    return net.model(net.node("DepthToSpace", net.conv(x, 9, 3), blocksize=3, mode="CRD"), size)


def mobilenetv2(size: Sequence[int]) -> onnx.ModelProto:
    net = Builder(3)

    def relu6(x: str) -> str:
        return net.node("Clip", x, net.constant(0), net.constant(6))

    x = relu6(net.conv("input", 32, 3, 2))
    stages = [
        (1, 16, 1, 1),
        (6, 24, 2, 2),
        (6, 32, 3, 2),
        (6, 64, 4, 2),
        (6, 96, 3, 1),
        (6, 160, 3, 2),
        (6, 320, 1, 1),
    ]
    for expansion, outputs, repeats, stride in stages:
        for repeat in range(repeats):
            wide = net.channels[x] * expansion
            y = relu6(net.conv(x, wide, 1)) if expansion > 1 else x
            y = net.conv(relu6(net.conv(y, wide, 3, 1 if repeat else stride, group=wide)), outputs, 1)
            x = net.node("Add", y, x) if repeat else y
    return net.model(net.classify(relu6(net.conv(x, 1280, 1))), size)


def resnet18(size: Sequence[int]) -> onnx.ModelProto:
    net = Builder(3)
    x = net.relu(net.conv("input", 64, 7, 2))
    x = net.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for outputs in 64, 64, 128, 128, 256, 256, 512, 512:
        stride = outputs // net.channels[x]
        y = net.conv(net.relu(net.conv(x, outputs, 3, stride)), outputs, 3)
        x = net.relu(net.node("Add", y, net.conv(x, outputs, 1, stride) if stride > 1 else x))
    return net.model(net.classify(x), size)
