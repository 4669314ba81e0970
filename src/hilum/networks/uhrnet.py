"""The decoder half of U-HRNet (Wang et al., 2022), and the plain decoder that it is compared with.

Both take feature maps from fine to coarse, each half the size of the one before, and return one map like the finest.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from hilum.networks.layers import conv_norm, enlarge_to


class UHRNetDecoder(nn.Module):
    """Climbs two resolutions at a time; the two exchange features at every stage, and all stages feed the output.

    Args:
        widths: Channels of the maps, from fine to coarse; even numbers.
        blocks: Residual blocks per branch and stage.
    """

    def __init__(self, widths: Sequence[int], blocks: int = 1) -> None:
        super().__init__()
        self.stages = nn.ModuleList(_Stage(fine, coarse, blocks) for coarse, fine in pairwise(reversed(widths)))
        self.finest = _residual_blocks(widths[0], blocks)
        # Projecting before enlarging equals one 1 x 1 over all maps enlarged and joined, at a fraction of the cost.
        self.taps = nn.ModuleList(conv_norm(width // 2, widths[0], 1) for width in reversed(widths))

    def forward(self, maps: list[Tensor]) -> Tensor:
        *skips, features = maps
        outputs = []
        for stage, skip in zip(self.stages, reversed(skips), strict=True):
            features, coarse = stage(skip, features)
            outputs.append(coarse)
        outputs.append(self.finest(features))
        joined, *finer = (tap(_halve_channels(output)) for tap, output in zip(self.taps, outputs, strict=True))
        for output in finer:
            joined = output + enlarge_to(joined, output)
        return joined.relu()


class PlainDecoder(nn.Module):
    """U-Net's decoder: enlarge, join the skip, convolve twice."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            nn.Sequential(conv_norm(coarse + fine, fine, 3), nn.ReLU(), conv_norm(fine, fine, 3), nn.ReLU())
            for coarse, fine in pairwise(reversed(widths))
        )

    def forward(self, maps: list[Tensor]) -> Tensor:
        *skips, features = maps
        for stage, skip in zip(self.stages, reversed(skips), strict=True):
            features = stage(torch.cat([enlarge_to(features, skip), skip], 1))
        return features


class _Stage(nn.Module):
    """Opens a finer branch from the coarse one and the skip, refines both, and lets them exchange features."""

    def __init__(self, fine: int, coarse: int, blocks: int) -> None:
        super().__init__()
        self.open = conv_norm(coarse, fine, 1)
        self.fine = _residual_blocks(fine, blocks)
        self.coarse = _residual_blocks(coarse, blocks)
        self.up = conv_norm(coarse, fine, 1)
        self.down = conv_norm(fine, coarse, 3, stride=2)

    def forward(self, skip: Tensor, coarse: Tensor) -> tuple[Tensor, Tensor]:
        opened = enlarge_to(_halve_channels(self.open(coarse).relu()), skip)
        fine = self.fine(torch.cat([opened, _halve_channels(skip)], 1))
        coarse = self.coarse(coarse)
        return (fine + enlarge_to(self.up(coarse), fine)).relu(), (coarse + self.down(fine)).relu()


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.body = nn.Sequential(conv_norm(channels, channels, 3), nn.ReLU(), conv_norm(channels, channels, 3))

    def forward(self, features: Tensor) -> Tensor:
        return (features + self.body(features)).relu()


def _residual_blocks(channels: int, count: int) -> nn.Sequential:
    return nn.Sequential(*(_Residual(channels) for _ in range(count)))


def _halve_channels(features: Tensor) -> Tensor:
    """Average neighbouring pairs of channels."""
    return (features[:, 0::2] + features[:, 1::2]) / 2
