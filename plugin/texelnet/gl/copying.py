"""Runs glsl/copy.comp: tensors of any shape between textures and buffers, with nothing compiled for the shape."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import moderngl

from ..compiler.target import GROUPS_PER_AXIS
from ..compiler.tiling import DType, Shape, Storage, ceil_div
from ..errors import DeviceError, InputError
from ..kernels.source import prefix
from . import api
from .context import attach
from .device import Device
from .formats import sized_format
from .programs import Program
from .replay import AFTER_WRITING

Buffer = moderngl.Buffer
_THREADS = 256
_ALIGNMENT = 256  # the most that OpenGL may ask of a buffer texture's offset
_NO_TILING = (1,) * 6


class Tiled(NamedTuple):
    texture: moderngl.Texture
    storage: Storage

    @property
    def shape(self) -> Shape:
        return self.storage.tiling.shape

    @property
    def lane(self) -> DType:
        return self.storage.lane


class Packed(NamedTuple):
    """Elements in row-major order. `offset` and the `stride` of the first axis count elements."""

    buffer: Buffer
    shape: Shape
    lane: DType
    offset: int = 0
    stride: int | None = None


def copy(
    device: Device, source: Tiled | Packed, target: Tiled | Packed, cleared: Tiled | None = None, axis: int = 0
) -> None:
    """The shapes may differ along `axis`. Rows that the source lacks, or that are `cleared`, become zero."""
    if 0 in target.shape:
        return
    line = source if isinstance(source, Packed) else target if isinstance(target, Packed) else None
    program = _program(device, prefix(target.lane), line is source, line is target)
    location = program.location(b"integers")
    device.guard.compute(device.sampler, 2 if cleared else 1)
    program.use()
    for unit, one in enumerate([source, cleared]):
        if isinstance(one, Tiled):
            one.texture.use(unit)
    if isinstance(target, Tiled):
        target.texture.bind_to_image(0, False, True)

    tilings = [
        one.storage.tiling.fields.values() if isinstance(one, Tiled) else _NO_TILING
        for one in (source, target, cleared)
    ]
    row = math.prod(target.shape[axis + 1 :])
    rows = cleared.shape[0] if cleared else 0, (source.shape or [1])[axis], (target.shape or [1])[axis]
    alike = isinstance(source, Tiled) and isinstance(target, Tiled) and source.storage.tiling == target.storage.tiling
    threads = target.storage.tiling.texels if isinstance(target, Tiled) else math.prod(target.shape)
    known = [*tilings[0], *tilings[1], *tilings[2], *rows, row, (line and line.stride) or row]
    for later, (offset, chunk) in enumerate(_chunks(device, line, line is target) if line else [(0, 0)]):
        if later and isinstance(target, Tiled):
            device.guard.compute(device.sampler, 3)
            target.texture.use(2)
        for first in range(0, threads, GROUPS_PER_AXIS * _THREADS):
            end = min(first + GROUPS_PER_AXIS * _THREADS, threads)
            numbers = [*known, offset, chunk, later, alike and not cleared, first, end]
            device.gl.Uniform1iv(location, len(numbers), api.integers(numbers))
            program.run(ceil_div(end - first, _THREADS))
        device.gl.MemoryBarrier(moderngl.ALL_BARRIER_BITS if line is target else AFTER_WRITING)


def copy_programs(device: Device, lane: DType) -> list[Program]:
    """Start compiling all that copy such lanes."""
    return [_program(device, prefix(lane), *ends) for ends in ((False, False), (True, False), (False, True))]


def _program(device: Device, kind: str, from_buffer: bool, to_buffer: bool) -> Program:
    options = ("THREADS", _THREADS), ("PREFIX", kind), ("FROM_BUFFER", from_buffer), ("TO_BUFFER", to_buffer)
    return Program.kept(device, "copy", options)


def span(line: Packed) -> int:
    """The elements from the start of the buffer to the end of the tensor."""
    rows, row = (line.shape or [1])[0], math.prod(line.shape[1:])
    return line.offset + (rows - 1) * (line.stride or row) + row if rows and row else 0


def in_buffer(device: Device, buffer: Buffer, shape: Shape, lane: DType, offset: int, stride: int | None) -> Packed:
    """From a user's offset and stride, in bytes."""
    if not isinstance(buffer, Buffer) or isinstance(buffer.mglo, moderngl.InvalidObject):
        raise InputError(f"expected a moderngl.Buffer that is not released, got {buffer!r}")
    if attach(buffer.ctx) is not device:
        raise DeviceError("expected a buffer of the tensor's own OpenGL context, got one from another")
    row = math.prod(shape[1:]) * lane.itemsize
    if offset < 0 or offset % lane.itemsize or (stride is not None and (stride < row or stride % lane.itemsize)):
        raise InputError(
            f"expected an offset and a stride in multiples of {lane.itemsize} bytes, and a stride of at least {row}, "
            f"got {offset} and {stride}"
        )
    line = Packed(buffer, shape, lane, offset // lane.itemsize, stride and stride // lane.itemsize)
    if (needed := span(line) * lane.itemsize) > buffer.size:
        raise InputError(f"expected a buffer of at least {needed} bytes for {lane} {shape}, got {buffer.size}")
    return line


def _chunks(device: Device, line: Packed, writing: bool) -> Iterator[tuple[int, int]]:
    """Bind as much of the buffer as a texture can show, in turn. Gives the tensor's offset in it, and its length."""
    gl, size, end = device.gl, line.lane.itemsize, span(line)
    kind, most = sized_format(f"{line.lane.kind}{size}", 1), device.max_buffer_texels // _ALIGNMENT * _ALIGNMENT
    if not writing:  # the host may have written it from a shader, and cannot know how we read it
        device.gl.MemoryBarrier(moderngl.TEXTURE_FETCH_BARRIER_BIT)
    for start in range(line.offset // _ALIGNMENT * _ALIGNMENT, end, most):
        device.bind(device.buffer_texture, api.TEXTURE_BUFFER)
        gl.TexBufferRange(api.TEXTURE_BUFFER, kind, line.buffer.glo, start * size, min(end - start, most) * size)
        if writing:
            gl.BindImageTexture(0, device.buffer_texture, 0, 0, 0, api.WRITE_ONLY, kind)
        yield line.offset - start, min(end - start, most)
    device.bind(device.buffer_texture, api.TEXTURE_BUFFER)
    gl.TexBuffer(api.TEXTURE_BUFFER, kind, 0)  # or it would keep the buffer alive after its release
