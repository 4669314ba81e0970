"""Video-Trans-U-HRNet: segments each frame of a clip with the help of its neighbours."""

from collections.abc import Sequence
from typing import Any, ClassVar

import timm
import torch
import torch.nn.functional as F
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from hilum.core.errors import UsageError
from hilum.core.frame_window import neighbour_places
from hilum.networks.layers import Standardise, conv_norm
from hilum.networks.parameter_groups import parameter_groups
from hilum.networks.region_conv import RegionAwareSkip
from hilum.networks.temporal_context import TemporalContext, blend
from hilum.networks.uhrnet import PlainDecoder, UHRNetDecoder

DROP_PATH = 0.1
HEAD_CHANNELS = 64
FINEST_STRIDE = 4
SIDE_MULTIPLE = 32

Features = list[Tensor]
"""A batch of frames as `encode` leaves them: maps from fine to coarse."""


class VideoTransUHRNet(nn.Module):
    """A CNN per frame, temporal context, a transformer, region-aware skips and a U-HRNet decoder.

    `encode` sees one frame and `decode` a window of encoded frames, so a stream encodes each frame once.

    Args:
        classes: Output channels, background included.
        encoder: Name of a timm CNN. It is built untrained.
        widths: Channels at strides 4, 8, 16 and, if there is a fourth, 32.
        hidden: Channels of the temporal module and the transformer, which work at the last stride; a multiple of 64.
        layers: Transformer layers; 0 leaves the transformer out.
        temporal: Whether frames borrow from their neighbours.
        regions: Regions of the convolution in each skip connection; 0 leaves it out.
        uhrnet: Whether the decoder is U-HRNet's or a plain one.
        blocks: Residual blocks per branch and stage of the U-HRNet decoder.
    """

    class_axes: ClassVar = {"head.weight": 0, "head.bias": 0}

    def __init__(
        self,
        classes: int = 2,
        encoder: str = "convnext_pico",
        widths: Sequence[int] = (24, 48, 80, 128),
        hidden: int = 192,
        layers: int = 2,
        temporal: bool = True,
        regions: int = 4,
        uhrnet: bool = True,
        blocks: int = 1,
    ) -> None:
        super().__init__()
        self.standardise = Standardise()
        self.encoder = timm.create_model(
            encoder, features_only=True, out_indices=range(-4, len(widths) - 4), drop_path_rate=DROP_PATH
        )
        *fine, coarsest = self.encoder.feature_info.channels()
        self.skips = nn.ModuleList(
            nn.Sequential(conv_norm(channels, width, 1), RegionAwareSkip(width, regions) if regions else nn.ReLU())
            for channels, width in zip(fine, widths[:-1], strict=True)
        )
        self.embed = conv_norm(coarsest, hidden, 1)
        self.context = TemporalContext(hidden) if temporal else None
        self.transformer = _Transformer(hidden, layers) if layers else nn.Identity()
        self.narrow = nn.Sequential(conv_norm(hidden, widths[-1], 1), nn.ReLU())
        self.decoder = UHRNetDecoder(widths, blocks) if uhrnet else PlainDecoder(widths)
        self.head = nn.Conv2d(widths[0], classes, 3, padding=1)

    def parameter_groups(self, encoder_rate: float) -> list[dict[str, Any]]:
        """For an optimiser: the pretrained CNN learns at its own rate."""
        return parameter_groups(self, self.encoder, encoder_rate)

    def encode(self, frames: Tensor) -> Features:
        """Features of (batch, 3, height, width), RGB from 0 to 1."""
        height, width = frames.shape[2:]
        if height % SIDE_MULTIPLE or width % SIDE_MULTIPLE:
            raise UsageError(f"size is {width} x {height}; both sides must be multiples of {SIDE_MULTIPLE}")
        *fine, coarsest = self.encoder(self.standardise(frames))
        return [*(skip(features) for skip, features in zip(self.skips, fine, strict=True)), self.embed(coarsest)]

    def decode(self, current: Features, neighbours: Sequence[Features]) -> Tensor:
        """Logits of the current frames, as (batch, classes, height, width)."""
        *skips, coarsest = current
        if self.context is not None:
            *skip_windows, window = (list(level) for level in zip(current, *neighbours, strict=True))
            coarsest, weights = self.context(window)
            skips = [blend(level, weights) for level in skip_windows]
        logits = self.head(self.decoder([*skips, self.narrow(self.transformer(coarsest))]))
        return F.interpolate(logits.float().contiguous(), scale_factor=FINEST_STRIDE, mode="bilinear")

    def forward(self, clips: Tensor, neighbours: Tensor | None = None) -> Tensor:
        """Segment every frame of whole clips.

        Args:
            clips: (batch, 3, time, height, width), RGB from 0 to 1; height and width are multiples of 32.
            neighbours: For each frame, the places in its clip of the frames that it may borrow from, as
                ([batch,] time, count). By default the one before and the one after.

        Returns:
            Logits as (batch, classes, time, height, width).
        """
        batch, _, length = clips.shape[:3]
        if neighbours is None:
            places = [neighbour_places(place, 0, length - 1) for place in range(length)]
            neighbours = torch.tensor(places, device=clips.device)
        starts = torch.arange(batch, device=clips.device).view(-1, 1, 1) * length
        features = self.encode(clips.transpose(1, 2).flatten(0, 1))
        around = [[level[rows] for level in features] for rows in (starts + neighbours).flatten(0, 1).unbind(1)]
        return self.decode(features, around).unflatten(0, (batch, length)).transpose(1, 2)


class _Transformer(nn.Module):
    """Self-attention over a feature map. A convolution stands in for the position table, so any size fits."""

    def __init__(self, channels: int, layers: int) -> None:
        super().__init__()
        self.position = nn.Conv2d(channels, channels, 3, padding=1, groups=channels)
        heads = channels // HEAD_CHANNELS
        self.layers = nn.Sequential(*(Block(channels, heads, qkv_bias=True, init_values=0.1) for _ in range(layers)))
        for layer in self.layers:
            # cuDNN's fused attention can give NaN gradients at 64 tokens, and so few gain nothing from it.
            layer.get_submodule("attn").fused_attn = False  # type: ignore[assignment]

    def forward(self, features: Tensor) -> Tensor:
        tokens = self.layers((features + self.position(features)).flatten(2).transpose(1, 2))
        return tokens.transpose(1, 2).unflatten(2, features.shape[2:])
