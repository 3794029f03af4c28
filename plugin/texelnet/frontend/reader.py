"""Parses ONNX into a `Network`, keeping only what the wanted outputs need."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from ..errors import InputError, ModelError
from .network import Network, Node, Spec, dtype_of

OLDEST_OPSET, NEWEST_OPSET = 7, 29
_STANDARD_DOMAINS = ("", "ai.onnx")

Source = str | os.PathLike[str] | bytes | onnx.ModelProto


def read(source: Source, outputs: Sequence[str] | None = None) -> Network:
    proto = _parse(source)
    try:
        return _network(proto, outputs)
    except (ValueError, TypeError, KeyError, OSError, onnx.checker.ValidationError) as error:
        raise ModelError(f"the model is malformed: {error}") from error


def _parse(source: object) -> onnx.ModelProto:
    if not isinstance(source, onnx.ModelProto | bytes | bytearray | memoryview | str | os.PathLike):
        raise InputError(f"expected a path, bytes or an onnx.ModelProto, got {type(source).__name__}")
    is_path = isinstance(source, str | os.PathLike)
    origin = repr(os.fspath(source)) if isinstance(source, str | os.PathLike) else "the data"
    try:
        if isinstance(source, onnx.ModelProto):
            proto = source
        elif isinstance(source, str | os.PathLike):
            proto = onnx.load(source, format="protobuf")
        else:
            proto = onnx.load_from_string(bytes(source))
    except DecodeError as error:
        raise ModelError(f"expected an ONNX model, but {origin} is not one, or is cut short") from error
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise ModelError(f"cannot read the model {origin}: {error}") from error
    if not proto.graph.output:
        raise ModelError(f"expected an ONNX model, but {origin} holds no graph with outputs")
    if not is_path and any(map(onnx.external_data_helper.uses_external_data, proto.graph.initializer)):
        raise ModelError("the model keeps its weights in other files: load it by its path")
    return proto


def _network(proto: onnx.ModelProto, wanted: Sequence[str] | None) -> Network:
    graph = proto.graph
    opset = next((entry.version for entry in proto.opset_import if entry.domain in _STANDARD_DOMAINS), None)
    if opset is None or not OLDEST_OPSET <= opset <= NEWEST_OPSET:
        raise ModelError(f"expected an opset from {OLDEST_OPSET} to {NEWEST_OPSET}, got {opset}")
    stored = {tensor.name: tensor for tensor in graph.initializer}
    stored |= {tensor.values.name: tensor for tensor in graph.sparse_initializer}
    given = {value.name: value for value in graph.input if value.name not in stored}
    makers = {name: node for node in graph.node for name in node.output if name}

    names = [value.name for value in graph.output] if wanted is None else list(wanted)
    for name in names:
        if name not in makers and name not in stored and name not in given:
            listed = ", ".join(repr(value.name) for value in graph.output)
            raise ModelError(f"expected a value of the graph (its outputs are {listed}), got {name!r}")
    nodes, needed = _in_order(names, makers, {*stored, *given})
    declared = {value.name: value for value in (*graph.input, *graph.value_info, *graph.output)}
    if not declared.keys() >= set(names):
        declared |= {value.name: value for value in onnx.shape_inference.infer_shapes(proto).graph.value_info}
    return Network(
        [_node(node, opset) for node in nodes],
        {name: _array(tensor) for name, tensor in stored.items() if name in needed},
        {name: _spec(value) for name, value in given.items() if wanted is None or name in needed},
        {name: _spec(declared[name]) if name in declared else Spec(None, np.dtype(np.float32)) for name in names},
        {entry.key: entry.value for entry in proto.metadata_props},
    )


def _in_order(
    names: list[str], makers: dict[str, onnx.NodeProto], given: set[str]
) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that make these values, each after those it reads from; and every value involved."""
    nodes, done, entered = [], set(), set()
    pending = names[::-1]
    while pending:
        name = pending[-1]
        if name in done or name in given or not name:
            done.add(pending.pop())
        elif name not in makers:
            raise ModelError(f"the graph reads {name!r}, which nothing makes")
        elif missing := [one for one in makers[name].input if one not in done]:
            if name in entered:
                raise ModelError(f"the graph has a cycle through {name!r}")
            entered.add(name)
            pending += missing[::-1]
        else:
            nodes.append(makers[name])
            done.update(makers[name].output)
    return nodes, done


def _node(node: onnx.NodeProto, opset: int) -> Node:
    kind = node.op_type if node.domain in _STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"
    attributes = {attribute.name: _plain(helper.get_attribute_value(attribute)) for attribute in node.attribute}
    name = node.name or next(filter(None, node.output))
    return Node(kind, name, tuple(node.input), tuple(node.output), attributes, opset)


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return _array(value) if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto) else value


def _array(tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Any:
    if isinstance(tensor, onnx.TensorProto):
        dtype_of(tensor.data_type)
        return numpy_helper.to_array(tensor)
    values, places = _array(tensor.values), _array(tensor.indices)
    dense = np.zeros(tuple(tensor.dims), values.dtype)
    dense.put(places if places.ndim == 1 else np.ravel_multi_index(tuple(places.T), dense.shape), values)
    return dense


def _spec(value: onnx.ValueInfoProto) -> Spec:
    kind = value.type.WhichOneof("value")
    if kind not in ("tensor_type", None):
        raise ModelError(f"expected {value.name!r} to be a tensor, got a {kind.removesuffix('_type')}")
    tensor = value.type.tensor_type
    sizes = tuple(
        size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else size.dim_param or None
        for size in tensor.shape.dim
    )
    return Spec(sizes if tensor.HasField("shape") else None, dtype_of(tensor.elem_type or onnx.TensorProto.FLOAT))
