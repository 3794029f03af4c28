"""A tensor's contents in a texture, and their way to and from arrays and buffers."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .compiler.tiling import Array, DType, Shape, Storage, ceil_div, lane_type
from .feeds import Feed, Stored
from .gl import api
from .gl.copying import Packed, Tiled, copy_in, copy_out
from .gl.device import Device, Texture
from .gl.staging import Fence, Readback, send
from .jobs import Job


class Download:
    """A tensor's contents on their way to the host."""

    def __init__(self, arrived: Callable[[], bool], fetch: Callable[[], Array]) -> None:
        self._arrived = arrived
        self._result: Array | Callable[[], Array] = fetch

    @staticmethod
    def behind_fence(gpu: Device, fetch: Callable[[], Array]) -> Download:
        fence = Fence(gpu)
        gpu.gl.Flush()  # or polling could go on for ever
        return Download(fence.passed, fetch)

    def done(self) -> bool:
        """Never waits. Once true, neither does `result`."""
        return not callable(self._result) or self._arrived()

    def result(self) -> Array:
        if callable(self._result):
            self._result = self._result()
        return self._result

    def job(self, gpu: Device) -> Job[Array]:
        """For threads without the context: it ends in the first call into the device after the contents arrive."""
        job = Job[Array]()
        job.downloads[job] = threading.get_ident()

        def deliver(wait: bool) -> bool:
            if arrived := wait or self.done():
                job.settle(self.result)
            return arrived

        gpu.arrivals.append(deliver)
        return job


@dataclass(slots=True)
class Held:
    gpu: Device
    texture: Texture
    storage: Storage
    dtype: DType
    channel_axis: int | None = None

    @classmethod
    def blank(cls, gpu: Device, storage: Storage, dtype: DType, channel_axis: int | None = None) -> Held:
        with gpu:
            return cls(gpu, gpu.texture(storage.tiling.size, storage.lane), storage, dtype, channel_axis)

    @property
    def shape(self) -> Shape:
        return self.storage.tiling.shape

    @property
    def tiled(self) -> Tiled:
        return Tiled(self.texture.object, self.storage)

    def feed(self, array: Callable[[], Array] | None = None) -> Feed:
        return Feed(Stored(self.storage, self.dtype), lambda _: [self.texture.object], array or self.numpy)

    def fill(self, source: Tiled | Packed, cleared: Tiled | None = None, axis: int = 0) -> Held:
        """From a tensor that may have more or fewer rows along an axis."""
        with self.gpu as gpu:
            copy_in(gpu, source, self.tiled, cleared, axis)
        return self

    def copy(self) -> Held:
        return Held.blank(self.gpu, self.storage, self.dtype, self.channel_axis).fill(self.tiled)

    def upload(self, array: Array) -> Held:
        with self.gpu as gpu:
            lane = lane_type(self.dtype)
            return self.fill(Packed(send(gpu, array, lane), array.shape, lane)) if array.size else self

    def numpy(self) -> Array:
        with self.gpu as gpu:
            return start_reading(gpu, [self])()[0]

    def download(self) -> Download:
        with self.gpu as gpu:
            take = start_reading(gpu, [self])
            return Download.behind_fence(gpu, lambda: take()[0])

    def prefix(self, axis: int, count: int) -> Array:
        """The first positions along an axis, without reading the rest."""
        return start_reading(self.gpu, [self], (*self.shape[:axis], count, *self.shape[axis + 1 :]), axis)()[0]


def start_reading(
    gpu: Device, tensors: Sequence[Held], shape: Shape | None = None, axis: int = 0
) -> Callable[[], list[Array]]:
    """Queue one copy to the host for all, and give the function that waits for it. `shape` cuts them along `axis`."""
    places, nbytes = [], 0
    for held in tensors:
        lane, sizes = lane_type(held.dtype), shape or held.shape
        places.append((sizes, lane, nbytes // lane.itemsize))
        nbytes += ceil_div(math.prod(sizes) * lane.itemsize, 4) * 4
    with gpu:
        buffer = gpu.scratch_buffer(nbytes)
        lines = [Packed(buffer, *place) for place in places]
        copy_out(gpu, zip([held.tiled for held in tensors], lines, strict=True), axis, api.TRANSFER_BARRIERS)
        readback = Readback(gpu, buffer, max(nbytes, 4))  # nothing empty can be mapped
    return lambda: readback.take([(line, held.dtype) for line, held in zip(lines, tensors, strict=True)])
