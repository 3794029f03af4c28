"""Makes views of the host's textures, and of images."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from .compiler.tiling import Array, Shape, storage_for
from .conversions import PerChannel, Texels, check_choice, four, input_layout
from .errors import InputError
from .framing import FITS, checked_crop, framed
from .frontend.network import Spec
from .gl.context import Context, attach
from .gl.device import Device
from .gl.drawing import Framing, Light, Picture, Size, Window
from .gl.surfaces import Drawable, Surface, device_of
from .presenting import picture_of
from .tensor import as_array
from .transfer import Held
from .views import Layer, PictureView, whole

if TYPE_CHECKING:
    from PIL.Image import Image

_FLOAT = np.dtype(np.float32)


def _swizzled(texels: Texels, swizzle: str | None) -> Texels:
    if swizzle is None:
        return texels
    if not isinstance(swizzle, str) or not 1 <= len(swizzle) <= 4 or swizzle.strip("rgba01"):
        raise InputError(f"expected a swizzle of one to four of 'rgba01', got {swizzle!r}")
    letters = swizzle * 3 if len(swizzle) == 1 else swizzle
    chosen = (letters + "0001"[len(letters) :]).translate(str.maketrans("rgba", texels.swizzle))
    return texels._replace(channels=len(swizzle), swizzle=chosen)


def _frame(crop: object, fit: str, fill: PerChannel | None) -> Callable[[Window, Size], Framing] | None:
    check_choice("fit", fit, FITS)
    if crop is None and fit == "stretch":
        return None
    colour = (*four(fill, 0)[:3], four(fill, 0)[3] if np.asarray(fill).size == 4 else 1)
    return lambda window, size: framed(window, size, fit, colour)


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
    things = texture if isinstance(texture, list | tuple) else [texture]
    if len(devices := {device_of(thing, ctx) for thing in things}) != 1:
        raise InputError(f"expected one or more textures of one context, got {len(things)} that are not")
    window = None if crop is None else checked_crop(crop)
    with devices.pop() as gpu:
        surfaces = [Surface.of(gpu, thing, attachment) for thing in things]  # type: ignore[arg-type]
    layers = [_surface_layer(surface, origin == "bottom", linear, swizzle, window) for surface in surfaces]
    offset = any(surface.area[0] or surface.area[1] for surface in surfaces)  # the screen's viewport
    return PictureView(gpu, layers, channels, size, layout, scale, bias, stack, _frame(offset or window, fit, fill))


def _surface_layer(surface: Surface, flip: bool, linear: bool, swizzle: str | None, crop: Window | None) -> Layer:
    (x, y, width, height), kind = surface.area, surface.format
    if not width * height:
        raise InputError(f"expected a source with pixels in it, got one of {width}×{height}")
    # A blit, unlike a shader, gives the values of an sRGB surface as they are stored.
    light = Light.DECODED if kind.srgb and surface.is_plain else Light(linear and not kind.srgb)
    order = "rrr1" if surface.components == 1 else "rgba"
    texels = _swizzled(Texels(whole((width, height), kind.lane), surface.components, order, flip, light), swizzle)
    place = (x, y + height - 1) if flip else (x, y), -1 if flip else 1
    return Layer(
        texels,
        lambda role: Picture(surface.readable(role), kind.lane, (width, height), *place, light, texels.swizzle),
        crop,
    )


def blank_picture(gpu: Device, shape: Shape, spec: Spec) -> PictureView | None:
    """A view of an RGBA texture that gives an input of this shape, if one does."""
    sizes = dict(zip(input_layout(spec.shape or shape), shape, strict=False))
    if len(shape) != 4 or sizes["N"] != 1 or sizes["C"] > 4 or not 0 < min(shape) <= max(shape) <= gpu.max_texture_size:
        return None
    size = sizes["W"], sizes["H"]
    texels = Texels(whole(size, _FLOAT), sizes["C"], flip=True)
    return PictureView(gpu, [Layer(texels, lambda _: Picture(gpu.scratch("blank", (1, 1), "f1"), _FLOAT, size))])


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
    scales = tuple(1 if letter in "01" else 1 / white for letter in texels.swizzle)
    layer = Layer(
        texels, lambda _: picture_of(held, "HWC", 0, 0)[0]._replace(swizzle=texels.swizzle, scale=scales), window
    )
    return PictureView(gpu, [layer], channels, size, layout, scale, bias, frame=_frame(window, fit, fill))


def _pixels(image: Image | ArrayLike) -> Array:
    from PIL import Image, ImageOps

    if not isinstance(image, Image.Image):
        return as_array(image)
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip
        return np.asarray(image).clip(0, 65535).astype(np.uint16)
    kept = image.mode in ("L", "F") and not image.has_transparency_data
    return np.asarray(image if kept else image.convert("RGBA" if image.has_transparency_data else "RGB"))
