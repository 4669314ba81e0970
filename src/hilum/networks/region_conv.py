"""Dynamic region-aware convolution (Chen et al., CVPR 2021) in plain tensor operations."""

import torch
from torch import Tensor, nn


class RegionAwareConv(nn.Module):
    """A 1 x 1 convolution whose kernel depends on the image and on the region that a pixel falls in.

    A guide sorts the pixels into regions, and each image mixes learned base kernels into one kernel per region. All
    regions' outputs are computed and a one-hot mask selects among them, so that no custom operator is needed.

    Args:
        channels: In and out.
        regions: How many regions, and as many base kernels.
    """

    def __init__(self, channels: int, regions: int) -> None:
        super().__init__()
        self.regions = regions
        self.guide = nn.Linear(channels, regions)
        self.mixer = nn.Linear(channels, regions * regions)
        self.bases = nn.Parameter(torch.randn(regions, channels, channels) * channels**-0.5)

    def forward(self, features: Tensor) -> Tensor:
        """Filter (batch, channels, height, width)."""
        pixels = features.flatten(2).transpose(1, 2)
        outputs = (pixels @ self.kernels(pixels).flatten(2)).unflatten(2, (self.regions, -1))
        chosen = (outputs * self.membership(pixels).to(outputs.dtype).unsqueeze(3)).sum(2, dtype=outputs.dtype)
        return chosen.transpose(1, 2).unflatten(2, features.shape[2:])

    def kernels(self, pixels: Tensor) -> Tensor:
        """From (batch, pixels, channels), each image's kernels as (batch, in, region, out)."""
        shares = self.mixer(pixels.mean(1)).sigmoid().unflatten(1, (self.regions, self.regions)) * 2 / self.regions
        return torch.einsum("brk,kio->biro", shares, self.bases)

    def membership(self, pixels: Tensor) -> Tensor:
        """One-hot regions as (batch, pixels, region), with the gradient of the softmax (straight-through)."""
        scores = self.guide(pixels)
        hard = torch.zeros_like(scores).scatter(2, scores.argmax(2, keepdim=True), 1.0)
        if not self.training:
            return hard
        soft = scores.softmax(2)
        return hard + (soft - soft.detach())


class RegionAwareSkip(nn.Module):
    """A skip connection that adds a region-aware refinement to what it carries."""

    def __init__(self, channels: int, regions: int) -> None:
        super().__init__()
        self.surroundings = nn.Conv2d(channels, channels, 3, padding=1, groups=channels, bias=False)
        self.conv = RegionAwareConv(channels, regions)
        self.norm = nn.BatchNorm2d(channels)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.norm(self.conv(self.surroundings(features))).relu()
