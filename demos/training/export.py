"""The trained network as an ONNX model that describes itself."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Sequence

import onnx
import onnxscript  # noqa: F401  (the exporter needs it, and its absence should show before the training)
import torch

from .network import StyleNetwork


def to_onnx(network: StyleNetwork, names: Sequence[str]) -> onnx.ModelProto:
    examples = {"image": torch.rand(2, 3, 75, 101)}
    sizes: dict[str, dict[int, str] | None] = {"image": {0: "batch", 2: "height", 3: "width"}}
    if len(names) > 1:
        examples["style_weights"], sizes["style_weights"] = torch.ones(len(names)), None
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network, kwargs=examples, dynamic_shapes=sizes, output_names=["stylized"], opset_version=18, verbose=False
        )
    model: onnx.ModelProto = program.model_proto
    graph = model.graph
    del graph.value_info[:]
    graph.output[0].type.CopyFrom(graph.input[0].type)  # the exporter cannot tell that the sizes are the same
    for part in graph, *graph.node, *graph.input, *graph.output, *graph.initializer:
        part.ClearField("metadata_props")  # stack traces, with the paths of whoever trained it
    onnx.helper.set_model_props(model, {"input_range": "0,1", "output_range": "0,1", "styles": ",".join(names)})
    return model
