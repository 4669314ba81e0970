"""The scene classifier of release 0.2.0, kept so that weights which carry one go on withholding."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SIDE = 128

_BLOCKS = ((24, 2), (24, 1), (32, 2), (32, 1), (32, 1), (64, 2), (64, 1), (64, 1), (64, 1), (96, 1), (96, 1), (96, 1))
"""The channels and stride of MobileNetV2's inverted residual blocks, as far as they are used."""
_POOLED_BLOCKS = (5, 9)
_FEATURES = 6 * (32 + 64 + 96)
_HIDDEN = 64
_LEAST_CONTRAST = 0.03


def _widen(channels: int, stride: int) -> nn.Sequential:
    wide = 6 * channels
    depthwise = nn.Conv2d(wide, wide, 3, stride, 1, groups=wide)
    return nn.Sequential(nn.Conv2d(channels, wide, 1), nn.ReLU6(inplace=True), depthwise, nn.ReLU6(inplace=True))


class SceneEncoder(nn.Module):
    """The start of MobileNetV2, with its batch norms folded in. It is spelt out because timm is slow to import."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 32, 3, 2, 1),
            nn.ReLU6(inplace=True),
            nn.Conv2d(32, 32, 3, 1, 1, groups=32),
            nn.ReLU6(inplace=True),
            nn.Conv2d(32, 16, 1),
        )
        self.blocks, channels = nn.ModuleList(), 16
        for outputs, stride in _BLOCKS:
            self.blocks.append(nn.Sequential(_widen(channels, stride), nn.Conv2d(6 * channels, outputs, 1)))
            channels = outputs
        self.last = _widen(channels, 2)

    def forward(self, images: Tensor) -> Tensor:
        """B x 3 x H x W pictures from 0 to 1, to the mean of each feature at three depths."""
        # Each colour is scaled by itself, so that exposure and white balance say nothing.
        deviation, mean = torch.std_mean(images.contiguous(), (2, 3), keepdim=True)
        scaled = (images - mean) / (deviation + _LEAST_CONTRAST)
        maps, pooled = self.stem(scaled.contiguous(memory_format=torch.channels_last)), []
        for place, (widen, narrow) in enumerate(block.children() for block in self.blocks):
            wide = widen(maps)
            if place in _POOLED_BLOCKS:
                pooled.append(wide)
            narrowed = narrow(wide)
            maps = maps + narrowed if narrowed.shape == maps.shape else narrowed
        return torch.cat([F.adaptive_avg_pool2d(each.float(), 1) for each in (*pooled, self.last(maps))], 1).flatten(1)


class SceneNet(nn.Module):
    """B x 3 x `SIDE` x `SIDE` pictures from 0 to 1, to the log odds that each shows the familiar scene."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = SceneEncoder()
        self.head = nn.Sequential(
            nn.BatchNorm1d(_FEATURES, eps=1e-3, affine=False),
            nn.Dropout(0.3),
            nn.Linear(_FEATURES, _HIDDEN),
            nn.ReLU(),
            nn.Linear(_HIDDEN, 1),
            nn.Flatten(0),
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.encoder(images))
