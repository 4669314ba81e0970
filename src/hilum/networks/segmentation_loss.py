"""Cross-entropy and Dice, for masks in which some pixels are not labelled."""

import torch
from torch import Tensor, nn

from hilum.formats.annotations.records import IGNORE


class SegmentationLoss(nn.Module):
    """From B x C x H x W logits and B x 1 x H x W labels. MONAI's `DiceCELoss` cannot ignore pixels.

    Dice is pooled over the batch, so frames without a class still count against false finds of it.
    """

    def __init__(self, dice_weight: float = 1.0) -> None:
        super().__init__()
        self.dice_weight = dice_weight

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        known = labels != IGNORE
        truth = labels == torch.arange(logits.shape[1], device=labels.device).view(1, -1, 1, 1)
        logarithms = logits.float().log_softmax(1)
        cross_entropy = -(logarithms * truth).sum() / known.sum().clamp(min=1)
        found, truth = logarithms[:, 1:].exp() * known, truth[:, 1:]
        dice = (2 * (found * truth).sum((0, 2, 3)) + 1) / ((found + truth).sum((0, 2, 3)) + 1)
        return cross_entropy + self.dice_weight * (1 - dice.mean())
