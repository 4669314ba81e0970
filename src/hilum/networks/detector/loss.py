"""The detector's loss: BCE on classes, CIoU on boxes, and distribution focal loss on their sides."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hilum.networks.detector.assigner import TaskAlignedAssigner, complete_iou
from hilum.networks.detector.head import BINS, BoxDecoder, grid_cells


def distribution_focal_loss(side_logits: Tensor, distances: Tensor) -> Tensor:
    """Cross-entropy on the two bins around each distance, weighted by nearness (Li et al., 2020).

    Args:
        side_logits: (..., 4 * BINS).
        distances: (..., 4) in strides.

    Returns:
        (...): the mean over the four sides.
    """
    bins = torch.arange(BINS, device=distances.device)
    weights = (1 - (distances.clamp(0, BINS - 1)[..., None] - bins).abs()).clamp(min=0)
    return -(weights * side_logits.unflatten(-1, (4, BINS)).log_softmax(-1)).sum(-1).mean(-1)


class DetectionLoss(nn.Module):
    """The weighted sum of the three terms, over the assigner's total target score."""

    def __init__(
        self,
        box_weight: float = 7.5,
        class_weight: float = 0.5,
        side_weight: float = 1.5,
        assigner: TaskAlignedAssigner | None = None,
    ) -> None:
        super().__init__()
        self.box_weight, self.class_weight, self.side_weight = box_weight, class_weight, side_weight
        self.assigner = assigner or TaskAlignedAssigner()
        self.decoder = BoxDecoder()

    def forward(self, logits: Tensor, size: tuple[int, int], true_boxes: Tensor, labels: Tensor) -> Tensor:
        """Score a batch.

        Args:
            logits: What the detector returns in training mode.
            size: Height and width of its input.
            true_boxes: (batch, objects, 4) as x0, y0, x1, y1 in pixels.
            labels: (batch, objects) class indices; negative in empty slots.
        """
        side_logits, class_logits = logits.float().tensor_split([4 * BINS], dim=-1)
        cells = grid_cells(*size, logits.device)
        boxes = self.decoder.to(logits.device)(side_logits, cells)
        wanted = self.assigner(class_logits.sigmoid(), boxes, cells.centres, true_boxes, labels)

        weight = wanted.scores.sum(-1)
        distances = torch.cat([cells.centres - wanted.boxes[..., :2], wanted.boxes[..., 2:] - cells.centres], dim=-1)
        class_loss = F.binary_cross_entropy_with_logits(class_logits, wanted.scores, reduction="sum")
        box_loss = (weight * (1 - complete_iou(boxes, wanted.boxes))).sum()
        side_loss = (weight * distribution_focal_loss(side_logits, distances / cells.strides)).sum()
        total = self.class_weight * class_loss + self.box_weight * box_loss + self.side_weight * side_loss
        return total / weight.sum().clamp(min=1)
