"""The detector: backbone, global attention, neck and head."""

from collections.abc import Sequence
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hilum.networks.detector.blocks import SPPF, C2f, ConvUnit, GlobalAttention
from hilum.networks.detector.head import BINS, STRIDES, BoxDecoder, Head, grid_cells
from hilum.networks.layers import Standardise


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
        fine, middle, coarse = (adapter(level) for adapter, level in zip(self.adapters, levels, strict=True))
        return [fine, middle, self.pooling(coarse)]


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
        encoder: The name of a timm encoder to use instead of the C2f backbone.
    """

    first_class = 1
    class_axes: ClassVar = {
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
        self.backbone = EncoderBackbone(encoder, self.level_channels) if encoder else Backbone(width)
        self.attention = GlobalAttention(self.level_channels[-1], attention_groups) if attention else nn.Identity()
        self.neck = Neck(*self.level_channels)
        self.head = Head(self.level_channels, classes)
        self.decoder = BoxDecoder()

    def pyramid(self, image: Tensor) -> list[Tensor]:
        """Return the features that the head reads, at strides 8, 16 and 32."""
        height, width = image.shape[-2:]
        if height % STRIDES[-1] or width % STRIDES[-1]:
            raise ValueError(f"Pad the image to a multiple of {STRIDES[-1]} pixels; it is {width} x {height}.")
        fine, middle, coarse = self.backbone(image)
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
        boxes = self.decoder(logits[..., : 4 * BINS], cells)
        return torch.cat([boxes, logits[..., 4 * BINS :].float().sigmoid()], dim=-1).transpose(1, 2)
