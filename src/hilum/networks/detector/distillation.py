"""Teaches one detector what another has learnt."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from hilum.networks.detector.head import BINS


def feature_loss(levels: Sequence[Tensor], teacher_levels: Sequence[Tensor]) -> Tensor:
    """The mean squared difference of two detectors' pyramids, each channel standardised (Cao et al., PKD, 2022)."""
    pairs = zip(levels, teacher_levels, strict=True)
    return torch.stack([F.mse_loss(_standardised(own), _standardised(taught)) for own, taught in pairs]).mean()


def _standardised(level: Tensor) -> Tensor:
    return F.batch_norm(level.float(), None, None, training=True)


def output_loss(logits: Tensor, teacher_logits: Tensor) -> Tensor:
    """The divergence of class scores in every cell, and of box sides where the teacher sees an object."""
    sides, classes = logits.float().tensor_split([4 * BINS], dim=-1)
    teacher_sides, teacher_classes = teacher_logits.float().tensor_split([4 * BINS], dim=-1)
    scores = teacher_classes.sigmoid()
    class_gap = F.binary_cross_entropy_with_logits(classes, scores, reduction="sum")
    class_gap = class_gap - F.binary_cross_entropy_with_logits(teacher_classes, scores, reduction="sum")
    shares, teacher_shares = (each.unflatten(-1, (4, BINS)).log_softmax(-1) for each in (sides, teacher_sides))
    side_gap = F.kl_div(shares, teacher_shares, reduction="none", log_target=True).sum(-1).mean(-1)
    weight = scores.amax(-1)
    return (class_gap + 2 * (weight * side_gap).sum()) / weight.sum().clamp(min=1)
