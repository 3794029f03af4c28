"""A tensor's contents in a texture, and their way to and from arrays and buffers."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .compiler.tiling import Array, DType, Shape, Storage, lane_type
from .feeds import Feed, Stored
from .gl.copying import Packed, Tiled, copy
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
            copy(gpu, source, self.tiled, cleared, axis)
        return self

    def copy(self) -> Held:
        return Held.blank(self.gpu, self.storage, self.dtype, self.channel_axis).fill(self.tiled)

    def upload(self, array: Array) -> Held:
        with self.gpu as gpu:
            lane = lane_type(self.dtype)
            return self.fill(Packed(send(gpu, array, lane), array.shape, lane)) if array.size else self

    def numpy(self) -> Array:
        with self.gpu:
            return self.start_reading()()

    def download(self) -> Download:
        with self.gpu as gpu:
            return Download.behind_fence(gpu, self.start_reading())

    def prefix(self, axis: int, count: int) -> Array:
        """The first positions along an axis, without reading the rest."""
        with self.gpu:
            return self.start_reading((*self.shape[:axis], count, *self.shape[axis + 1 :]), axis)()

    def start_reading(self, shape: Shape | None = None, axis: int = 0) -> Callable[[], Array]:
        """Queue a copy to the host, and give the function that waits for it."""
        gpu, dtype, lane, sizes = self.gpu, self.dtype, lane_type(self.dtype), shape or self.shape
        if not (nbytes := math.prod(sizes) * lane.itemsize):
            return lambda: np.empty(sizes, dtype)
        buffer = gpu.scratch_buffer(nbytes)
        copy(gpu, self.tiled, Packed(buffer, sizes, lane), axis=axis)
        readback = Readback(gpu, buffer, nbytes)
        return lambda: readback.take(lane, np.empty(sizes, dtype))
