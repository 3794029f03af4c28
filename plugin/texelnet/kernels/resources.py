"""What one shader binds, and its declarations. Names are numbered: none comes from a model."""

from __future__ import annotations

import sys
from collections.abc import Mapping

import numpy as np

from ..compiler.graph import Constant, Input, Uniform, Value
from ..compiler.schedule import SMALL_CONSTANT
from ..compiler.target import BUFFER_BYTES, Target
from ..compiler.tiling import Storage, Tiling, lane_type, overflow
from ..errors import ModelError
from . import source


class Resources:
    def __init__(self, storages: Mapping[Value, Storage], target: Target) -> None:
        self.storages, self.target = storages, target
        self.reads: dict[Value, Storage] = {}
        self.writes: dict[Value, Storage] = {}
        self.uniforms: list[Uniform] = []
        self.chunks: list[memoryview] = []
        """Of the buffer of constants."""
        self._nbytes = 0
        self._offsets: dict[tuple[Constant, int], tuple[Tiling, int]] = {}

    def storage(self, value: Value) -> Storage | None:
        """The texture that holds a value, if one does by now."""
        return value.storage if isinstance(value, Input) else self.reads.get(value) or self.storages.get(value)

    def sampler(self, value: Value, storage: Storage) -> str:
        self.reads[value] = storage
        return f"source{list(self.reads).index(value)}"

    def image(self, value: Value, storage: Storage) -> str:
        self.writes[value] = storage
        return f"target{list(self.writes).index(value)}"

    def uniform(self, value: Uniform) -> str:
        if value not in self.uniforms:
            self.uniforms.append(value)
        return f"parameter{self.uniforms.index(value)}"

    def place(self, constant: Constant, axis: int) -> tuple[Tiling, int] | Storage:
        """Pack a constant along an axis: into this shader's buffer, at an offset in texels, else a texture."""
        if (constant, axis) not in self._offsets:
            array = np.atleast_1d(constant.distinct)
            if problem := overflow(array):
                raise ModelError(f"a constant of the model does not fit: {problem}")
            tiling = Tiling(array.shape, axis, sys.maxsize)
            lane = lane_type(array.dtype) if array.dtype.kind == "f" else np.dtype(np.uint32)
            nbytes = tiling.texels * 4 * lane.itemsize
            # A quarter of the buffer stays free for small constants, for which no sampler is reserved.
            if array.size > SMALL_CONSTANT and self._nbytes + nbytes > BUFFER_BYTES * 3 // 4:
                return Storage(Tiling(array.shape, axis, self.target.max_texture_size), lane_type(array.dtype))
            self._offsets[constant, axis] = tiling, self._nbytes // (4 * lane.itemsize)
            self.chunks += [tiling.pack(array, lane).data, memoryview(bytes(-nbytes % 16))]
            self._nbytes += nbytes + -nbytes % 16
        return self._offsets[constant, axis]

    def declarations(self) -> list[str]:
        lines = [source.render("lib/constants.glsl")] if self.chunks else []
        for unit, storage in enumerate(self.reads.values()):
            lines.append(f"layout(binding = {unit}) uniform {source.prefix(storage.lane)}sampler2D source{unit};")
        for unit, storage in enumerate(self.writes.values()):
            kind = f"{source.prefix(storage.lane)}image2D"
            lines.append(f"layout(binding = {unit}) uniform writeonly {kind} target{unit};")
        return lines + [f"uniform vec4 parameter{number};" for number in range(len(self.uniforms))]
