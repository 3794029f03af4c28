"""The host's textures and framebuffers, as things to read pictures from and write them to."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import moderngl
import numpy as np

from ..compiler.tiling import DType, Storage, Tiling
from ..errors import DeviceError, InputError
from . import api
from .context import attach
from .device import Device

Texture = moderngl.Texture
Framebuffer = moderngl.Framebuffer

_SRGB_FORMATS = {0x8C40, 0x8C41, 0x8C42, 0x8C43}
_BYTE_FORMATS = {0x8051, 0x8058, *_SRGB_FORMATS}  # RGB8, RGBA8
# What a shader can write as an image: R, RG and RGBA of each of moderngl's types.
_IMAGE_FORMATS = {
    "f1": (0x8229, 0x822B, 0x8058),
    "f2": (0x822D, 0x822F, 0x881A),
    "f4": (0x822E, 0x8230, 0x8814),
    "nu2": (0x822A, 0x822C, 0x805B),
    "u1": (0x8232, 0x8238, 0x8D7C),
    "u2": (0x8234, 0x823A, 0x8D76),
    "u4": (0x8236, 0x823C, 0x8D70),
    "i1": (0x8231, 0x8237, 0x8D8E),
    "i2": (0x8233, 0x8239, 0x8D88),
    "i4": (0x8235, 0x823B, 0x8D82),
}


def device_of(thing: object) -> Device:
    if not isinstance(thing, Texture | Framebuffer):
        raise InputError(f"expected a moderngl texture or framebuffer, got {type(thing).__name__}")
    return attach(thing.ctx)


def _lane(dtype: str) -> DType:
    """What a shader sees of a moderngl type: normalized and float formats are all floats."""
    return np.dtype(dtype if dtype[0] in "iu" else "f4")


def _storage(size: tuple[int, ...], lane: DType) -> Storage:
    width, height = size
    return Storage(Tiling((height, width, 4), 2, max(width, height)), lane)


def _check_alive(thing: Texture | Framebuffer | moderngl.Renderbuffer) -> None:
    if isinstance(thing.mglo, moderngl.InvalidObject):
        raise InputError(f"expected a live {type(thing).__name__.lower()}, got one that was released")


class Source:
    """A texture to read."""

    def __init__(self, thing: Texture | Framebuffer) -> None:
        self.device = device_of(thing)
        texture = (thing.color_attachments or [None])[0] if isinstance(thing, Framebuffer) else thing
        if not isinstance(texture, Texture) or texture.samples:
            raise InputError("expected a texture, or a framebuffer with one, that is not multisampled")
        self._texture = texture
        self.components = texture.components
        self.storage = _storage(texture.size, _lane(texture.dtype))
        with self.device:
            self.srgb = self.device.texture_parameter(self.texture, api.TEXTURE_INTERNAL_FORMAT) in _SRGB_FORMATS

    @property
    def texture(self) -> Texture:
        _check_alive(self._texture)
        return self._texture


@dataclass
class Surface:
    """A place to write. Where a shader cannot write it as an image, a scratch texture is blitted to it."""

    device: Device
    attachment: Texture | moderngl.Renderbuffer | Framebuffer
    area: tuple[int, ...]
    dtype: str
    srgb: bool = False
    direct: bool = False

    @classmethod
    def of(cls, device: Device, target: Texture | Framebuffer) -> Surface:
        if device_of(target) is not device:
            raise DeviceError("expected a target in the tensor's own OpenGL context, got one from another")
        _check_alive(target)
        attachment = (
            target.color_attachments[0] if isinstance(target, Framebuffer) and target.color_attachments else target
        )
        if isinstance(attachment, Framebuffer):
            # OpenGL cannot tell the window's size, but a program keeps the screen's viewport at it.
            x, y, width, height = (0, 0, *attachment.size) if attachment.glo else attachment.viewport
            return cls(device, attachment, (x, y, width, height), "f4")
        _check_alive(attachment)
        if attachment.depth:
            raise InputError("expected a colour target, got a depth buffer")
        gl, area, dtype = device.gl, (0, 0, *attachment.size), attachment.dtype
        wide = dtype if dtype[0] in "iu" or dtype == "f1" else "f4"
        if not isinstance(attachment, Texture) or attachment.samples:
            return cls(device, attachment, area, wide)
        internal = device.texture_parameter(attachment, api.TEXTURE_INTERNAL_FORMAT)
        # An image must be a complete texture, which one that filters between missing mipmaps is not.
        filters = (api.NEAREST,) if dtype[0] in "iu" else (api.NEAREST, api.LINEAR)
        complete = gl.ask(gl.GetTexParameteriv, api.TEXTURE_2D, api.TEXTURE_MIN_FILTER) in filters
        direct = complete and internal in _IMAGE_FORMATS.get(dtype, ())
        wide = "f4" if wide == "f1" and internal not in _BYTE_FORMATS else wide
        return cls(device, attachment, area, wide, internal in _SRGB_FORMATS, direct)

    @property
    def storage(self) -> Storage:
        return _storage(self.area[2:], _lane(self.dtype))

    @contextmanager
    def image(self, keep: bool) -> Iterator[Texture]:
        """The texture to write. With `keep`, it starts with what the surface shows."""
        if self.direct:
            assert isinstance(self.attachment, Texture)
            yield self.attachment
            return
        device, size = self.device, self.area[2:]
        scratch = device.scratch.obtain((size, self.dtype), lambda: device.texture(size, self.dtype)).object
        device.guard.blit()
        if keep:
            self._blit(scratch, api.DRAW_FRAMEBUFFER, api.READ_FRAMEBUFFER)
        yield scratch
        self._blit(scratch, api.READ_FRAMEBUFFER, api.DRAW_FRAMEBUFFER)

    def _blit(self, scratch: Texture, scratch_side: int, own_side: int) -> None:
        gl, (x, y, width, height) = self.device.gl, self.area
        sides = [(scratch_side, scratch), (own_side, self.attachment)]
        for name, (side, thing) in zip(self.device.framebuffers, sides, strict=True):
            gl.BindFramebuffer(side, thing.glo if isinstance(thing, Framebuffer) else name)
            if isinstance(thing, Texture):
                gl.FramebufferTexture(side, api.COLOR_ATTACHMENT0, thing.glo, 0)
            elif isinstance(thing, moderngl.Renderbuffer):
                gl.FramebufferRenderbuffer(side, api.COLOR_ATTACHMENT0, api.RENDERBUFFER, thing.glo)
        complete = gl.CheckFramebufferStatus(own_side) == api.FRAMEBUFFER_COMPLETE
        if complete:
            corners = {scratch_side: (0, 0, width, height), own_side: (x, y, x + width, y + height)}
            areas = (*corners[api.READ_FRAMEBUFFER], *corners[api.DRAW_FRAMEBUFFER])
            gl.BlitFramebuffer(*areas, api.COLOR_BUFFER_BIT, api.NEAREST)
        for side, thing in sides:  # an attachment would keep a texture alive after its release
            if not isinstance(thing, Framebuffer):
                gl.FramebufferTexture(side, api.COLOR_ATTACHMENT0, 0, 0)
        if not complete:
            raise InputError(f"expected a target that {self.device.name} can draw to, got an incomplete one")
