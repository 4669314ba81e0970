"""The detector: backbone, global attention, neck and head."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hilum.networks.dinov2_adapted import ON_DINOV2
from hilum.networks.layers import Standardise, conv_norm, resize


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


STRIDES = (8, 16, 32)
BINS = 16
"""Each side of a box is a distribution over this many distances from its cell, one stride apart."""


class Cells(NamedTuple):
    """The output cells of all levels, finest level first."""

    centres: Tensor
    """(cells, 2): x and y in input pixels."""
    strides: Tensor
    """(cells, 1)."""


def grid_cells(height: int, width: int, device: torch.device, levels: tuple[int, int, int] = STRIDES) -> Cells:
    """Lay out the cells for an input of this size in pixels."""
    centres, strides = [], []
    for stride in levels:
        rows, columns = torch.arange(height // stride, device=device), torch.arange(width // stride, device=device)
        level = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=-1).flatten(0, 1)
        centres.append((level + 0.5) * stride)
        strides.append(torch.full_like(centres[-1][:, :1], stride))
    return Cells(torch.cat(centres), torch.cat(strides))


class BoxDecoder(nn.Module):
    """Takes the expected distance to each side of a box."""

    def __init__(self) -> None:
        super().__init__()
        self.bin_distances = nn.Parameter(torch.arange(float(BINS)), requires_grad=False)

    def forward(self, side_logits: Tensor, cells: Cells) -> Tensor:
        """Turn (..., cells, 4 * BINS) logits into (..., cells, 4) boxes as x0, y0, x1, y1 in input pixels."""
        shares = side_logits.float().unflatten(-1, (4, -1)).softmax(-1)
        distances = (shares * self.bin_distances).sum(-1) * cells.strides
        return torch.cat([cells.centres - distances[..., :2], cells.centres + distances[..., 2:]], dim=-1)


class Head(nn.Module):
    """A box branch and a class branch on each level."""

    def __init__(self, level_channels: Sequence[int], classes: int) -> None:
        super().__init__()
        box_width = max(4 * BINS, level_channels[0] // 4)
        class_width = max(level_channels[0], min(classes, 100))
        self.box_branches = nn.ModuleList(_branch(channels, box_width, 4 * BINS, 1.0) for channels in level_channels)
        self.class_branches = nn.ModuleList(
            # Starts out expecting five objects in a picture of 640 pixels, so the background does not swamp the loss.
            _branch(channels, class_width, classes, math.log(5 / classes / (640 / stride) ** 2))
            for channels, stride in zip(level_channels, STRIDES, strict=True)
        )

    def forward(self, levels: list[Tensor]) -> Tensor:
        """Return logits of shape (batch, cells, 4 * BINS + classes)."""
        sides = [branch(levels[place]) for place, branch in enumerate(self.box_branches)]
        both = [torch.cat([sides[place], branch(levels[place])], 1) for place, branch in enumerate(self.class_branches)]
        return torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in both], dim=1)


def _branch(in_channels: int, width: int, out_channels: int, bias: float) -> nn.Sequential:
    output = nn.Conv2d(width, out_channels, 1)
    nn.init.constant_(output.bias, bias)  # type: ignore[arg-type]
    return nn.Sequential(ConvUnit(in_channels, width, 3), ConvUnit(width, width, 3), output)


class Backbone(nn.Module):
    """Five stride-2 stages, of which the last three are returned."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(ConvUnit(3, width, 3, 2), _stage(width, depth=1))
        self.stages = nn.ModuleList(
            [
                _stage(2 * width, depth=2),
                _stage(4 * width, depth=2),
                nn.Sequential(*_stage(8 * width, depth=1), SPPF(16 * width)),
            ]
        )

    def forward(self, image: Tensor) -> list[Tensor]:
        levels = [self.stem(image)]
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        return levels[1:]


def _stage(in_channels: int, depth: int) -> nn.Sequential:
    channels = 2 * in_channels
    return nn.Sequential(ConvUnit(in_channels, channels, 3, 2), C2f(channels, channels, depth, residual=True))


class EncoderBackbone(nn.Module):
    """A timm encoder in the backbone's place, so that training can start from published weights."""

    def __init__(self, name: str, level_channels: Sequence[int]) -> None:
        import timm  # Slow to import, and the shipped weights do without it.

        super().__init__()
        self.encoder = timm.create_model(name, features_only=True, out_indices=(-3, -2, -1), drop_path_rate=0.1)
        self.standardise = Standardise(self.encoder.pretrained_cfg["mean"], self.encoder.pretrained_cfg["std"])
        self.adapters = nn.ModuleList(map(ConvUnit, self.encoder.feature_info.channels(), level_channels))
        self.pooling = SPPF(level_channels[-1])

    def forward(self, image: Tensor) -> list[Tensor]:
        levels = self.encoder(self.standardise(image))
        fine, middle, coarse = [adapter(levels[place]) for place, adapter in enumerate(self.adapters)]
        return [fine, middle, self.pooling(coarse)]


