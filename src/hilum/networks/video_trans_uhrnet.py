"""Video-Trans-U-HRNet: segments each frame of a clip with the help of its neighbours."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import timm
import torch
import torch.nn.functional as F
from monai.losses import DiceLoss
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from hilum.core.errors import UsageError
from hilum.core.frame import IGNORE
from hilum.networks.dinov2_adapted import ON_DINOV2, pretrained_part
from hilum.networks.dinov2_head import FINE, Finest
from hilum.networks.layers import Standardise, conv_norm, enlarge_to, parameter_groups, resize
from hilum.networks.region_conv import RegionAwareSkip
from hilum.networks.temporal_context import TemporalContext, blend

# The decoder half of U-HRNet (Wang et al., 2022), and the plain decoder that it is compared with.
#
# Both take feature maps from fine to coarse, each half the size of the one before, and return one map like the finest.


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
        features, outputs = maps[-1], []
        for place, stage in enumerate(self.stages):
            features, coarse = stage(maps[-2 - place], features)
            outputs.append(coarse)
        outputs.append(self.finest(features))
        tapped = [tap(_halve_channels(outputs[place])) for place, tap in enumerate(self.taps)]
        joined = tapped[0]
        for output in tapped[1:]:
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
        features = maps[-1]
        for place, stage in enumerate(self.stages):
            skip = maps[-2 - place]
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


DROP_PATH = 0.1
HEAD_CHANNELS = 64
_WIDTHS = (24, 48, 80, 128)

Features = list[Tensor]
"""A batch of frames as `encode` leaves them: maps from fine to coarse."""


class VideoTransUHRNet(nn.Module):
    """A CNN per frame, temporal context, a transformer, region-aware skips and a U-HRNet decoder.

    `encode` sees one frame and `decode` a window of encoded frames, so a stream encodes each frame once.

    Args:
        classes: Output channels, background included.
        encoder: A timm CNN, which is built untrained. Only the temporal context follows `dinov2` or `dinov2_adapted`.
        widths: Channels at strides 4, 8, 16 and, if there is a fourth, 32.
        hidden: Channels of the temporal module and the transformer, which work at the last stride; a multiple of 64.
        layers: Transformer layers; 0 leaves the transformer out.
        temporal: Whether frames borrow from their neighbours.
        regions: Regions of the convolution in each skip connection; 0 leaves it out.
        uhrnet: Whether the decoder is U-HRNet's or a plain one.
        blocks: Residual blocks per branch and stage of the U-HRNet decoder.
    """

    heavy_parts = ("encode", "decode")
    class_axes = {"head.weight": 0, "head.bias": 0}  # noqa: RUF012 (TorchScript refuses a ClassVar)

    def __init__(
        self,
        classes: int = 2,
        encoder: str = "convnext_pico",
        widths: Sequence[int] = _WIDTHS,
        hidden: int = 192,
        layers: int = 2,
        temporal: bool = True,
        regions: int = 4,
        uhrnet: bool = True,
        blocks: int = 1,
    ) -> None:
        super().__init__()
        if encoder in ON_DINOV2:
            if (tuple(widths), hidden, layers, regions, uhrnet, blocks) != (_WIDTHS, 192, 2, 4, True, 1):
                raise UsageError(f"on {encoder}, only `temporal` shapes the network; set `encoder` to a timm CNN")
            self._build_on_dinov2(encoder, classes, temporal)
            return
        self.standardise: nn.Module = Standardise()
        self.encoder: Any = timm.create_model(
            encoder, features_only=True, out_indices=range(-4, len(widths) - 4), drop_path_rate=DROP_PATH
        )
        *fine, coarsest = self.encoder.feature_info.channels()
        self.skips = nn.ModuleList(
            nn.Sequential(conv_norm(channels, width, 1), RegionAwareSkip(width, regions) if regions else nn.ReLU())
            for channels, width in zip(fine, widths[:-1], strict=True)
        )
        self.embed: nn.Module = conv_norm(coarsest, hidden, 1)
        self.context = TemporalContext(hidden) if temporal else None
        self.transformer = _Transformer(hidden, layers) if layers else nn.Identity()
        self.narrow: nn.Module = nn.Sequential(conv_norm(hidden, widths[-1], 1), nn.ReLU())
        self.decoder: nn.Module = UHRNetDecoder(widths, blocks) if uhrnet else PlainDecoder(widths)
        self.head = nn.Conv2d(widths[0], classes, 3, padding=1)

    def _build_on_dinov2(self, name: str, classes: int, temporal: bool) -> None:
        self.encoder, self.decoder, self.skips = ON_DINOV2[name](), Finest(), nn.ModuleList([nn.Identity()])
        self.standardise, self.embed, self.transformer, self.narrow = (nn.Identity() for _ in range(4))
        self.context = TemporalContext(self.encoder.width) if temporal else None
        self.head = nn.Conv2d(FINE, classes, 1)

    def parameter_groups(self, encoder_rate: float) -> list[dict[str, Any]]:
        """For an optimiser: the pretrained encoder learns at its own rate."""
        return parameter_groups(self, pretrained_part(self.encoder), encoder_rate)

    def encode(self, frames: Tensor) -> Features:
        """Features of (batch, 3, height, width), RGB from 0 to 1."""
        height, width = frames.shape[2:]
        if height % 32 != 0 or width % 32 != 0:
            raise UsageError(f"size is {width} x {height}; both sides must be multiples of 32")
        maps = self.encoder(self.standardise(frames))
        if maps[0].shape[2] != height // 4:
            maps[0] = resize(maps[0], [height // 4, width // 4])
        features = [skip(maps[place]) for place, skip in enumerate(self.skips)]
        features.append(self.embed(maps[-1]))
        return features

    def decode(self, current: Features, neighbours: list[Features]) -> Tensor:
        """Logits of the current frames, as (batch, classes, height, width)."""
        skips, coarsest = current[:-1], current[-1]
        if self.context is not None:
            windows = [[level] + [other[place] for other in neighbours] for place, level in enumerate(current)]
            coarsest, weights = self.context(windows[-1])
            skips = [blend(window, weights) for window in windows[:-1]]
        skips.append(self.narrow(self.transformer(coarsest)))
        logits = self.head(self.decoder(skips))
        return F.interpolate(logits.float().contiguous(), scale_factor=4.0, mode="bilinear")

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
            places = torch.arange(length, device=clips.device)
            neighbours = torch.stack([places - 1, places + 1], 1).clamp(0, length - 1)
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


class ClipObjective:
    """Half cross-entropy and half Dice, on every frame of three-frame clips.

    Each frame borrows from the other two. The middle one so learns the usual window and the outer ones the causal
    window, and one set of weights serves both. Dice is taken frame by frame, so small targets count like large ones.

    Args:
        scene_end: How often a frame stands in for one of its neighbours, as it does at the ends of a scene.
        smooth_pixels: Added to both sides of Dice; on a frame without a target, a false region this large costs half.
    """

    def __init__(self, scene_end: float = 0.1, smooth_pixels: float = 100.0) -> None:
        self.scene_end = scene_end
        self.dice = DiceLoss(include_background=False, smooth_nr=smooth_pixels, smooth_dr=smooth_pixels)

    def __call__(self, network: nn.Module, batch: dict[str, Any]) -> dict[str, Tensor]:
        """`image` is B x 3 frames x RGB x H x W, and `label` B x 3 x 1 x H x W."""
        clips, labels = batch["image"], batch["label"].flatten(0, 1).long()
        places = torch.arange(3, device=clips.device)
        is_end = torch.rand(len(clips), 3, device=clips.device) < self.scene_end
        neighbours = torch.stack([torch.where(is_end, places, (places + 1) % 3), (places + 2).expand_as(is_end) % 3], 2)
        logits = network(clips.transpose(1, 2), neighbours).transpose(1, 2).flatten(0, 1).float()
        wanted = labels == torch.arange(logits.shape[1], device=labels.device).view(-1, 1, 1)
        entropy = F.cross_entropy(logits, labels[:, 0], ignore_index=IGNORE, reduction="none").mean()
        return {"entropy": entropy / 2, "dice": self.dice(logits.softmax(1) * (labels != IGNORE), wanted.float()) / 2}
