"""Picture files, still or animated. In between, a picture is upright and in sRGB."""

from __future__ import annotations

import io
from collections.abc import Generator, Sequence
from pathlib import Path

from PIL import Image, ImageCms, ImageOps, ImageSequence

from ..errors import InputError
from .terminal import progress, warn

_WITH_ALPHA = {"AVIF", "DDS", "GIF", "ICNS", "ICO", "JPEG2000", "PNG", "QOI", "SGI", "TGA", "TIFF", "WEBP"}
# Other formats use frames for previews, layers or a phone's depth map.
_WITH_FRAMES = {"AVIF", "GIF", "PNG", "TIFF", "WEBP"}
_OPTIONS: dict[str, dict[str, int]] = {
    "AVIF": {"quality": 90},
    "GIF": {"disposal": 2},  # or earlier frames show through transparent pixels
    "JPEG": {"quality": 95},
    "WEBP": {"quality": 95},
}


def format_of(path: Path) -> str | None:
    return Image.registered_extensions().get(path.suffix.lower())


def is_readable(path: Path) -> bool:
    return format_of(path) in Image.OPEN and format_of(path) not in ("BUFR", "GRIB", "HDF5", "MPEG")


def is_writable(path: Path) -> bool:
    return format_of(path) in Image.SAVE


def has_frames(path: Path) -> bool:
    return format_of(path) in _WITH_FRAMES


def frames(path: Path) -> Generator[Image.Image]:
    try:
        with Image.open(path) as image:
            count = getattr(image, "n_frames", 1) if image.format in _WITH_FRAMES else 1
            for frame in progress(ImageSequence.Iterator(image) if count > 1 else [image], "frame", count):
                frame.load()
                yield _as_seen(frame, path)
    except Exception as error:  # on a damaged file, Pillow's decoders raise errors of many kinds
        raise InputError(f"expected a picture, but cannot read {str(path)!r}: {error}") from None


def write(path: Path, images: Sequence[Image.Image]) -> None:
    kind = str(format_of(path))
    if kind not in _WITH_ALPHA and images[0].mode == "RGBA":
        if images[0].getchannel("A").getextrema() != (255, 255):
            warn(f"{path.name!r} cannot hold transparency, and so gets a white background")
        images = [Image.alpha_composite(Image.new("RGBA", one.size, "white"), one).convert("RGB") for one in images]
    options: dict[str, object] = {**_OPTIONS.get(kind, {})}
    if len(images) > 1:
        if any(image.mode == "RGBA" for image in images):
            images = [image.convert("RGBA") for image in images]
        durations = [round(image.info.get("duration", 100)) for image in images]
        options |= {"save_all": True, "append_images": images[1:], "duration": durations}
        # Without a count, an animation plays once. GIF says that by having none.
        options |= {"loop": images[0].info.get("loop", None if kind == "GIF" else 1)}
    try:
        images[0].save(path, kind, **options)
    except ValueError as error:
        raise InputError(f"cannot write {path.name!r}: {error}") from None


def _as_seen(image: Image.Image, path: Path) -> Image.Image:
    """In a mode that resamples well, with only its timing as `info`."""
    upright = ImageOps.exif_transpose(image)
    grey = Image.getmodebase(image.mode) == "L"
    if image.mode == "F" or image.mode.startswith("I"):  # 8-bit modes would clip these
        colours = upright.convert("F" if image.mode == "F" else "I")
    else:
        colours = upright.convert("RGBA") if image.has_transparency_data else upright
        colours = colours.convert("CMYK" if image.mode == "CMYK" else "L" if grey else "RGB")
    if profile := image.info.get("icc_profile"):
        try:
            colours = _in_srgb(colours, ImageCms.ImageCmsProfile(io.BytesIO(profile)))
        except (OSError, ImageCms.PyCMSError) as error:
            warn(f"taking {str(path)!r} as sRGB, since its colour profile is unusable: {error}")
    if image.has_transparency_data and colours.mode != "I":
        colours = colours.convert("RGB")
        colours.putalpha(upright.convert("RGBA").getchannel("A"))
    seen = colours.convert("RGB") if colours.mode == "CMYK" else colours
    seen.info = {key: image.info[key] for key in ("duration", "loop") if key in image.info}
    return seen


def _in_srgb(image: Image.Image, profile: ImageCms.ImageCmsProfile) -> Image.Image:
    space = profile.profile.xcolor_space.strip()
    if image.mode not in {"GRAY": ("L", "I"), "RGB": ("RGB",), "CMYK": ("CMYK",)}.get(space, ()):
        return image  # the profile is left over from before a conversion
    image = image.convert("I;16") if image.mode == "I" else image
    transform = ImageCms.buildTransform(profile, ImageCms.createProfile("sRGB"), image.mode, "RGB")
    return transform.apply(image)
