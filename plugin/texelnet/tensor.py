"""Tensors on the GPU, and their way out to textures, images and arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import conversions, transfer
from .compiler.tiling import Array, DType, Shape, Storage, Tiling, overflow
from .conversions import PerChannel, Range, check_choice, four
from .errors import DeviceError, InputError
from .expression import Expression, parameter, stored
from .frontend.network import Spec
from .gl.context import Context, attach
from .gl.device import Device
from .gl.device import Texture as OwnedTexture
from .gl.surfaces import Framebuffer, Texture
from .transfer import present, storage_for

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_RANK = 8


@dataclass(frozen=True)
class Meaning:
    """What is known of a tensor as a picture."""

    layout: str | None = None
    range: Range | None = None


_UNKNOWN = Meaning()


class Tensor:
    """An array in a texture: four channels to a texel, and a tile for each image and channel slice."""

    device = "gpu"

    def __init__(
        self,
        array: ArrayLike,
        ctx: Context | None = None,
        *,
        device: str = "gpu",
        name: str | None = None,
        max_texture_size: int | None = None,
    ) -> None:
        check_choice("device", device, ["gpu"])
        array, gpu = as_array(array), attach(ctx)
        limit = gpu.target(max_texture_size=max_texture_size).max_texture_size
        self._allocate(gpu, storage_for(array.shape, array.dtype, limit), array.dtype, name=name)
        self.upload(array)

    @classmethod
    def zeros(
        cls,
        shape: int | Sequence[int],
        dtype: DTypeLike = np.float32,
        ctx: Context | None = None,
        **options: Any,
    ) -> Tensor:
        return Tensor(np.broadcast_to(np.zeros((), dtype), shape), ctx, **options)

    @staticmethod
    def _blank(
        gpu: Device,
        storage: Storage,
        dtype: DType,
        meaning: Meaning = Meaning(),
        name: str | None = None,
        texture: OwnedTexture | None = None,
    ) -> Tensor:
        tensor = Tensor.__new__(Tensor)
        tensor._allocate(gpu, storage, dtype, meaning, name, texture)
        return tensor

    def _allocate(
        self,
        gpu: Device,
        storage: Storage,
        dtype: DType,
        meaning: Meaning = Meaning(),
        name: str | None = None,
        texture: OwnedTexture | None = None,
    ) -> None:
        self._gpu, self._storage, self._dtype, self._meaning, self.name = gpu, storage, dtype, meaning, name
        self._ending = "closed"
        self._texture = texture
        if texture is None:
            with gpu:
                self._texture = gpu.texture(storage.tiling.size, storage.lane)

    @property
    def shape(self) -> Shape:
        return self._storage.tiling.shape

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def tiling(self) -> Tiling:
        return self._storage.tiling

    @property
    def texture(self) -> Texture:
        if self._texture is None:
            raise DeviceError(f"expected a usable tensor, got one that is {self._ending}")
        return self._texture.object

    def __repr__(self) -> str:
        name = f" {self.name!r}" if self.name else ""
        return f"<Tensor{name} {Spec(self.shape, self.dtype)}, {self._whereabouts()}>"

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a tensor on the GPU cannot be seen as an array without a copy")
        return np.asarray(self.numpy(), dtype)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._texture = None
        self._gpu.collect()

    def to(self, device: str) -> Tensor:
        check_choice("device", device, ["gpu"])
        return self

    def upload(self, array: ArrayLike) -> None:
        """Replace the contents by an array of the same shape and dtype."""
        array = as_array(array)
        if (array.shape, array.dtype) != (self.shape, self.dtype):
            raise InputError(f"expected {Spec(self.shape, self.dtype)}, got {Spec(array.shape, array.dtype)}")
        with self._gpu as gpu:
            transfer.upload(gpu, array, self._storage, self.texture)

    def numpy(self) -> Array:
        """A copy. Waits for the GPU."""
        with self._gpu as gpu:
            return transfer.download(gpu, self.texture, self._storage, self.dtype)

    def copy(self) -> Tensor:
        """A tensor of its own with the same contents, made on the GPU."""
        return evaluate(self._gpu, self._expression(), self._storage, self._meaning)

    def to_texture(
        self,
        target: Texture | Framebuffer,
        *,
        batch: int = 0,
        from_channel: int = 0,
        layout: str | None = None,
        scale: PerChannel | None = None,
        bias: PerChannel | None = None,
        lut: Tensor | ArrayLike | None = None,
        origin: str = "bottom",
        swizzle: str = "rgba",
        mask: str = "rgba",
        linear: bool = False,
    ) -> None:
        """Write `scale * value + bias` of one image to a texture or framebuffer, resampled to its size.

        `lut` is a colour table indexed [blue, green, red]. `swizzle` names the source of each component
        ("rgba01"), and `mask` the components to write. `linear` is for targets that hold linear light.
        """
        with self._gpu as gpu:
            picture = self._picture(batch, from_channel, layout, scale, bias)
            if lut is not None:
                table = lut._expression() if isinstance(lut, Tensor) else _table(gpu, as_array(lut))
                picture = picture.then(conversions.graded, table)
            present(gpu, picture, target, origin, swizzle, mask, linear)

    def to_image(
        self,
        *,
        batch: int = 0,
        from_channel: int = 0,
        layout: str | None = None,
        scale: PerChannel | None = None,
        bias: PerChannel | None = None,
    ) -> Image:
        """One image as a Pillow image: grey from one channel, RGBA from four, else RGB."""
        image = photograph(self._gpu, self._picture(batch, from_channel, layout, scale, bias))
        channels = conversions.sizes_by_letter(self.shape, layout or self._layout())["C"] - from_channel
        return image.getchannel(0) if channels == 1 else image.convert("RGB") if channels < 4 else image

    def _picture(
        self,
        batch: int = 0,
        from_channel: int = 0,
        layout: str | None = None,
        scale: PerChannel | None = None,
        bias: PerChannel | None = None,
    ) -> Expression:
        black, white = self._meaning.range or (0, 1)
        numbers = parameter(four(scale, 1 / (white - black))), parameter(four(bias, -black / (white - black)))
        options = {"layout": layout or self._layout(), "batch": batch, "from_channel": from_channel}
        return self._expression().then(conversions.to_picture, *numbers, **options)

    def _layout(self) -> str:
        if layout := self._meaning.layout or conversions.guess_layout(self.shape):
            return layout
        raise InputError(f"expected a layout such as 'NCHW' or 'NHWC', since the shape {self.shape} does not tell")

    def _expression(self, spec: Spec | None = None, range_: Range | None = None) -> Expression:
        """How to read this tensor, as the model input that has this type and range, if any."""
        return stored(self.texture, self._storage, self.dtype)

    def _whereabouts(self) -> str:
        width, height = self.tiling.size
        return f"in a {width}×{height} texture" if self._texture else self._ending


def as_array(value: ArrayLike) -> Array:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"expected an array, got {type(value).__name__}: {error}") from None
    if array.dtype.kind == "O":
        raise InputError(f"expected a tensor or an array of numbers, got {type(value).__name__}")
    if array.ndim > MAX_RANK:
        raise InputError(f"expected at most {MAX_RANK} axes, got the shape {array.shape}")
    if problem := overflow(array):
        raise InputError(problem)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def evaluate(gpu: Device, expression: Expression, storage: Storage, meaning: Meaning = _UNKNOWN) -> Tensor:
    with gpu:
        result = Tensor._blank(gpu, storage, expression.type[1], meaning)
        transfer.evaluate(gpu, expression, storage, result.texture)
        return result


def photograph(gpu: Device, picture: Expression) -> Image:
    from PIL.Image import fromarray

    pixels = picture.then(conversions.to_bytes)
    with evaluate(gpu, pixels, storage_for(*pixels.type, gpu.max_texture_size, axis=2)) as tensor:
        return fromarray(tensor.numpy())


def _table(gpu: Device, array: Array) -> Expression:
    storage = storage_for(array.shape, array.dtype, gpu.max_texture_size, max(array.ndim - 1, 0))
    texture = transfer.scratch(gpu, storage)
    transfer.upload(gpu, array, storage, texture)
    return stored(texture, storage, array.dtype)
