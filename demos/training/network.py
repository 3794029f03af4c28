"""A small U-net whose styles share every filter and differ only in their norms (Dumoulin et al., 2017)."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

Style = Sequence[Tensor]  # the scales and the shifts of all channels of all layers

_WIDTHS = (16, 32, 48, 64)  # from the full size to an eighth; multiples of 4 fill their texels
_EPSILON = 1e-3  # while training; see calming.py


def _conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, bias: bool = False) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=bias, padding_mode="reflect")


class Layer(nn.Module):
    """A convolution, a norm, and the scale and shift that its own columns of `style` hold."""

    columns: slice

    def __init__(self, conv: nn.Conv2d, normalize: bool = True) -> None:
        super().__init__()
        self.conv = conv
        self.norm = nn.InstanceNorm2d(conv.out_channels, _EPSILON) if normalize else nn.Identity()

    def forward(self, x: Tensor, style: Style) -> Tensor:
        scale, shift = (part[:, self.columns] for part in style)
        return self.norm(self.conv(x)) * scale + shift


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = (Layer(_conv(width, width)) for _ in range(2))

    def forward(self, x: Tensor, style: Style) -> Tensor:
        return x + self.second(self.first(x, style).relu(), style)


class StyleNetwork(nn.Module):
    """`style_weights` has one number for each style, or a row of them for each image. One style needs none."""

    def __init__(self, styles: int) -> None:
        super().__init__()
        # With no norm, the stem carries the picture's own colours and brightness to the last layer.
        self.stem = Layer(_conv(3, _WIDTHS[0], 5), normalize=False)
        self.downs = nn.ModuleList(Layer(_conv(a, b, stride=2)) for a, b in pairwise(_WIDTHS))
        self.ups = nn.ModuleList(Layer(_conv(a, b)) for a, b in pairwise(_WIDTHS[::-1]))
        # Residual blocks go before each step up, where the picture is small enough for them to be cheap.
        self.stages = nn.ModuleList(
            nn.ModuleList(_Residual(width) for _ in range(blocks))
            for width, blocks in zip(_WIDTHS[:0:-1], (2, 2, 0), strict=True)
        )
        self.head = _conv(_WIDTHS[0], 3, 5, bias=True)
        # All layers share two tables, so that blending the styles costs two dispatches instead of thirty.
        channels = 0
        for layer in self.modules():
            if isinstance(layer, Layer):
                layer.columns = slice(channels, channels := channels + layer.conv.out_channels)
        self.scales = nn.Parameter(torch.ones(styles, channels))
        self.shifts = nn.Parameter(torch.zeros(styles, channels))

    def forward(self, image: Tensor, style_weights: Tensor | None = None) -> Tensor:
        weights = torch.ones(1, device=image.device) if style_weights is None else style_weights
        style = [(weights @ table).reshape(-1, table.shape[1], 1, 1) for table in (self.scales, self.shifts)]
        x, skips = self.stem(image * 4 - 2, style).relu(), []
        for down in self.downs:
            skips.append(x)
            x = down(x, style).relu()
        for stage, up, skip in zip(self.stages, self.ups, reversed(skips), strict=True):
            for block in stage:
                x = block(x, style)
            x = up(functional.interpolate(x, scale_factor=2), style).relu()
            x = x[:, :, : skip.shape[2], : skip.shape[3]] + skip  # an odd size was rounded up on the way down
        return self.head(x).float().sigmoid()
