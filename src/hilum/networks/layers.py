"""The small pieces that several networks share."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from toolz import groupby
from torch import Tensor, nn


def conv_norm(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, **norm: float) -> nn.Sequential:
    """A convolution and its batch norm, which takes the keywords. torchvision's would add a second to a lung run."""
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs, **norm))  # type: ignore[arg-type]


def conv_norm_relu(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return conv_norm(inputs, outputs, kernel, stride).append(nn.ReLU(inplace=True))


def resize(maps: Tensor, size: list[int], mode: str = "bilinear") -> Tensor:
    """(batch, channels, height, width) at another height and width."""
    return F.interpolate(maps, size, mode=mode)


def enlarge_to(maps: Tensor, like: Tensor) -> Tensor:
    """`maps` at the size and precision of `like`; autocast alone would leave them in float32."""
    return resize(maps, like.shape[2:]).to(like.dtype)  # type: ignore[arg-type]


class Standardise(nn.Module):
    """RGB from 0 to 1 to what a pretrained encoder expects; by default, ImageNet's statistics."""

    mean: Tensor
    std: Tensor

    def __init__(
        self, mean: Sequence[float] = (0.485, 0.456, 0.406), std: Sequence[float] = (0.229, 0.224, 0.225)
    ) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)


def parameter_groups(network: nn.Module, encoder: nn.Module | None = None, encoder_rate: float = 0) -> list[dict]:
    """For an optimiser. Only kernels decay, and a pretrained `encoder` has a learning rate of its own."""
    pretrained = set(encoder.parameters()) if encoder else set()
    trained = (parameter for parameter in network.parameters() if parameter.requires_grad)
    groups: list[dict[str, Any]] = []
    for (is_pretrained, is_kernel), members in groupby(lambda one: (one in pretrained, one.ndim > 1), trained).items():
        own = ({"lr": encoder_rate} if is_pretrained else {}) | ({} if is_kernel else {"weight_decay": 0.0})
        groups.append({"params": members, **own})
    return groups
