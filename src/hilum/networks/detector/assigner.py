"""Task-aligned assignment (Feng et al., TOOD, 2021): which cells learn which object."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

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
