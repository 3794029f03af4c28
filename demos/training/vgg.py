"""VGG16's features, in which the loss compares pictures."""

from __future__ import annotations

import torch
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from torch import Tensor, nn

from .errors import TrainingError

_REPOSITORY = "timm/vgg16.tv_in1k"
_BLOCKS = ((3, 64, 2), (64, 128, 2), (128, 256, 3), (256, 512, 3))  # inputs, outputs, convolutions


class Vgg(nn.Module):
    """Gives relu1_2, relu2_2, relu3_3 and relu4_3, or the first `depth` of them."""

    def __init__(self, path: str | None = None) -> None:
        super().__init__()
        self.features, self.taps = nn.Sequential(), []
        for inputs, outputs, convolutions in _BLOCKS:
            for width in [inputs] + [outputs] * (convolutions - 1):
                self.features.extend([nn.Conv2d(width, outputs, 3, padding=1), nn.ReLU(inplace=True)])
            self.taps.append(len(self.features))
            self.features.append(nn.MaxPool2d(2))
        try:
            with safe_open(path or hf_hub_download(_REPOSITORY, "model.safetensors"), "pt") as file:
                # Rounded, so that a small fp16 copy of these layers trains the same model.
                self.load_state_dict({name: file.get_tensor(name).half() for name in self.state_dict()})
        except Exception as error:  # the hub, the disk and the parser each have their own kinds
            raise TrainingError(f"cannot load VGG16 from {path or _REPOSITORY!r}: {error}") from None
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1))
        self.register_buffer("deviation", torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1))
        self.requires_grad_(False).to(memory_format=torch.channels_last)

    def forward(self, images: Tensor, depth: int = len(_BLOCKS)) -> list[Tensor]:
        x = ((images - self.mean) / self.deviation).contiguous(memory_format=torch.channels_last)
        found = []
        for number, layer in enumerate(self.features[: self.taps[depth - 1]], 1):
            x = layer(x)
            if number in self.taps:
                found.append(x)
        return found
