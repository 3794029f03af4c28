"""Reading a texture without waiting: into a pixel buffer, behind a fence."""

from __future__ import annotations

import math
import weakref

import numpy as np

from ..compiler.tiling import Array, DType
from . import api
from .device import Device, Owned, Texture

_SPARE_BUFFERS = 8


class Fence:
    """Passed when the GPU has done all that was queued before it."""

    def __init__(self, device: Device) -> None:
        self._device, gl = device, device.gl
        self._sync = sync = gl.FenceSync(api.SYNC_GPU_COMMANDS_COMPLETE, 0)
        gl.Flush()  # or polling could go on for ever
        weakref.finalize(self, device.garbage.append, lambda: gl.DeleteSync(sync)).atexit = False

    def passed(self) -> bool:
        with self._device as device:
            return device.gl.ClientWaitSync(self._sync, 0, 0) != api.TIMEOUT_EXPIRED


class Readback:
    """A texture's texels as they are once the queued work is done."""

    def __init__(self, device: Device, texture: Texture, lane: DType) -> None:
        self._device, self._shape, self._lane = device, (*texture.object.size[::-1], 4), lane
        nbytes, spares = math.prod(self._shape) * lane.itemsize, device.spare_buffers
        device.before_transfer()
        device.guard.buffer(api.ARRAY_BUFFER)
        if spare := next((buffer for buffer in spares if buffer.object.size == nbytes), None):
            spares.remove(spare)
        self._buffer = spare or Owned(device, device.ctx.buffer(reserve=nbytes, dynamic=True))
        texture.object.read_into(self._buffer.object)
        self.fence = Fence(device)

    def take(self) -> Array:
        """Waits, unless the fence has passed. Only once: the buffer then serves a later readback."""
        texels = np.empty(self._shape, self._lane)
        with self._device as device:
            device.guard.buffer(api.ARRAY_BUFFER)
            self._buffer.object.read_into(texels)
            device.spare_buffers[:] = [self._buffer, *device.spare_buffers[: _SPARE_BUFFERS - 1]]
        return texels