class DinoV2Backbone(nn.Module):
    """A head on DINOv2, which gives the three levels with no neck."""

    def __init__(self, name: str, level_channels: Sequence[int]) -> None:
        super().__init__()
        self.head = ON_DINOV2[name](level_channels[0], level_channels[1])
        self.widen = ConvUnit(level_channels[1], level_channels[2], 3)

    def forward(self, image: Tensor) -> list[Tensor]:
        fine, coarse = self.head(image)
        sizes = [[side // stride for side in image.shape[2:]] for stride in [8, 16, 32]]
        return [resize(fine, sizes[0]), resize(coarse, sizes[1]), self.widen(resize(coarse, sizes[2]))]


class Neck(nn.Module):
    """Carries context down to the fine level, then detail back up to the coarse one."""

    def __init__(self, fine: int, middle: int, coarse: int) -> None:
        super().__init__()
        self.down_to_middle = C2f(coarse + middle, middle)
        self.down_to_fine = C2f(middle + fine, fine)
        self.shrink_fine = ConvUnit(fine, fine, 3, 2)
        self.up_to_middle = C2f(fine + middle, middle)
        self.shrink_middle = ConvUnit(middle, middle, 3, 2)
        self.up_to_coarse = C2f(middle + coarse, coarse)

    def forward(self, fine: Tensor, middle: Tensor, coarse: Tensor) -> list[Tensor]:
        middle = self.down_to_middle(torch.cat([F.interpolate(coarse, scale_factor=2.0), middle], dim=1))
        fine = self.down_to_fine(torch.cat([F.interpolate(middle, scale_factor=2.0), fine], dim=1))
        middle = self.up_to_middle(torch.cat([self.shrink_fine(fine), middle], dim=1))
        coarse = self.up_to_coarse(torch.cat([self.shrink_middle(middle), coarse], dim=1))
        return [fine, middle, coarse]


class Detector(nn.Module):
    """A YOLOv8n-shaped detector with global attention after its backbone.

    Args:
        classes: How many kinds of object it tells apart.
        attention: Whether GAM follows the backbone.
        attention_groups: 1 is the full GAM (1.64 M parameters); 4 is its grouped form (0.44 M).
        width: Channels of the first convolution. Every other width is a multiple of it.
        encoder: The name of a timm encoder to use instead of the C2f backbone, or `dinov2` or `dinov2_adapted`,
            which also replace the attention and the neck.
    """

    heavy_parts = ("pyramid", *(f"head.class_branches.{level}.forward" for level in range(len(STRIDES))))
    first_class = 1
    class_axes = {  # noqa: RUF012 (TorchScript refuses a ClassVar)
        f"head.class_branches.{level}.2.{tensor}": 0 for level in range(len(STRIDES)) for tensor in ("weight", "bias")
    }

    def __init__(
        self,
        classes: int,
        *,
        attention: bool = True,
        attention_groups: int = 1,
        width: int = 16,
        encoder: str | None = None,
    ) -> None:
        super().__init__()
        self.level_channels = (4 * width, 8 * width, 16 * width)
        self.backbone: nn.Module
        if encoder and encoder in ON_DINOV2:
            self.backbone, attention = DinoV2Backbone(encoder, self.level_channels), False
        else:
            self.backbone = EncoderBackbone(encoder, self.level_channels) if encoder else Backbone(width)
        self.attention = GlobalAttention(self.level_channels[-1], attention_groups) if attention else nn.Identity()
        self.neck = None if encoder in ON_DINOV2 else Neck(*self.level_channels)
        self.head = Head(self.level_channels, classes)
        self.decoder = BoxDecoder()

    def pyramid(self, image: Tensor) -> list[Tensor]:
        """Return the features that the head reads, at strides 8, 16 and 32."""
        height, width = image.shape[-2:]
        if height % 32 != 0 or width % 32 != 0:
            raise ValueError(f"Pad the image to a multiple of 32 pixels; it is {width} x {height}.")
        fine, middle, coarse = self.backbone(image)
        if self.neck is None:
            return [fine, middle, coarse]
        return self.neck(fine, middle, self.attention(coarse))

    def forward(self, image: Tensor) -> Tensor:
        """Detect in (batch, 3, height, width) RGB pictures with values from 0 to 1.

        Returns:
            In training mode, the head's logits, for the loss. Otherwise (batch, 4 + classes, cells): x0, y0, x1, y1
            in input pixels and a probability for each class, before overlapping boxes are suppressed.
        """
        logits = self.head(self.pyramid(image))
        if self.training:
            return logits
        cells = grid_cells(image.shape[-2], image.shape[-1], image.device)
        sides = 4 * len(self.decoder.bin_distances)
        boxes = self.decoder(logits[..., :sides], cells)
        return torch.cat([boxes, logits[..., sides:].float().sigmoid()], dim=-1).transpose(1, 2)
