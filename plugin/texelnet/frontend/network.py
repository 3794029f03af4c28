"""A model as plain data, checked and free of protobuf."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..compiler.tiling import Array, DType, Shape
from ..errors import ModelError

# In the order of ONNX's TensorProto.DataType. Capitals mark what texelnet does not compute with.
_ELEMENT_TYPES = (
    *(
        "UNDEFINED",
        "float32",
        "uint8",
        "int8",
        "uint16",
        "int16",
        "int32",
        "int64",
        "STRING",
        "bool",
        "float16",
    ),
    *("float64", "uint32", "uint64", "COMPLEX64", "COMPLEX128", "BFLOAT16", *["FLOAT8"] * 4, "UINT4", "INT4"),
)


def dtype_of(code: int) -> DType:
    name = _ELEMENT_TYPES[code] if 0 <= code < len(_ELEMENT_TYPES) else f"NUMBER {code}"
    if name.isupper():
        raise ModelError(f"expected tensors of floats, integers or bool, got the element type {name.lower()}")
    return np.dtype(name)


@dataclass(frozen=True)
class Spec:
    """The declared type of an input or output. A free size is a name or None; so is an unknown rank."""

    shape: tuple[int | str | None, ...] | None
    dtype: DType

    def __str__(self) -> str:
        sizes = "any shape" if self.shape is None else ", ".join(str("?" if n is None else n) for n in self.shape)
        return f"{self.dtype} ({sizes})"

    def admits(self, shape: Shape) -> bool:
        if self.shape is None:
            return True
        pairs = zip(self.shape, shape, strict=False)
        return len(shape) == len(self.shape) and all(a == b for a, b in pairs if isinstance(a, int))


@dataclass(frozen=True, eq=False)
class Node:
    kind: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    opset: int

    def __str__(self) -> str:
        return f"node {self.name!r} ({self.kind})"


@dataclass
class Network:
    nodes: list[Node]
    constants: dict[str, Array]
    inputs: dict[str, Spec]
    outputs: dict[str, Spec]
    metadata: dict[str, str] = field(default_factory=dict)
