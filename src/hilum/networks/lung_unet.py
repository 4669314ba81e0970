"""The improved U-Net: a 2D U-Net with dilated convolutions and parallel pooling between encoder and decoder."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import nn

from hilum.networks.layers import conv_norm_relu, enlarge_to


class DilatedConvolutions(nn.Module):
    """Five branches: the input itself, and four chains that hold seven dilated convolutions between them."""

    RATES = ((1,), (3,), (1, 3), (1, 3, 5))

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(
                *(nn.Conv2d(channels, channels, 3, padding=rate, dilation=rate, bias=False) for rate in rates),
                conv_norm_relu(channels, channels, 1),
            )
            for rates in self.RATES
        )

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return sum((branch(features) for branch in self.branches), features)


class ParallelPooling(nn.Module):
    """Max pooling at four sizes; each result is narrowed, enlarged again and joined to the input."""

    SIZES = (2, 3, 5, 6)

    def __init__(self, channels: int, each: int = 8) -> None:
        super().__init__()
        self.narrow = nn.ModuleList(nn.Conv2d(channels, each, 1) for _ in self.SIZES)
        self.outputs = channels + each * len(self.SIZES)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        pooled = [
            narrow(F.max_pool2d(features, size, ceil_mode=True))
            for size, narrow in zip(self.SIZES, self.narrow, strict=True)
        ]
        return torch.cat([features, *(enlarge_to(part, features) for part in pooled)], dim=1)


class ImprovedUNet(nn.Module):
    """Maps (N, inputs, H, W) to logits (N, outputs, H, W), where H and W are multiples of `stride`.

    No layer works at full size: the first halves the image, and the last predicts each 2 x 2 block at once.

    Args:
        widths: Channels at each level.
        context: False leaves out the two modules, which gives a plain U-Net.
    """

    def __init__(self, inputs: int, outputs: int, widths: Sequence[int], context: bool = True) -> None:
        super().__init__()
        self.stride = 2 ** len(widths)
        self.encoder = nn.ModuleList(
            nn.Sequential(conv_norm_relu(narrow, wide, 3 if level else 4, stride=2), conv_norm_relu(wide, wide))
            for level, (narrow, wide) in enumerate(pairwise([inputs, *widths]))
        )
        self.context = nn.Sequential()
        if context:
            pooling = ParallelPooling(widths[-1])
            self.context.extend(
                [DilatedConvolutions(widths[-1]), pooling, conv_norm_relu(pooling.outputs, widths[-1], 1)]
            )
        self.narrow = nn.ModuleList(conv_norm_relu(wide, narrow, 1) for wide, narrow in pairwise(widths[::-1]))
        self.decoder = nn.ModuleList(conv_norm_relu(width, width) for width in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 4 * outputs, 3, padding=1)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        skips = []
        for level in self.encoder:
            features = level(features)
            skips.append(features)
        features = self.context(skips.pop())
        for narrow, level in zip(self.narrow, self.decoder, strict=True):
            features = narrow(features)
            features = level(F.interpolate(features, scale_factor=2.0).to(features.dtype) + skips.pop())
        return F.pixel_shuffle(self.head(features), 2)
