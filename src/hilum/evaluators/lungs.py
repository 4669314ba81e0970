"""Overlap and surface distances between 3D masks, and validation of the lung network."""

from dataclasses import dataclass

import numpy as np
import torch
from monai.metrics import get_mask_edges, get_surface_distance

from hilum.core.overlap import dice, dice_of_counts, iou_of_dice
from hilum.core.volume import Geometry, bounding_box
from hilum.evaluators.validator import Batch


@dataclass(frozen=True)
class MaskScores:
    """A mask against its reference.

    Attributes:
        hd95_mm: The larger of the two directed 95th percentiles of surface distance, as MONAI defines it.
        surface_dice: The share of both surfaces that lies within the tolerance of the other.
        volume_error_percent: Positive when the mask is too large.
    """

    dice: float
    iou: float
    hd95_mm: float
    surface_dice: float
    volume_error_percent: float
    volume_ml: float
    reference_ml: float


def score_mask(
    mask: np.ndarray, reference: np.ndarray, geometry: Geometry, tolerance_mm: float, ignore: np.ndarray | None = None
) -> MaskScores:
    """Scores a boolean mask against a reference that is not empty.

    Voxels in `ignore` count in neither volume. For the surfaces they count as inside both, so they add no border.
    """
    box = bounding_box(mask | reference)
    mask, reference = mask[box], reference[box]
    ignored = np.zeros_like(mask) if ignore is None else ignore[box]
    found, drawn, shared = (np.count_nonzero(part & ~ignored) for part in (mask, reference, mask & reference))
    hd95_mm, surface_dice = np.nan, 0.0
    if found:
        # MONAI's two metrics would each find these distances anew, from copies of the masks in float32.
        surfaces = get_mask_edges(mask | ignored, reference | ignored, crop=False)
        distances = [get_surface_distance(*pair, spacing=geometry.spacing) for pair in (surfaces, surfaces[::-1])]
        hd95_mm = max(float(np.percentile(part, 95)) for part in distances)
        surface_dice = float(np.mean(np.concatenate(distances) <= tolerance_mm))
    overlap = dice_of_counts(shared, found + drawn)
    return MaskScores(
        dice=overlap,
        iou=iou_of_dice(overlap),
        hd95_mm=hd95_mm,
        surface_dice=surface_dice,
        volume_error_percent=100 * (found - drawn) / drawn,
        volume_ml=found * geometry.voxel_ml,
        reference_ml=drawn * geometry.voxel_ml,
    )


class VoteDice:
    """The mean, over scans, of the Dice coefficient between the vote and the label."""

    def reset(self) -> None:
        self.scores: list[float] = []

    def update(self, prediction: torch.Tensor, batch: Batch) -> None:
        self.scores.append(dice(prediction >= 0.5, batch["label"] > 0))

    def compute(self) -> dict[str, float]:
        return {"dice": float(np.mean(self.scores))}
