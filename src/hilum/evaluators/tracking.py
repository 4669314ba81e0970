"""The parathyroid paper's metrics, and false alarms."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from skimage.measure import label as connected_regions

from hilum.core.frame import BACKGROUND, IGNORE
from hilum.core.overlap import dice_of_counts, iou_of_dice
from hilum.evaluators.frames import Prediction
from hilum.formats.annotations.records import Annotation, LabelledFrame
from hilum.formats.tables.table import write_csv

MATCH_IOU = 0.5
"""Above a half, a region can match only one target, and a target only one region."""


@dataclass(frozen=True)
class Matches:
    """A frame's predicted regions, set against its targets.

    Attributes:
        regions: H x W; k marks region k - 1. Regions that lie mostly on unscored pixels are left out.
        hits: For each region, whether it matches a target of its class.
        targets: How many are labelled.
    """

    regions: np.ndarray
    hits: np.ndarray
    targets: int

    @classmethod
    def between(cls, mask: np.ndarray, truth: Annotation) -> "Matches":
        """Each connected region of one class in `mask` is one prediction."""
        regions, count = connected_regions(mask, connectivity=2, return_num=True)
        found = regions > 0
        region, known, classes = regions[found] - 1, truth.mask[found] != IGNORE, mask[found]
        areas = np.bincount(region[known], minlength=count)
        is_scored = 2 * areas > np.bincount(region, minlength=count)
        target_areas = np.bincount(truth.instances.ravel(), minlength=len(truth.labels) + 1)[1:]
        shared = np.zeros((count, len(truth.labels) + 1))
        np.add.at(shared, (region, truth.instances[found]), classes == truth.mask[found])
        iou = shared[:, 1:] / np.maximum(areas[:, None] + target_areas - shared[:, 1:], 1)
        numbers = np.concatenate([[0], np.cumsum(is_scored) * is_scored])
        return cls(numbers[regions], (iou > MATCH_IOU).any(1)[is_scored], int(np.count_nonzero(target_areas)))

    def counts(self) -> dict[str, int]:
        """True and false positives and false negatives; a frame with nothing to find or found is a true negative."""
        right = int(self.hits.sum())
        is_quiet = not self.targets and not len(self.hits)
        return {"tp": right, "fp": len(self.hits) - right, "fn": self.targets - right, "tn": int(is_quiet)}


def target_dice(mask: np.ndarray, truth: np.ndarray) -> float:
    """Over all target pixels of one frame; a pixel of the wrong class is no overlap."""
    labelled, found = ((each != BACKGROUND) & (truth != IGNORE) for each in (truth, mask))
    return float(dice_of_counts(np.count_nonzero(labelled & (mask == truth)), np.count_nonzero([labelled, found])))


class TargetMetric:
    """Detection counts at IoU 0.5 over all frames, and overlap as a mean over the frames that hold a target."""

    def __init__(self) -> None:
        self._sums: Counter[str] = Counter()
        self._answers: list[dict[str, Any]] = []

    def update(self, prediction: Prediction, truth: Annotation, frame: LabelledFrame) -> dict[str, float]:
        mask = np.zeros_like(truth.mask) if prediction.mask is None else prediction.mask
        return self.add(mask, truth, f"{frame.video}/{frame.name}".lstrip("/"))

    def add(self, mask: np.ndarray, truth: Annotation, case: str = "") -> dict[str, float]:
        """Takes in one frame's label map, and returns its figures."""
        matches = Matches.between(mask, truth)
        counts = matches.counts()
        is_right = not counts["fp"] and not counts["fn"]
        self._answers.append({"case": case, "truth": int(matches.targets > 0), "model": int(is_right), **counts})
        self._sums.update(counts)
        if not matches.targets:
            self._sums.update(empty=1, alarmed=int(not is_right))
            return {"Dice": float(is_right), **counts}
        dice = target_dice(mask, truth.mask)
        jaccard = iou_of_dice(dice)
        blank, unmatched = not len(matches.hits), not counts["tp"]
        self._sums.update({"holding": 1, "dice": dice, "jaccard": jaccard, "blank": blank, "unmatched": unmatched})
        return {"Dice": dice, "Jaccard": jaccard, **counts}

    def summary(self) -> dict[str, float]:
        sums = self._sums
        tp, fp, fn, tn = (sums[key] for key in ("tp", "fp", "fn", "tn"))
        return {
            "precision": _share(tp, tp + fp),
            "recall": _share(tp, tp + fn),
            "accuracy": _share(tp + tn, tp + fp + fn + tn),
            "Dice": _share(sums["dice"], sums["holding"]),
            "Jaccard": _share(sums["jaccard"], sums["holding"]),
            "frame loss rate": _share(sums["blank"], sums["holding"]),
            "frame loss rate at IoU 0.5": _share(sums["unmatched"], sums["holding"]),
            "false alarm rate": _share(sums["alarmed"], sums["empty"]),
        }

    def write(self, folder: Path) -> None:
        """answers.csv, for `hilum compare`: `model` is 1 where every target was matched and nothing else found."""
        write_csv(folder / "answers.csv", self._answers)


class ClipScorer:
    """A trainer's validation: the mean Dice of each clip's middle frame. With no target, finding none scores 1."""

    def __init__(self) -> None:
        self.reset()

    @staticmethod
    def predict(network: torch.nn.Module, batch: dict[str, Any]) -> torch.Tensor:
        """The middle frames' label maps, from uint8 clips as B x 3 frames x RGB x H x W."""
        return network(batch["image"].transpose(1, 2) / 255)[:, :, 1].argmax(1)

    def reset(self) -> None:
        self._dice: list[float] = []

    def update(self, prediction: torch.Tensor, batch: dict[str, Any]) -> None:
        pairs = zip(prediction.cpu().numpy(), batch["label"][:, 1, 0].cpu().numpy(), strict=True)
        self._dice += [target_dice(mask, truth) for mask, truth in pairs]

    def compute(self) -> dict[str, float]:
        return {"Dice": float(np.mean(self._dice))}


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else float("nan")
