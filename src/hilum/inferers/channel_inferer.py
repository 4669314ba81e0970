"""Runs both channels of Channel R-CNN on whole frames, or its maps on overlapping patches."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch.nn.functional as F
from monai.inferers import Inferer, sliding_window_inference
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from hilum.core.errors import UsageError
from hilum.networks.channel_rcnn import ChannelRCNN, DetectionHead
from hilum.transforms.augmentation.frames import to_unit_range
from hilum.transforms.frames import activate_channels

PATCH_OVERLAP = 0.25
MOST_PATCHES = 8  # along a side


class Channels(NamedTuple):
    """What the two channels found in a batch.

    Attributes:
        logits: (batch, classes + 1, height / 4, width / 4): the classes, then the curve.
        objects: `labels`, `scores`, `boxes` as shares of the frame, and `masks` within the boxes, each with a batch
            axis and padded with zeros.
    """

    logits: Tensor
    objects: dict[str, Tensor] | None

    @property
    def maps(self) -> Tensor:
        """Class probabilities, then curve evidence."""
        return activate_channels(self.logits)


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

    Objects always come from the whole frame, so that no organ is cut into several. Another network gives its
    logits alone.
    """

    def __init__(self, size: Sequence[int], objects: bool = True) -> None:
        self.shape = (size[1], size[0])
        self.objects = objects

    def __call__(self, inputs: Tensor, network: Any, *args: Any, **kwargs: Any) -> Channels:
        inputs = to_unit_range(inputs.as_subclass(Tensor))
        in_patches = inputs.shape[2] > self.shape[0] or inputs.shape[3] > self.shape[1]
        if getattr(type(network), "forward", None) is not ChannelRCNN.forward:
            return Channels(self._in_patches(inputs, network) if in_patches else network(inputs).float(), None)
        features = network.backbone(F.interpolate(inputs, self.shape, mode="area") if in_patches else inputs)
        if in_patches:
            logits = self._in_patches(inputs, lambda patches: network.maps(network.backbone(patches)))
        else:
            logits = network.maps(features).float()
        if not (self.objects and isinstance(network.detection, DetectionHead)):
            return Channels(logits, None)
        found = network.detection(features)
        objects = {key: pad_sequence([each[key] for each in found], batch_first=True) for key in found[0]}
        objects["boxes"] /= objects["boxes"].new_tensor(features.size[::-1] * 2)
        return Channels(logits, objects)

    def _in_patches(self, inputs: Tensor, predict: Callable[[Tensor], Tensor]) -> Any:
        return sliding_window_inference(
            inputs, self.shape, 2, lambda patches: predict(patches).float(), PATCH_OVERLAP, "gaussian"
        )
