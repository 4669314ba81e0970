"""U-Net, SegNet and PSPNet, each on MobileNet, ResNet or VGG, and their loss."""

from collections.abc import Sequence

import timm
import torch
from torch import Tensor, nn

from hilum.core.errors import UsageError
from hilum.core.frame import IGNORE
from hilum.core.overlap import dice_of_counts
from hilum.networks.dinov2_adapted import ON_DINOV2
from hilum.networks.dinov2_head import FINE, Finest
from hilum.networks.layers import Standardise, conv_norm_relu, enlarge_to, resize

ENCODERS = {"mobilenet": "mobilenetv2_100.ra_in1k", "resnet": "resnet18.a1_in1k", "vgg": "vgg16.tv_in1k"}


class UNetDecoder(nn.Module):
    """Climbs from stride 32 to stride 4, joining the encoder's features at each step."""

    widths = (128, 96, 48, 32)

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        self.bottom = conv_norm_relu(channels[-1], self.widths[0])
        self.steps = nn.ModuleList(
            nn.Sequential(conv_norm_relu(below + skip, width), conv_norm_relu(width, width))
            for below, skip, width in zip(self.widths, channels[-2::-1], self.widths[1:], strict=False)
        )

    def forward(self, features: list[Tensor]) -> Tensor:
        climbed = self.bottom(features[-1])
        for place, step in enumerate(self.steps):
            skip = features[-2 - place]
            climbed = step(torch.cat([resize(climbed, list(skip.shape[2:]), "nearest"), skip], 1))
        return climbed


class SegNetDecoder(nn.Module):
    """Climbs from stride 16 with no skips. It repeats pixels, as MobileNet and ResNet leave no pooling indices."""

    widths = (128, 64, 32)

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        self.bottom = conv_norm_relu(channels[-1], self.widths[0])
        self.steps = nn.ModuleList(
            nn.Sequential(conv_norm_relu(below, width), conv_norm_relu(width, width))
            for below, width in zip(self.widths, self.widths[1:], strict=False)
        )

    def forward(self, features: list[Tensor]) -> Tensor:
        climbed = self.bottom(features[-1])
        for place, step in enumerate(self.steps):
            climbed = step(resize(climbed, list(features[-2 - place].shape[2:]), "nearest"))
        return climbed


class PyramidDecoder(nn.Module):
    """PSPNet's head: the features at stride 16 beside their averages over grids of 1, 2, 3 and 6 cells a side."""

    widths = (32, 128)
    grids = (1, 2, 3, 6)

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        # No batch norm here: a batch of one frame has a single value in the coarsest grid.
        self.pools = nn.ModuleList(
            nn.Sequential(nn.AdaptiveAvgPool2d(grid), nn.Conv2d(channels[-1], self.widths[0], 1), nn.ReLU())
            for grid in self.grids
        )
        self.fuse = conv_norm_relu(channels[-1] + len(self.grids) * self.widths[0], self.widths[-1])

    def forward(self, features: list[Tensor]) -> Tensor:
        deepest = features[-1]
        return self.fuse(torch.cat([deepest] + [enlarge_to(pool(deepest), deepest) for pool in self.pools], 1))


# Each decoder, and how many of the encoder's stages (strides 4, 8, 16, 32) it reads.
ARCHITECTURES: dict[str, tuple[type[UNetDecoder | SegNetDecoder | PyramidDecoder], int]] = {
    "unet": (UNetDecoder, 4),
    "segnet": (SegNetDecoder, 3),
    "pspnet": (PyramidDecoder, 3),
}


class Segmenter(nn.Module):
    """B x 3 x H x W pictures from 0 to 1, to B x `classes` x H x W logits. Any size works.

    Args:
        architecture: `unet`, `segnet` or `pspnet`.
        encoder: `mobilenet`, `resnet` or `vgg`; or `dinov2` or `dinov2_adapted`, which need no `architecture`.
        classes: With the background.
    """

    class_axes = {"head.weight": 0, "head.bias": 0}  # noqa: RUF012 (TorchScript refuses a ClassVar)

    def __init__(self, architecture: str = "unet", encoder: str = "mobilenet", classes: int = 3) -> None:
        super().__init__()
        encoders = [*ENCODERS, *ON_DINOV2]
        for key, value, known in (("architecture", architecture, ARCHITECTURES), ("encoder", encoder, encoders)):
            if value not in known:
                raise UsageError(f"{key} is {value!r}; expected one of {', '.join(known)}")
        self.standardise: nn.Module = nn.Identity()
        self.encoder: nn.Module
        self.decoder: nn.Module
        if encoder in ON_DINOV2:
            self.encoder, self.decoder, width = ON_DINOV2[encoder](FINE), Finest(), FINE
        else:
            decoder, stages = ARCHITECTURES[architecture]
            cnn = timm.create_model(ENCODERS[encoder], features_only=True, out_indices=range(-4, stages - 4))
            self.encoder, self.decoder, width = cnn, decoder(cnn.feature_info.channels()), decoder.widths[-1]
            self.standardise = Standardise()
        self.head = nn.Conv2d(width, classes, 1)

    def forward(self, images: Tensor) -> Tensor:
        logits = self.head(self.decoder(self.encoder(self.standardise(images))))
        return resize(logits.float(), list(images.shape[2:]))


class SegmentationLoss(nn.Module):
    """From B x C x H x W logits and B x 1 x H x W labels. MONAI's `DiceCELoss` cannot ignore pixels.

    Dice is pooled over the batch, so frames without a class still count against false finds of it.

    Args:
        edge_weight: How much more the cross-entropy counts within a few pixels of a border between classes.
    """

    def __init__(self, dice_weight: float = 1.0, edge_weight: float = 0.0) -> None:
        super().__init__()
        self.dice_weight, self.edge_weight = dice_weight, edge_weight

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        known = labels != IGNORE
        truth = labels == torch.arange(logits.shape[1], device=labels.device).view(1, -1, 1, 1)
        logarithms = logits.float().log_softmax(1)
        weights = known * (1 + self.edge_weight * _near_edge(labels)) if self.edge_weight else known
        cross_entropy = -((logarithms * truth).sum(1, keepdim=True) * weights).sum() / weights.sum().clamp(min=1)
        found, truth = logarithms[:, 1:].exp() * known, truth[:, 1:]
        dice = dice_of_counts((found * truth).sum((0, 2, 3)) + 0.5, (found + truth).sum((0, 2, 3)) + 1)  # smoothed
        return cross_entropy + self.dice_weight * (1 - dice.mean())


def _near_edge(labels: Tensor, reach: int = 3) -> Tensor:
    """Whether another label lies within `reach` pixels. On a CPU, `max_pool2d` takes twenty times as long."""
    highest = lowest = labels
    for axis in (2, 3):
        places = torch.arange(-reach, labels.shape[axis] + reach, device=labels.device).clamp(0, labels.shape[axis] - 1)
        high, low = highest.index_select(axis, places), lowest.index_select(axis, places)
        for start in range(2 * reach + 1):
            highest = highest.maximum(high.narrow(axis, start, labels.shape[axis]))
            lowest = lowest.minimum(low.narrow(axis, start, labels.shape[axis]))
    return highest != lowest
