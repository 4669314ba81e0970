"""What a bundle predicts for a labelled frame, and the overlap metrics that all of them share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch

from hilum.core.frame import BACKGROUND, IGNORE
from hilum.core.overlap import dice_of_counts, iou_of_dice
from hilum.formats.annotations.records import Annotation, LabelledFrame


@dataclass(eq=False)
class Prediction:
    """A frame's result in source pixels, numbered like `Annotation`.

    Attributes:
        mask: H x W classes; None from a detector.
        boxes: N x 4 as x0, y0, x1, y1.
        lines: Open curves, each K x 2.
        extra: Whatever else a bundle's own metrics need.
    """

    mask: np.ndarray | None = None
    boxes: np.ndarray = field(default_factory=lambda: np.zeros((0, 4), np.float32))
    labels: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    scores: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))
    lines: list[np.ndarray] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)


class FrameMetric(Protocol):
    """Scores frames, which arrive video by video and in order.

    A metric may also have `charts()`, giving titles and picture URIs for the report, and `write(folder)`.
    """

    def update(self, prediction: Prediction, truth: Annotation, frame: LabelledFrame) -> Mapping[str, float]:
        """Takes in one frame, and returns its own figures, if it has any."""
        ...

    def summary(self) -> Mapping[str, float]:
        """Figures over all frames so far; NaN where there is nothing to score."""
        ...


def overlap_scores(confusion: np.ndarray, labels: Mapping[str, int]) -> dict[str, float]:
    """Scores from a confusion matrix (truth down, prediction across).

    Means leave out the background, and classes that are neither labelled nor predicted.
    """
    names = {value: name for name, value in labels.items() if value != BACKGROUND}
    right, labelled, predicted = np.diag(confusion), confusion.sum(1), confusion.sum(0)
    dice = np.where(labelled + predicted, dice_of_counts(right, labelled + predicted), np.nan)
    iou = iou_of_dice(dice)
    with np.errstate(invalid="ignore"):
        accuracy, pixel_accuracy = right / labelled, right.sum() / labelled.sum()
    return {
        "mean IoU": _mean(iou[list(names)]),
        **{f"IoU {name}": float(iou[value]) for value, name in names.items()},
        "IoU background": float(iou[BACKGROUND]),
        "mean IoU with background": _mean(iou),
        "mean Dice": _mean(dice[list(names)]),
        **{f"Dice {name}": float(dice[value]) for value, name in names.items()},
        "pixel accuracy": float(pixel_accuracy),
        "mean class accuracy": _mean(accuracy[list(names)]),
    }


class _PooledOverlap:
    """Pixel counts pooled over frames."""

    def __init__(self, labels: Mapping[str, int]) -> None:
        self.labels = labels
        self.reset()

    def reset(self) -> None:
        self.confusion = np.zeros((max(self.labels.values()) + 1,) * 2, np.int64)

    def summary(self) -> dict[str, float]:
        return overlap_scores(self.confusion, self.labels)

    def _add(self, predicted: torch.Tensor, labelled: torch.Tensor) -> np.ndarray:
        counts = count_confusion(predicted, labelled, len(self.confusion)).cpu().numpy()
        self.confusion += counts
        return counts

    def _class_ious(self, confusion: np.ndarray) -> dict[str, float]:
        scores = overlap_scores(confusion, self.labels)
        return {name: score for name, score in scores.items() if "IoU" in name and "background" not in name}


class OverlapMetric(_PooledOverlap):
    """IoU and Dice per class and mean, and accuracy, over the pooled pixels of all frames."""

    def update(self, prediction: Prediction, truth: Annotation, frame: LabelledFrame) -> dict[str, float]:
        if prediction.mask is None:
            return {}
        return self._class_ious(self._add(torch.from_numpy(prediction.mask), torch.from_numpy(truth.mask)))


class OverlapScorer(_PooledOverlap):
    """The same IoU for a trainer's validation, from logits and `batch["label"]`. The mean picks the best weights."""

    def update(self, prediction: torch.Tensor, batch: dict[str, Any]) -> None:
        self._add(prediction.max(1).indices, batch["label"])  # On a CPU, argmax is many times slower.

    def compute(self) -> dict[str, float]:
        return self._class_ious(self.confusion)


def count_confusion(predicted: torch.Tensor, labelled: torch.Tensor, classes: int) -> torch.Tensor:
    """Classes x classes pixel counts, truth down and prediction across. Ignored pixels are not counted."""
    pairs = labelled.flatten().int() * classes + predicted.flatten().int()
    return torch.bincount(pairs, minlength=(IGNORE + 1) * classes)[: classes**2].view(classes, classes)


def _mean(scores: np.ndarray) -> float:
    known = scores[~np.isnan(scores)]
    return float(known.mean()) if known.size else float("nan")
