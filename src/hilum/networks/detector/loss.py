"""What the detector learns from: task-aligned assignment (Feng et al., TOOD, 2021), its loss, and a teacher."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hilum.networks.detector.model import BINS, BoxDecoder, grid_cells

_TINY = 1e-9


def complete_iou(first: Tensor, second: Tensor) -> Tensor:
    """CIoU (Zheng et al., 2020) of x0, y0, x1, y1 boxes. Unlike torchvision's, it broadcasts over leading axes."""
    first_size, second_size = first[..., 2:] - first[..., :2], second[..., 2:] - second[..., :2]
    shared = (first[..., 2:].minimum(second[..., 2:]) - first[..., :2].maximum(second[..., :2])).clamp(min=0)
    hull = first[..., 2:].maximum(second[..., 2:]) - first[..., :2].minimum(second[..., :2])
    iou = _area(shared) / (_area(first_size) + _area(second_size) - _area(shared) + _TINY)

    centre_gap = (first[..., :2] + first[..., 2:] - second[..., :2] - second[..., 2:]) / 2
    distance = centre_gap.square().sum(-1) / (hull.square().sum(-1) + _TINY)
    shape_gap = (2 / math.pi * (_slant(first_size) - _slant(second_size))).square()
    shape_weight = (shape_gap / (1 - iou + shape_gap + 1e-7)).detach()
    return iou - distance - shape_weight * shape_gap


def _area(size: Tensor) -> Tensor:
    return size[..., 0] * size[..., 1]


def _slant(size: Tensor) -> Tensor:
    return torch.atan(size[..., 0] / (size[..., 1] + 1e-4))


class Assignment(NamedTuple):
    """What each cell should predict."""

    boxes: Tensor
    """(batch, cells, 4); meaningless where `scores` is all zero."""
    scores: Tensor
    """(batch, cells, classes): soft targets, zero for the background."""


@dataclass(frozen=True)
class TaskAlignedAssigner:
    """Gives each object the cells inside it that already score and place it best.

    Every tensor has a fixed shape, so a GPU never has to wait for the host.

    Attributes:
        top_k: Cells for each object.
        score_power: Exponent of the class score in the alignment.
        overlap_power: Exponent of the CIoU in the alignment.
        least_side: Thinner boxes are widened to this many pixels when looking for cells, or a level needle gets none.
    """

    top_k: int = 10
    score_power: float = 0.5
    overlap_power: float = 6.0
    least_side: float = 16.0

    @torch.no_grad()
    def __call__(
        self, scores: Tensor, boxes: Tensor, centres: Tensor, true_boxes: Tensor, labels: Tensor
    ) -> Assignment:
        """Assign objects to cells.

        Args:
            scores: (batch, cells, classes) predicted probabilities.
            boxes: (batch, cells, 4) predicted boxes in pixels.
            centres: (cells, 2) in pixels.
            true_boxes: (batch, objects, 4) in pixels, with at least one slot.
            labels: (batch, objects) class indices; negative in empty slots.
        """
        candidates = self._inside(centres, true_boxes) & (labels >= 0)[..., None]
        labels = labels.clamp(min=0)
        overlap = complete_iou(true_boxes[:, :, None], boxes[:, None]).clamp(min=0) * candidates
        own_score = scores.transpose(1, 2).gather(1, labels[..., None].expand_as(overlap))
        alignment = own_score**self.score_power * overlap**self.overlap_power

        best = alignment.topk(min(self.top_k, len(centres)), dim=-1).indices
        chosen = torch.zeros_like(candidates).scatter_(-1, best, True) & candidates
        owner = torch.where(chosen, overlap, -1.0).argmax(dim=1)
        chosen &= owner[:, None] == torch.arange(labels.shape[1], device=owner.device)[:, None]

        alignment, overlap = alignment * chosen, overlap * chosen
        quality = (alignment * overlap.amax(-1, keepdim=True) / (alignment.amax(-1, keepdim=True) + _TINY)).amax(1)
        return Assignment(
            boxes=true_boxes.gather(1, owner[..., None].expand_as(boxes)),
            scores=torch.zeros_like(scores).scatter_(-1, labels.gather(1, owner)[..., None], quality[..., None]),
        )

    def _inside(self, centres: Tensor, boxes: Tensor) -> Tensor:
        middle = (boxes[..., :2] + boxes[..., 2:]) / 2
        reach = (boxes[..., 2:] - boxes[..., :2]).clamp(min=self.least_side) / 2
        return ((centres - middle[:, :, None]).abs() < reach[:, :, None]).all(-1)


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
