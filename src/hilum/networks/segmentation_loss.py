"""Cross-entropy and Dice, for masks in which some pixels are not labelled."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hilum.core.frame import IGNORE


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
        dice = (2 * (found * truth).sum((0, 2, 3)) + 1) / ((found + truth).sum((0, 2, 3)) + 1)
        return cross_entropy + self.dice_weight * (1 - dice.mean())


def _near_edge(labels: Tensor) -> Tensor:
    values = labels.float()
    highest, lowest = (sign * F.max_pool2d(sign * values, 7, 1, 3) for sign in (1, -1))
    return highest != lowest
