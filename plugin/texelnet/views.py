"""Textures and images seen as tensors. They are read inside the first kernel that uses them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from . import conversions
from .compiler import pictures
from .compiler.tiling import Array, DType, Shape, Storage, Tiling
from .conversions import LAYOUTS, PerChannel, Range, check_choice, four
from .errors import DeviceError, InputError
from .expression import Expression, parameter, stored
from .frontend.network import Spec
from .gl.context import Context, attach
from .gl.device import Device
from .gl.surfaces import Framebuffer, Source, Texture
from .tensor import Tensor, as_array
from .transfer import Held, storage_for

if TYPE_CHECKING:
    from PIL.Image import Image

_ORDERS = {"rgb": "rgba", "bgr": "bgra"}


@dataclass(frozen=True)
class Layer:
    """One source of a view."""

    picture: Callable[[], Expression]
    components: int
    grey: bool
    size: tuple[int, int]


class PictureView(Tensor):
    def __init__(
        self,
        gpu: Device,
        layers: Sequence[Layer],
        channels: int | None = None,
        size: tuple[int, int] | None = None,
        layout: str | None = None,
        scale: PerChannel | None = None,
        bias: PerChannel | None = None,
        stack: str = "batch",
    ) -> None:
        check_choice("channels", channels, [None, 1, 2, 3, 4])
        check_choice("layout", layout, [None, *LAYOUTS])
        check_choice("stack", stack, ["batch", "channels"])
        if size is not None and (np.shape(size) != (2,) or np.asarray(size).dtype.kind != "i" or min(size) < 1):
            raise InputError(f"expected a size of two positive integers, width and height, got {size!r}")
        self._gpu, self._layers, self._stack = gpu, list(layers), stack
        self._channels, self._size, self._scale, self._bias = channels, size, scale, bias
        self._asked_layout, self._content = layout, "a view of a picture"

    def close(self) -> None:
        super().close()
        self._layers = []

    def upload(self, array: ArrayLike) -> None:
        raise InputError("expected a tensor with storage of its own to upload to, got a view of a picture")

    def copy(self) -> Tensor:
        return Tensor._of(self._gpu, self._computed())

    def _type(self) -> tuple[Shape, DType]:
        return self._expression().type

    def _known_layout(self) -> str:
        return self._asked_layout or "NCHW"

    def _computed(self) -> Held:
        """The source as it is now, tiled."""
        (shape, dtype), axis = self._type(), self._known_layout().find("C")
        storage = storage_for(shape, dtype, self._gpu.max_texture_size, axis if axis >= 0 else None)
        return Held.blank(self._gpu, storage, dtype, storage.tiling.axis).fill(self._expression())

    def _expression(self, spec: Spec | None = None, range_: Range | None = None) -> Expression:
        if not self._layers:
            raise DeviceError("expected a usable tensor, got one that is closed")
        declared = spec.shape if spec and spec.shape else ()
        layout = self._asked_layout or input_layout(declared)
        pairs = zip(layout, declared, strict=True) if len(layout) == len(declared) else []
        fixed = {letter: size for letter, size in pairs if isinstance(size, int)}
        each = fixed.get("C", 0 if "C" in layout else 1) // (len(self._layers) if self._stack == "channels" else 1)
        dtype = spec.dtype if spec else np.dtype(np.float32)
        black, white = range_ or ((0, 255) if dtype == np.uint8 else (0, 1))
        numbers = parameter(four(self._scale, white - black)), parameter(four(self._bias, black))
        parts = []
        for layer in self._layers:
            width, height = self._size or (fixed.get("W", layer.size[0]), fixed.get("H", layer.size[1]))
            channels = self._channels or min(each, 4) or layer.components
            picture = layer.picture().then(pictures.resized, size=(int(width), int(height)))
            parts.append(picture.then(conversions.to_channels, *numbers, channels=channels, grey=layer.grey))
        return Expression(conversions.assemble, *parts, layout=layout, stack=self._stack, dtype=dtype)

    def __repr__(self) -> str:
        return f"<Tensor {Spec(self.shape, self.dtype)}, a view of a picture>" if self._layers else "<Tensor, closed>"


def input_layout(shape: Sequence[int | str | None]) -> str:
    """How a model's input holds a picture: channels first, unless its shape says otherwise."""
    return conversions.guess_layout(shape) or ("CHW" if len(shape) == 3 else "NCHW")


