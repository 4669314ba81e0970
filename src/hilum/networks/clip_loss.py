"""What Video-Trans-U-HRNet learns from."""

from typing import Any

import torch
import torch.nn.functional as F
from monai.losses import DiceLoss
from torch import Tensor, nn

from hilum.core.frame import IGNORE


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
