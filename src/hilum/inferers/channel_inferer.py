"""Runs both channels of Channel R-CNN on whole frames, or its maps on overlapping patches."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from monai.inferers import Inferer, sliding_window_inference
from torch import Tensor

from hilum.core.errors import UsageError
from hilum.networks.channel_rcnn import ChannelRCNN
from hilum.transforms.augmentation.frames import to_unit_range

PATCH_OVERLAP = 0.25
MOST_PATCHES = 8  # along a side


class Channels(NamedTuple):
    """What the two channels found in a batch.

    Attributes:
        maps: (batch, classes + 1, height / 4, width / 4): class probabilities, then curve evidence.
        objects: For each frame, `labels`, `scores`, `boxes` as shares of the frame, and `masks` within the boxes.
    """

    maps: Tensor
    objects: Any


def patched_size(size: Sequence[int], patches: Sequence[int]) -> list[int]:
    """Width and height of a frame that `patches` (across, down) of `size` cover, overlapping by a quarter."""
    counts = list(patches) if isinstance(patches, list | tuple) else []
    if len(counts) != 2 or not all(isinstance(count, int) and 1 <= count <= MOST_PATCHES for count in counts):
        raise UsageError(f"patches must be two whole numbers from 1 to {MOST_PATCHES}, as in [2, 2]; got {patches!r}")
    if any(side % 32 for side in size):
        raise UsageError(f"size must be two multiples of 32, got {size!r}")
    return [round(side * (1 + (count - 1) * (1 - PATCH_OVERLAP))) for side, count in zip(size, counts, strict=True)]


class ChannelInferer(Inferer):
    """Frames of the network's `size` (width, height) go through whole; larger ones as overlapping patches.

    Objects always come from the whole frame, so that no organ is cut into several.
    """

    def __init__(self, size: Sequence[int], objects: bool = True) -> None:
        self.shape = (size[1], size[0])
        self.objects = objects

    def __call__(self, inputs: Tensor, network: ChannelRCNN, *args: Any, **kwargs: Any) -> Channels:
        inputs = to_unit_range(inputs)
        in_patches = inputs.shape[2] > self.shape[0] or inputs.shape[3] > self.shape[1]
        features = network.backbone(F.interpolate(inputs, self.shape, mode="area") if in_patches else inputs)
        if in_patches:
            logits = sliding_window_inference(
                inputs,
                self.shape,
                sw_batch_size=2,
                predictor=lambda patches: network.maps(network.backbone(patches)).float(),
                overlap=PATCH_OVERLAP,
                mode="gaussian",
            )
        else:
            logits = network.maps(features).float()
        logits = logits.contiguous()
        objects = network.detection(features) if self.objects else []
        for found in objects:
            found["boxes"][:, 0::2] /= features.size[1]
            found["boxes"][:, 1::2] /= features.size[0]
        return Channels(torch.cat([logits[:, :-1].softmax(dim=1), logits[:, -1:].sigmoid()], dim=1), objects)