def from_texture(
    texture: Texture | Framebuffer | Sequence[Texture | Framebuffer],
    *,
    channels: int | None = None,
    size: tuple[int, int] | None = None,
    layout: str | None = None,
    scale: PerChannel | None = None,
    bias: PerChannel | None = None,
    origin: str = "bottom",
    stack: str = "batch",
    linear: bool = False,
) -> PictureView:
    """A tensor of `scale * colour + bias` that views a texture, or several, and reads it when it is used.

    What is not given comes from the model input that it feeds, else from the texture, as NCHW. `size` is
    (width, height). Several textures `stack` along "batch" or "channels". `linear` is for textures that
    hold linear light, which the model then sees encoded as sRGB.
    """
    check_choice("origin", origin, ["bottom", "top"])
    sources = [Source(one) for one in (texture if isinstance(texture, list | tuple) else [texture])]  # type: ignore[arg-type]
    if len({source.device for source in sources}) != 1:
        raise InputError(f"expected one or more textures of one context, got {len(sources)} that are not")

    def layer(source: Source) -> Layer:
        def picture() -> Expression:
            return _texture_picture(source.texture, source.storage, source.components, source.srgb, linear, origin)

        return Layer(picture, source.components, source.components == 1, source.storage.tiling.size)

    return PictureView(sources[0].device, list(map(layer, sources)), channels, size, layout, scale, bias, stack)


def _texture_picture(
    texture: object,
    storage: Storage,
    components: int = 4,
    srgb: bool = False,
    linear: bool = False,
    origin: str = "bottom",
) -> Expression:
    options = {"srgb": srgb or linear, "flip": origin == "bottom", "white": 1, "order": "rgba"}
    texels = stored(texture, storage, storage.lane)
    picture = texels.then(conversions.decode, components=1 if components == 1 else 4, **options)
    return picture.then(conversions.snap_to_bytes) if srgb else picture


def blank_picture(gpu: Device, shape: Shape, spec: Spec) -> PictureView | None:
    """A view of an RGBA texture that gives an input of this shape, if one does."""
    sizes = dict(zip(input_layout(spec.shape or shape), shape, strict=False))
    if len(shape) != 4 or sizes["N"] != 1 or sizes["C"] > 4 or not 0 < min(shape) <= max(shape) <= gpu.max_texture_size:
        return None
    size = sizes["W"], sizes["H"]
    blank, storage = gpu.texture(size, "f1"), Storage(Tiling((*size[::-1], 4), 2, max(size)), np.dtype(np.float32))
    return PictureView(gpu, [Layer(lambda: _texture_picture(blank.object, storage), sizes["C"], False, size)])


def from_image(
    image: Image | ArrayLike,
    ctx: Context | None = None,
    *,
    order: str = "rgb",
    channels: int | None = None,
    size: tuple[int, int] | None = None,
    layout: str | None = None,
    scale: PerChannel | None = None,
    bias: PerChannel | None = None,
) -> PictureView:
    """As `from_texture`, for a Pillow image or an array of (height, width[, channels]) with its top row first.

    Unsigned integers span black to white, and floats go from 0 to 1. `order` is that of the array's channels.
    """
    check_choice("order", order, list(_ORDERS))
    array, gpu = _pixels(image), attach(ctx)
    if array.ndim not in (2, 3) or array.dtype.kind not in "buf" or not array.size or np.atleast_3d(array).shape[2] > 4:
        raise InputError(
            "expected an image of unsigned integers or floats as (height, width) or (height, width, 1 to 4), "
            f"got {Spec(array.shape, array.dtype)}"
        )
    array = np.atleast_3d(array)
    height, width, components = array.shape
    texels = Held.blank(gpu, storage_for(array.shape, array.dtype, gpu.max_texture_size, 2), array.dtype).upload(array)
    white = np.iinfo(array.dtype).max if array.dtype.kind == "u" else 1
    options = {
        "components": components,
        "srgb": False,
        "flip": False,
        "white": white,
        "order": _ORDERS[order],
    }
    layer = Layer(
        lambda: texels.expression().then(conversions.decode, **options),
        4 if components == 2 else components,  # grey with alpha
        components < 3,
        (width, height),
    )
    return PictureView(gpu, [layer], channels, size, layout, scale, bias)


def _pixels(image: Image | ArrayLike) -> Array:
    from PIL import Image, ImageOps

    if not isinstance(image, Image.Image):
        return as_array(image)
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip
        return np.asarray(image).clip(0, 65535).astype(np.uint16)
    kept = image.mode in ("L", "F") and not image.has_transparency_data
    return np.asarray(image if kept else image.convert("RGBA" if image.has_transparency_data else "RGB"))
