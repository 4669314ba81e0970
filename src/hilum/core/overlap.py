"""How well two masks overlap."""

from typing import Any


def dice_of_counts(shared: Any, total: Any) -> Any:
    """The Dice coefficient of masks with `shared` voxels in common and `total` in all. Two empty ones score 1.

    The counts may be numbers, arrays or tensors.
    """
    return (2 * shared + (total == 0)) / (total + (total == 0))


def dice(first: Any, second: Any) -> float:
    """The Dice coefficient of two boolean arrays or tensors."""
    return float(dice_of_counts(int((first & second).sum()), int(first.sum()) + int(second.sum())))


def iou_of_dice(score: Any) -> Any:
    """The intersection over union, or Jaccard index, that goes with a Dice coefficient."""
    return score / (2 - score)
