"""Makes views of the host's textures, and of images."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from .compiler.tiling import Array, Shape, storage_for
from .conversions import LAYOUTS, PerChannel, Texels, check_choice, four, input_layout
from .errors import InputError
from .framing import FITS, Frame, checked_crop, checked_size
from .frontend.network import Spec
from .gl.context import Context, attach
from .gl.device import Device
from .gl.drawing import Light, Size, Window
from .gl.formats import Format
from .gl.surfaces import Drawable, Rectangle, Surface, device_of
from .tensor import as_array
from .transfer import Held
from .views import Layer, PictureView, Request, whole

if TYPE_CHECKING:
    from PIL.Image import Image

_FLOAT = np.dtype(np.float32)
_DEFAULT = Request()


def _swizzled(texels: Texels, swizzle: str | None) -> Texels:
    if swizzle is None:
        return texels
    if not isinstance(swizzle, str) or not 1 <= len(swizzle) <= 4 or swizzle.strip("rgba01"):
        raise InputError(f"expected a swizzle of one to four of 'rgba01', got {swizzle!r}")
    letters = swizzle * 3 if len(swizzle) == 1 else swizzle
    chosen = (letters + "0001"[len(letters) :]).translate(str.maketrans("rgba", texels.swizzle))
    return texels._replace(channels=len(swizzle), swizzle=chosen)


def _request(
    channels: int | None,
    size: Size | None,
    layout: str | None,
    stack: str,
    cropped: bool,
    fit: str,
    fill: PerChannel | None,
) -> Request:
    if channels is None and size is None and layout is None and stack == "batch" and fit == "stretch" and not cropped:
        return _DEFAULT
    check_choice("channels", channels, [None, 1, 2, 3, 4])
    check_choice("layout", layout, [None, *LAYOUTS])
    check_choice("stack", stack, ["batch", "channels"])
    check_choice("fit", fit, FITS)
    *colour, alpha = four(fill, 0)
    frame = Frame(fit, (*colour, alpha if np.asarray(fill).size == 4 else 1)) if cropped or fit != "stretch" else None
    return Request(channels, None if size is None else checked_size(size), layout, stack, frame)


def from_texture(
    texture: Drawable | Sequence[Drawable],
    ctx: Context | None = None,
    *,
    channels: int | None = None,
    size: Size | None = None,
    layout: str | None = None,
    scale: PerChannel | None = None,
    bias: PerChannel | None = None,
    origin: str = "bottom",
    stack: str = "batch",
    linear: bool = False,
    swizzle: str | None = None,
    crop: Window | None = None,
    fit: str = "stretch",
    fill: PerChannel | None = None,
    attachment: int | str = 0,
) -> PictureView:
    """A tensor of `scale * colour + bias` that views a texture, or several, and reads it when it is used.

    What is not given comes from the model input that it feeds, else from the texture, as NCHW. `size` is
    (width, height), and `crop` is (x, y, width, height) from the top left. Several textures `stack` along "batch" or
    "channels". `linear` is for textures that hold linear light, which the model then sees encoded as sRGB.
    """
    check_choice("origin", origin, ["bottom", "top"])
    things: Any = texture if isinstance(texture, (list, tuple)) else [texture]
    if not things:
        raise InputError("expected one or more textures, got none")
    gpu, layers, window = device_of(things[0], ctx), [], None if crop is None else checked_crop(crop)
    cropped = crop is not None
    for thing in things:
        surface = Surface.of(gpu, thing, attachment)
        cropped = cropped or any(surface.area[:2])  # the screen's viewport may start anywhere
        texels = _texels(surface.area, surface.format, surface.is_plain, origin == "bottom", bool(linear))
        layers.append(Layer(_swizzled(texels, swizzle), window or (0, 0, *surface.area[2:]), surface))
    return PictureView(gpu, layers, _request(channels, size, layout, stack, cropped, fit, fill), scale, bias)


@lru_cache(maxsize=64)
def _texels(area: Rectangle, kind: Format, is_plain: bool, flip: bool, linear: bool) -> Texels:
    if not area[2] * area[3]:
        raise InputError(f"expected a source with pixels in it, got one of {area[2]}×{area[3]}")
    # A blit, unlike a shader, gives the values of an sRGB surface as they are stored.
    light = Light.DECODED if kind.srgb and is_plain else Light(linear and not kind.srgb)
    return Texels(whole(area[2:], kind.lane), kind.components, "rrr1" if kind.components == 1 else "rgba", flip, light)


def blank_picture(gpu: Device, shape: Shape, spec: Spec) -> PictureView | None:
    """A view of an RGBA texture that gives an input of this shape, if one does."""
    sizes = dict(zip(input_layout(spec.shape or shape), shape, strict=False))
    if len(shape) != 4 or sizes["N"] != 1 or sizes["C"] > 4 or not 0 < min(shape) <= max(shape) <= gpu.max_texture_size:
        return None
    size = sizes["W"], sizes["H"]
    texels = Texels(whole(size, _FLOAT), sizes["C"], flip=True)
    unread: Any = None  # it serves only for its form
    return PictureView(gpu, [Layer(texels, (0, 0, *size), unread)], _DEFAULT)


def from_image(
    image: Image | ArrayLike,
    ctx: Context | None = None,
    *,
    order: str = "rgb",
    channels: int | None = None,
    size: Size | None = None,
    layout: str | None = None,
    scale: PerChannel | None = None,
    bias: PerChannel | None = None,
    swizzle: str | None = None,
    crop: Window | None = None,
    fit: str = "stretch",
    fill: PerChannel | None = None,
) -> PictureView:
    """As `from_texture`, for a Pillow image or an array of (height, width[, channels]) with its top row first.

    Unsigned integers span black to white, and floats go from 0 to 1. `order` is that of the array's channels.
    """
    check_choice("order", order, ["rgb", "bgr"])
    array, gpu, window = _pixels(image), attach(ctx), None if crop is None else checked_crop(crop)
    if array.ndim not in (2, 3) or array.dtype.kind not in "buf" or not array.size or np.atleast_3d(array).shape[2] > 4:
        raise InputError(
            "expected an image of unsigned integers or floats as (height, width) or (height, width, 1 to 4), "
            f"got {Spec(array.shape, array.dtype)}"
        )
    array = np.atleast_3d(array)
    held = Held.blank(gpu, storage_for(array.shape, array.dtype, gpu.max_texture_size, 2), array.dtype).upload(array)
    white, components = np.iinfo(array.dtype).max if array.dtype.kind == "u" else 1, array.shape[2]
    stored = ("rrr1", "rrrg", f"{order}1", f"{order}a")[components - 1]  # two are grey with alpha
    texels = _swizzled(Texels(held.storage, 4 if components == 2 else components, stored, white=white), swizzle)
    layer = Layer(texels, window or (0, 0, array.shape[1], array.shape[0]), held)
    return PictureView(
        gpu, [layer], _request(channels, size, layout, "batch", crop is not None, fit, fill), scale, bias
    )


def _pixels(image: Image | ArrayLike) -> Array:
    from PIL import Image, ImageOps

    if not isinstance(image, Image.Image):
        return as_array(image)
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip
        return np.asarray(image).clip(0, 65535).astype(np.uint16)
    kept = image.mode in ("L", "F") and not image.has_transparency_data
    return np.asarray(image if kept else image.convert("RGBA" if image.has_transparency_data else "RGB"))
