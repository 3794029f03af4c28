"""Textures and images seen as tensors. Unless they are resampled, the first kernel that uses them reads them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .compiler.tiling import Array, DType, Shape, Storage, storage_for
from .conversions import LAYOUTS, PerChannel, Pictures, Range, Texels, check_choice, four, input_layout, is_grey
from .engine import evaluate
from .errors import DeviceError, InputError
from .feeds import Feed
from .framing import checked_size, size_of
from .frontend.network import Spec
from .gl.device import Device
from .gl.drawing import FLOATS, Canvas, Framing, Picture, Size, Window, draw
from .presenting import coloured
from .tensor import Tensor
from .transfer import Held

if TYPE_CHECKING:
    pass

_FLOAT = np.dtype(np.float32)


class Layer(NamedTuple):
    """One source of a view."""

    texels: Texels
    picture: Callable[[Hashable], Picture]
    """As it is now. The argument names any scratch texture that this takes."""
    crop: Window | None = None

    @property
    def window(self) -> Window:
        height, width, _ = self.texels.storage.tiling.shape
        return self.crop or (0, 0, width, height)


class PictureView(Tensor):
    def __init__(
        self,
        gpu: Device,
        layers: Sequence[Layer],
        channels: int | None = None,
        size: Size | None = None,
        layout: str | None = None,
        scale: PerChannel | None = None,
        bias: PerChannel | None = None,
        stack: str = "batch",
        frame: Callable[[Window, Size], Framing] | None = None,
    ) -> None:
        """With a `frame`, each layer is always drawn to the size first, so that the source's size is in no plan."""
        check_choice("channels", channels, [None, 1, 2, 3, 4])
        check_choice("layout", layout, [None, *LAYOUTS])
        check_choice("stack", stack, ["batch", "channels"])
        self._gpu, self._layers, self._stack, self._frame = gpu, list(layers), stack, frame
        self._channels, self._scale, self._bias = channels, scale, bias
        self._size = self._fed_size = None if size is None else checked_size(size)
        self._asked_layout, self._content = layout, "a view of a picture"

    def __repr__(self) -> str:
        return f"<Tensor {Spec(self.shape, self.dtype)}, a view of a picture>" if self._layers else "<Tensor, closed>"

    def close(self) -> None:
        super().close()
        self._layers = []

    def upload(self, array: Tensor | ArrayLike) -> None:
        raise InputError("expected a tensor with storage of its own to upload to, got a view of a picture")

    def copy(self) -> Tensor:
        return Tensor._of(self._gpu, self._computed())

    def to_source(self, points: ArrayLike, *, normalized: bool = False, batch: int = 0) -> Array:
        """From (x, y) in the tensor's pixels, or from 0 to 1, to the source's pixels. Both count from the top left.

        The last axis may hold several points, as a box does. The size is that of the model that was last fed.
        """
        array = np.asarray(points, float)
        if not array.ndim or array.shape[-1] % 2 or not 0 <= batch < len(self._layers):
            raise InputError(f"expected pairs of x and y, and a batch within the view, got {array.shape} and {batch}")
        size = self._fed_size or size_of(self._layers[batch].window)
        window, inner, _ = map(np.array, self._framing(self._layers[batch], size))
        pixels = array.reshape(-1, 2) * (size if normalized else 1)
        return (window[:2] + (pixels - inner[:2]) * window[2:] / inner[2:]).reshape(array.shape)

    def _type(self) -> tuple[Shape, DType]:
        form = self._feed().form
        return form.shape, form.dtype

    def _known_layout(self) -> str:
        return self._asked_layout or "NCHW"

    def _picture(
        self,
        batch: int = 0,
        from_channel: int = 0,
        layout: str | None = None,
        scale: PerChannel | None = None,
        bias: PerChannel | None = None,
    ) -> tuple[Picture, int]:
        options = self._channels, self._size, self._scale, self._bias, self._frame, layout
        if len(self._layers) != 1 or batch or from_channel or any(one is not None for one in options):
            return super()._picture(batch, from_channel, layout, scale, bias)
        picture, count = self._layers[0].picture("shown"), self._layers[0].texels.channels  # straight from the source
        return coloured(picture, count, tuple(np.multiply(four(scale, 1), picture.scale)), four(bias, 0)), count

    def _computed(self) -> Held:
        """The source as it is now, tiled."""
        return evaluate(self._gpu, self._feed())

    def _feed(self, spec: Spec | None = None, range_: Range | None = None, batch: int = 0) -> Feed:
        """`batch` is a number of images to fill up to."""
        if not self._layers:
            raise DeviceError("expected a usable tensor, got one that is closed")
        layout, fixed = _declared(spec.shape if spec else None, self._asked_layout)
        each = fixed.get("C", 0 if "C" in layout else 1) // (len(self._layers) if self._stack == "channels" else 1)
        dtype = spec.dtype if spec else _FLOAT
        black, white = range_ or ((0, 255) if dtype == np.uint8 else (0, 1))
        numbers = four(self._scale, white - black), four(self._bias, black)
        parts, framings = [], []
        for layer in self._layers:
            own, channels = size_of(layer.window), self._channels or min(each, 4) or layer.texels.channels
            size = self._size or (fixed.get("W", own[0]), fixed.get("H", own[1]))
            drawn = self._frame is not None or size != own
            parts.append(
                _drawn(size, channels, layer.texels.swizzle) if drawn else layer.texels._replace(channels=channels)
            )
            framings.append((self._framing(layer, size), size) if drawn else None)
        self._fed_size, layers = size if spec else self._fed_size, self._layers
        spare = max(batch - len(parts), 0)

        def bind(role: Hashable) -> list[Any]:
            pairs = enumerate(zip(layers, framings, strict=True))
            textures = [_texture(self._gpu, (role, number), *pair) for number, pair in pairs]
            return [*numbers, *textures, *textures[:1] * spare]

        feed = Feed(
            Pictures((*parts, *parts[:1] * spare), layout, self._stack, dtype),
            bind,
            lambda: evaluate(self._gpu, feed).numpy(),
        )
        return feed

    def _framing(self, layer: Layer, size: Size) -> Framing:
        return self._frame(layer.window, size) if self._frame else Framing(layer.window, (0, 0, *size))


@lru_cache(maxsize=256)
def _declared(shape: tuple[int | str | None, ...] | None, layout: str | None) -> tuple[str, dict[str, int]]:
    """An input's layout, and its fixed sizes by letter."""
    layout = layout or input_layout(shape or ())
    pairs = zip(layout, shape, strict=True) if shape and len(layout) == len(shape) else []
    return layout, {letter: size for letter, size in pairs if isinstance(size, int)}


def whole(size: Size, lane: DType) -> Storage:
    """Of a picture that lies in the corner of a texture."""
    return storage_for((size[1], size[0], 4), lane, max(size), 2)


def _drawn(size: Size, channels: int, swizzle: str) -> Texels:
    return Texels(whole(size, _FLOAT), channels, "rrra" if channels == 1 and is_grey(swizzle) else "rgba")


def _texture(gpu: Device, role: Hashable, layer: Layer, framing: tuple[Framing, Size] | None) -> Any:
    if framing is None:
        return layer.picture(("resolved", role)).texture
    area, scratch = (0, 0, *framing[1]), gpu.scratch(("drawn", role), framing[1], "f4")
    draw(gpu, layer.picture("resolved"), Canvas(scratch, FLOATS, area, area), framing[0])
    return scratch
