"""The GLSL files, and the spelling of types and literals."""

from __future__ import annotations

import itertools

import jinja2
import numpy as np

from ..bundle import bundled
from ..compiler.tiling import Array, DType

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(bundled("glsl")),
    undefined=jinja2.StrictUndefined,
    line_statement_prefix="%",
    keep_trailing_newline=True,
    auto_reload=False,
)
_TEMPLATES.globals["cross"] = lambda *ranges: list(itertools.product(*ranges))


def render(name: str, **values: object) -> str:
    """A file of glsl/. Lines that start with % are Jinja's, and include files and unroll loops."""
    return _TEMPLATES.get_template(name).render(values)


def prefix(lane: DType) -> str:
    """The letter before `sampler2D`, `image2D` and `vec4` for a texture with such lanes."""
    return "" if lane.kind == "f" else lane.kind


def vector(dtype: DType) -> str:
    """The type in which four values are computed. Bool is 0 or 1, and narrow integers fit in an int."""
    return "vec4" if dtype.kind == "f" else "uvec4" if dtype.kind == "u" and dtype.itemsize >= 4 else "ivec4"


def literal(scalar: Array) -> str:
    kind = vector(scalar.dtype)
    if kind != "vec4":
        return f"{kind}({int(scalar) & 0xFFFFFFFF}u)" if abs(int(scalar)) >= 2**31 else f"{kind}({int(scalar)})"
    with np.errstate(over="ignore"):
        number = scalar.astype(np.float32)
    return f"vec4({number!s})" if np.isfinite(number) else f"vec4(uintBitsToFloat({number.view(np.uint32)}u))"
