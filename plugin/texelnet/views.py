"""Textures and images seen as tensors. Unless they are resampled, the first kernel that uses them reads them."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .compiler.tiling import Array, DType, Shape, Storage, storage_for
from .conversions import PerChannel, Pictures, Range, Texels, four, input_layout, is_grey, whole_number
from .engine import evaluate
from .errors import DeviceError, InputError, expecting
from .feeds import Feed
from .framing import Frame, size_of
from .frontend.network import Spec
from .gl.device import Device
from .gl.drawing import FLOATS, Canvas, Framing, Picture, Size, Window, draw
from .gl.surfaces import Surface
from .presenting import coloured, picture_of
from .tensor import Tensor
from .transfer import Held

_FLOAT = np.dtype(np.float32)


class Layer(NamedTuple):
    """One source of a view."""

    texels: Texels
    window: Window
    """The part that is wanted."""
    source: Surface | Held

    def texture(self, role: Hashable) -> Any:
        """As it is now. `role` names any scratch texture that this takes."""
        return self.source.texture.object if isinstance(self.source, Held) else self.source.readable(role)

    def picture(self, role: Hashable) -> Picture:
        texels, source = self.texels, self.source
        if isinstance(source, Held):
            scales = tuple(1 if letter in "01" else 1 / texels.white for letter in texels.swizzle)
            return picture_of(source, "HWC", 0, 0)[0]._replace(swizzle=texels.swizzle, scale=scales)
        x, y, width, height = source.area
        place = (x, y + height - 1) if texels.flip else (x, y), -1 if texels.flip else 1
        return Picture(source.readable(role), source.format.lane, (width, height), *place, texels.light, texels.swizzle)


class Request(NamedTuple):
    """What is asked of a view. With a `frame`, layers are always drawn to the size, so that theirs is in no plan."""

    channels: int | None = None
    size: Size | None = None
    layout: str | None = None
    stack: str = "batch"
    frame: Frame | None = None

    def framing(self, window: Window, size: Size) -> Framing:
        return self.frame.around(window, size) if self.frame else Framing(window, (0, 0, *size))


class PictureView(Tensor):
    _content = "a view of a picture"
    _fed: tuple[object, Feed] | None = None  # the last, with what it was for

    def __init__(
        self,
        gpu: Device,
        layers: Sequence[Layer],
        request: Request,
        scale: PerChannel | None = None,
        bias: PerChannel | None = None,
    ) -> None:
        self._gpu, self._layers, self._request, self._scale, self._bias = gpu, layers, request, scale, bias
        self._fed_size = request.size

    def __repr__(self) -> str:
        return f"<Tensor {Spec(self.shape, self.dtype)}, a view of a picture>" if self._layers else "<Tensor, closed>"

    def close(self) -> None:
        super().close()
        self._layers, self._fed = [], None

    def upload(self, array: Tensor | ArrayLike) -> None:
        raise InputError("expected a tensor with storage of its own to upload to, got a view of a picture")

    def copy(self) -> Tensor:
        return Tensor._of(self._gpu, self._computed())

    def to_source(self, points: ArrayLike, *, normalized: bool = False, batch: int = 0) -> Array:
        """From (x, y) in the tensor's pixels, or from 0 to 1, to the source's pixels. Both count from the top left.

        The last axis may hold several points, as a box does. The size is that of the model that was last fed.
        """
        with expecting("points as numbers"):
            array, batch = np.asarray(points, float), whole_number("batch", batch)
        if not array.ndim or array.shape[-1] % 2 or not 0 <= batch < len(self._layers):
            raise InputError(f"expected pairs of x and y, and a batch within the view, got {array.shape} and {batch}")
        size = self._fed_size or size_of(self._layers[batch].window)
        window, inner, _ = map(np.array, self._request.framing(self._layers[batch].window, size))
        pixels = array.reshape(-1, 2) * (size if normalized else 1)
        return (window[:2] + (pixels - inner[:2]) * window[2:] / inner[2:]).reshape(array.shape)

    def _type(self) -> tuple[Shape, DType]:
        form = self._feed().form
        return form.shape, form.dtype

    def _known_layout(self) -> str:
        return self._request.layout or "NCHW"

    def _picture(
        self,
        batch: int = 0,
        from_channel: int = 0,
        layout: str | None = None,
        scale: PerChannel | None = None,
        bias: PerChannel | None = None,
    ) -> tuple[Picture, int]:
        plain = self._request == Request() and self._scale is None and self._bias is None and not layout
        if len(self._layers) != 1 or batch or from_channel or not plain:
            return super()._picture(batch, from_channel, layout, scale, bias)
        picture, count = self._layers[0].picture("shown"), self._layers[0].texels.channels  # straight from the source
        return coloured(picture, count, tuple(np.multiply(four(scale, 1), picture.scale)), four(bias, 0)), count

    def _as_input(self, spec: Spec, range_: Range | None) -> Tensor:
        """A copy, with the channels, size and range that it would have as this input."""
        return Tensor._of(self._gpu, evaluate(self._gpu, self._feed(spec, range_)))

    def _computed(self) -> Held:
        """The source as it is now, tiled."""
        return evaluate(self._gpu, self._feed())

    def _feed(self, spec: Spec | None = None, range_: Range | None = None, batch: int = 0) -> Feed:
        """`batch` is a number of images to fill up to."""
        if not self._layers:
            raise DeviceError("expected a usable tensor, got one that is closed")
        if self._fed and self._fed[0] == (spec, range_, batch):
            return self._fed[1]
        gpu, layers, declared = self._gpu, self._layers, (spec.shape, spec.dtype) if spec else (None, _FLOAT)
        form, framings, size = _resolve(tuple([layer[:2] for layer in layers]), self._request, *declared, batch)
        black, white = range_ or ((0, 255) if form.dtype == np.uint8 else (0, 1))
        numbers = four(self._scale, white - black), four(self._bias, black)

        def bind(role: Hashable) -> list[Any]:
            textures = [_texture(gpu, (role, n), layer, framings[n]) for n, layer in enumerate(layers)]
            return [*numbers, *textures, *textures[:1] * (batch - len(layers))]

        feed = Feed(form, bind, lambda: evaluate(gpu, Feed(form, bind, NotImplemented)).numpy())
        self._fed, self._fed_size = ((spec, range_, batch), feed), size if spec else self._fed_size
        return feed


@lru_cache(maxsize=256)
def _resolve(
    layers: tuple[tuple[Texels, Window], ...], request: Request, shape: Any, dtype: DType, batch: int
) -> tuple[Pictures, list[tuple[Framing, Size] | None], Size]:
    """For an input that is declared so: its form, how each layer is drawn first if it is, and the size."""
    layout = request.layout or input_layout(shape or ())
    pairs = zip(layout, shape, strict=True) if shape and len(layout) == len(shape) else []
    fixed = {letter: size for letter, size in pairs if isinstance(size, int)}
    each = fixed.get("C", 0 if "C" in layout else 1) // (len(layers) if request.stack == "channels" else 1)
    parts, framings = [], []
    for texels, window in layers:
        own, channels = size_of(window), request.channels or min(each, 4) or texels.channels
        size = request.size or (fixed.get("W", own[0]), fixed.get("H", own[1]))
        drawn = request.frame is not None or size != own
        parts.append(_drawn(size, channels, texels.swizzle) if drawn else texels._replace(channels=channels))
        framings.append((request.framing(window, size), size) if drawn else None)
    return Pictures((*parts, *parts[:1] * (batch - len(parts))), layout, request.stack, dtype), framings, size


def whole(size: Size, lane: DType) -> Storage:
    """Of a picture that lies in the corner of a texture."""
    return storage_for((size[1], size[0], 4), lane, max(size), 2)


def _drawn(size: Size, channels: int, swizzle: str) -> Texels:
    return Texels(whole(size, _FLOAT), channels, "rrra" if channels == 1 and is_grey(swizzle) else "rgba")


def _texture(gpu: Device, role: Hashable, layer: Layer, framing: tuple[Framing, Size] | None) -> Any:
    if framing is None:
        return layer.texture(("resolved", role))
    area, scratch = (0, 0, *framing[1]), gpu.scratch(("drawn", role), framing[1], "f4")
    draw(gpu, layer.picture("resolved"), Canvas(scratch, FLOATS, area, area), framing[0])
    return scratch
