"""The lung network: the improved U-Net, one for each of the three axes, and their vote."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from monai.losses import DiceLoss
from torch import nn

from hilum.core.scan import AIR_HU, AXES
from hilum.networks.layers import conv_norm_relu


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
        total = features
        for branch in self.branches:
            total = total + branch(features)
        return total


class ParallelPooling(nn.Module):
    """Max pooling at four sizes; each result is narrowed, enlarged again and joined to the input."""

    def __init__(self, channels: int, each: int = 8) -> None:
        super().__init__()
        self.sizes = [2, 3, 5, 6]
        self.narrow = nn.ModuleList(nn.Conv2d(channels, each, 1) for _ in self.sizes)
        self.outputs = channels + each * len(self.sizes)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        parts = [features]
        for place, narrow in enumerate(self.narrow):
            pooled = narrow(F.max_pool2d(features, [self.sizes[place]] * 2, ceil_mode=True))
            parts.append(F.interpolate(pooled, features.shape[2:], mode="bilinear").to(features.dtype))
        return torch.cat(parts, dim=1)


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
        for narrow, level in zip(self.narrow, self.decoder):  # noqa: B905  (TorchScript has no `strict`)
            features = narrow(features)
            features = level(F.interpolate(features, scale_factor=2.0).to(features.dtype) + skips.pop())
        return F.pixel_shuffle(self.head(features), 2)


WINDOWS_HU = ((AIR_HU, 600), (-160, 240))
"""Air to bone; and fat to enhanced blood, where a tumour differs from the chest wall. Air is 0 in both."""
NEIGHBOURS = 1
"""Slices that a network sees on each side of those that it labels."""
_RUN_OUT = 3
"""A scan's end slices are repeated this often; next to padding, which is air, they would not look like lung."""
# With squares, the loss is least at the true share of a voxel and not at 0 or 1.
_DICE = DiceLoss(sigmoid=True, squared_pred=True, smooth_nr=1, smooth_dr=1)


class TriAxisNetwork(nn.Module):
    """Maps Hounsfield units (N, 1, D, H, W), in canonical orientation and of any size, to the probability of lung.

    Each view labels a slab of a few neighbouring slices in one pass, which divides the work by that number.

    Args:
        widths: Channels at each level of the U-Nets.
        slab: Slices labelled in one pass.
        context: False gives plain U-Nets.
    """

    def __init__(self, widths: Sequence[int] = (32, 64, 96, 128), slab: int = 3, context: bool = True) -> None:
        super().__init__()
        self.slab, self.slab_input, self.stride = slab, slab + 2 * NEIGHBOURS, 2 ** len(widths)
        # TorchScript reads no globals.
        self.windows_hu, self.air_hu, self.neighbours, self.run_out = list(WINDOWS_HU), AIR_HU, NEIGHBOURS, _RUN_OUT
        inputs = len(WINDOWS_HU) * self.slab_input
        self.views = nn.ModuleList(ImprovedUNet(inputs, slab, widths, context) for _ in range(3))

    def forward(self, hounsfield: torch.Tensor) -> torch.Tensor:
        """The equal-weight vote of the three views."""
        return torch.stack([self.along(axis, hounsfield, None) for axis in range(3)]).mean(dim=0)

    @torch.jit.export
    def along(self, axis: int, hounsfield: torch.Tensor, pixels_per_pass: int | None = None) -> torch.Tensor:
        """One view's probabilities, in the shape of the input. `pixels_per_pass` bounds the memory needed."""
        ends, beside = self.run_out, self.neighbours
        slices = F.pad(hounsfield, (0, 0, 0, 0, ends, ends), mode="replicate")[:, 0].movedim(axis + 1, 1)
        count, depth, height, width = slices.shape
        padding = (0, -width % self.stride, 0, -height % self.stride, beside, -depth % self.slab + beside)
        padded = F.pad(slices, padding, value=float(self.air_hu)).contiguous()
        slabs = padded.unfold(1, self.slab_input, self.slab).movedim(-1, 2).flatten(0, 1)
        passes = [slabs] if pixels_per_pass is None else slabs.split(max(1, pixels_per_pass // (height * width)))
        probability = torch.cat([self.label_slabs(axis, part).float().sigmoid().contiguous() for part in passes])
        probability = probability.reshape(count, -1, padded.shape[2], padded.shape[3])[:, :depth, :height, :width]
        return probability.movedim(1, axis + 1)[:, None, ends:-ends]

    def label_slabs(self, axis: int, slabs: torch.Tensor) -> torch.Tensor:
        """From Hounsfield units (N, slab_input, H, W) to the logits (N, slab, H, W) of the middle slices."""
        windows = torch.cat([((slabs - low) / (high - low)).clamp_(0, 1) for low, high in self.windows_hu], dim=1)
        for place, view in enumerate(self.views):  # TorchScript cannot index modules by a variable.
            if place == axis:
                return view(windows.contiguous(memory_format=torch.channels_last))
        raise IndexError(axis)


def slab_loss(network: TriAxisNetwork, batch: dict[str, list[torch.Tensor]]) -> dict[str, torch.Tensor]:
    """Cross-entropy plus Dice loss of each view, for a batch that holds slabs and their share of lung per axis."""
    losses = {}
    for axis, name in enumerate(AXES):
        logits, target = network.label_slabs(axis, batch["image"][axis]).float(), batch["label"][axis].float()
        dice = _DICE(logits.reshape(1, 1, -1), target.reshape(1, 1, -1))
        losses[name] = F.binary_cross_entropy_with_logits(logits, target) + 0.25 * dice
    return losses


def centreline_loss(
    logits: torch.Tensor, targets: torch.Tensor, shares: Sequence[float] = (1.0, 0.5, 0.25, 0.5, 0.2)
) -> torch.Tensor:
    """Weighted cross-entropy and Dice, so that a thin branch can count as much as a wide one.

    Args:
        targets: (N, C, D, H, W): within a structure each voxel's weight, outside it -1, and 0 where nobody knows.
        shares: The weight of each structure.
    """
    inside, weights, axes = (targets > 0).float(), targets.abs(), (0, 2, 3, 4)
    found, slack = logits.sigmoid() * weights, 0.002 * targets[:, 0].numel()
    dice = 2 * ((found * inside).sum(axes) + slack) / ((found + inside * weights).sum(axes) + 2 * slack)
    entropy = F.binary_cross_entropy_with_logits(logits, inside, weights, reduction="none").mean(axes)
    return (1 - dice + 10 * entropy) @ logits.new_tensor(shares)
