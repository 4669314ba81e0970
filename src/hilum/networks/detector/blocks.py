"""The detector's building blocks."""

import torch
from torch import Tensor, nn

from hilum.networks.layers import conv_norm


class ConvUnit(nn.Sequential):
    """Convolution, batch norm and SiLU."""

    def __init__(self, in_channels: int, out_channels: int, kernel: int = 1, stride: int = 1) -> None:
        super().__init__(
            *conv_norm(in_channels, out_channels, kernel, stride, eps=1e-3, momentum=0.03), nn.SiLU(inplace=True)
        )


class Bottleneck(nn.Module):
    """Two 3 x 3 units, with or without a shortcut around them."""

    def __init__(self, channels: int, *, residual: bool) -> None:
        super().__init__()
        self.units = nn.Sequential(ConvUnit(channels, channels, 3), ConvUnit(channels, channels, 3))
        self.residual = residual

    def forward(self, features: Tensor) -> Tensor:
        return features + self.units(features) if self.residual else self.units(features)


class C2f(nn.Module):
    """Sends half of the channels through a chain of bottlenecks, and fuses every step of that chain."""

    def __init__(self, in_channels: int, out_channels: int, depth: int = 1, *, residual: bool = False) -> None:
        super().__init__()
        half = out_channels // 2
        self.expand = ConvUnit(in_channels, 2 * half)
        self.chain = nn.ModuleList(Bottleneck(half, residual=residual) for _ in range(depth))
        self.fuse = ConvUnit((2 + depth) * half, out_channels)

    def forward(self, features: Tensor) -> Tensor:
        steps = [self.expand(features)]
        latest = steps[0].chunk(2, dim=1)[1]
        for bottleneck in self.chain:
            latest = bottleneck(latest)
            steps.append(latest)
        return self.fuse(torch.cat(steps, dim=1))


class SPPF(nn.Module):
    """Spatial pyramid pooling: three chained 5 x 5 pools see as far as pools of 5, 9 and 13."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.reduce = ConvUnit(channels, channels // 2)
        self.pool = nn.MaxPool2d(5, stride=1, padding=2)
        self.fuse = ConvUnit(4 * (channels // 2), channels)

    def forward(self, features: Tensor) -> Tensor:
        pyramid = [self.reduce(features)]
        for _ in range(3):
            pyramid.append(self.pool(pyramid[-1]))
        return self.fuse(torch.cat(pyramid, dim=1))


class GlobalAttention(nn.Module):
    """GAM (Liu et al., arXiv 2112.05561): a channel gate at every pixel, then a spatial gate, with no pooling.

    Args:
        channels: Of the input and the output.
        groups: Of the two 7 x 7 convolutions. Above 1, channels are shuffled between the groups, as in that paper.
    """

    def __init__(self, channels: int, groups: int = 1) -> None:
        super().__init__()
        hidden = channels // 4
        self.groups = groups
        self.channel_gate = nn.Sequential(
            nn.Conv2d(channels, hidden, 1), nn.ReLU(inplace=True), nn.Conv2d(hidden, channels, 1), nn.Sigmoid()
        )
        self.spatial_gate = nn.Sequential(
            nn.Conv2d(channels, hidden, 7, padding=3, groups=groups, bias=False),
            nn.BatchNorm2d(hidden),
            nn.ReLU(inplace=True),
            nn.Conv2d(hidden, channels, 7, padding=3, groups=groups, bias=False),
            nn.BatchNorm2d(channels),
            nn.Sigmoid(),
        )

    def forward(self, features: Tensor) -> Tensor:
        features = features * self.channel_gate(features)
        gate = self.spatial_gate(features)
        if self.groups > 1:
            gate = gate.unflatten(1, (self.groups, -1)).transpose(1, 2).flatten(1, 2)
        return features * gate
