"""The paper's measures of cutting curves, mask AP, and the validation scores of its two training stages."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from statistics import fmean
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from hilum.core.overlap import dice, dice_of_counts, iou_of_dice
from hilum.core.text import match_key
from hilum.evaluators.detection import AveragePrecision, Instances
from hilum.evaluators.frames import OverlapScorer, Prediction
from hilum.formats.annotations.records import Annotation, LabelledFrame
from hilum.formats.video.picture import restore_source
from hilum.guidance.cutting.curve_labels import BAND_HALF_WIDTH
from hilum.guidance.cutting.path import CurveStatus, Guidance
from hilum.guidance.drawing.polylines import band, densify, values_at
from hilum.inferers.channel_inferer import Channels
from hilum.networks.layers import resize

OCCLUSION_STATES = {
    "appliance occlusion": ("ao", "instrument occlusion"),
    "tissue occlusion": ("to",),
    "partial occlusion": ("po",),
    "completely visible": ("cv", "complete visible"),
}


def occlusion_state(frame: LabelledFrame, truth: Annotation) -> str | None:
    """Which of the paper's four states a frame's labelme flags name, in full or by initials."""
    flags = set(map(match_key, truth.flags))
    return next((state for state, others in OCCLUSION_STATES.items() if flags & {state, *others}), None)


def compare_curves(curve: np.ndarray, references: list[np.ndarray], shape: tuple[int, ...]) -> dict[str, float]:
    """How far a curve is from the reference curves of a picture of `shape`, all in the same pixels.

    `distance px` is the mean distance to the other's nearest point, averaged over both directions; `offset px` is
    the direction from the curve alone, so it ignores a curve being too short. The rest compare the two bands as
    pictures of 0 and 1: l1 is the mean absolute difference and l2 its root mean square, both in per cent.
    """
    found, wanted = densify(curve), np.concatenate([densify(reference) for reference in references])
    offset, missed = KDTree(wanted).query(found)[0].mean(), KDTree(found).query(wanted)[0].mean()
    first, second = (band(lines, shape, BAND_HALF_WIDTH * shape[0]) for lines in ([curve], references))
    differing = np.count_nonzero(first ^ second) / first.size
    return {
        "distance px": float(offset + missed) / 2,
        "offset px": float(offset),
        "band IoU": iou_of_dice(dice(first, second)),
        "l1 %": 100 * differing,
        "l2 %": 100 * math.sqrt(differing),
        "PSNR dB": -10 * math.log10(max(differing, 1 / first.size)),
    }


class CurveMetric:
    """Scores the refined curve and the rough one on the same frames: those where a curve was drawn.

    Args:
        references: Gives a frame's reference curves.
        protected: Class values of protected tissue.
    """

    def __init__(self, references: Callable[[Annotation], list[np.ndarray]], protected: tuple[int, ...]) -> None:
        self.references = references
        self.protected = protected
        self._figures: dict[str, list[float]] = defaultdict(list)

    def update(self, prediction: Prediction, truth: Annotation, frame: LabelledFrame) -> dict[str, float]:
        result = prediction.extra["result"]
        guidance: Guidance = result.detail
        plan, references = guidance.plan, [line - 0.5 for line in self.references(truth)]
        figures = {
            "curve where there is a reference" if references else "curve where there is none": plan.curve is not None,
            "no safe path": plan.status == CurveStatus.BLOCKED,
            "time per frame ms": 1000 * guidance.seconds,
        }
        if plan.curve is not None and plan.rough is not None:
            protected = np.isin(truth.mask, self.protected)
            for name, points in (("refined", plan.curve), ("rough", plan.rough)):
                curve = result.frame.area.to_source(points) - 0.5
                on_protected = values_at(protected, densify(curve, step=0.5))
                own = {"crosses protected": on_protected.any(), "length on protected": on_protected.mean()}
                own |= compare_curves(curve, references, protected.shape) if references else {}
                figures |= {f"{name} {figure}": value for figure, value in own.items()}
        for name, value in figures.items():
            self._figures[name].append(float(value))
        return {name: float(value) for name, value in figures.items()}

    def summary(self) -> dict[str, float]:
        counts = {
            "frames with a reference": len(self._figures.get("curve where there is a reference", ())),
            "frames with a curve": len(self._figures.get("refined crosses protected", ())),
        }
        # Each figure of the refined curve stands beside the rough curve's.
        names = sorted(self._figures, key=lambda name: name.removeprefix("refined ").removeprefix("rough ").lower())
        return counts | {name: fmean(self._figures[name]) for name in names}


class MaskPrecisionMetric:
    """COCO's mask AP over every object that the detection head found."""

    def __init__(self, labels: Mapping[str, int]) -> None:
        self.precision = AveragePrecision({value: name for name, value in labels.items() if value}, kind="segm")

    def update(self, prediction: Prediction, truth: Annotation, frame: LabelledFrame) -> dict[str, float]:
        result = prediction.extra["result"]
        seen, picture = result.detail.seen, result.frame
        found = seen.instances
        outlines = (found.outline(index, seen.maps, picture.shape) for index in range(len(found.labels)))
        masks = np.array([restore_source(outline.view(np.uint8), picture.area) for outline in outlines], bool)
        boxes = picture.area.to_source(found.boxes.reshape(-1, 2) * picture.shape[::-1]).reshape(-1, 4)
        labelled = truth.instances == np.arange(1, len(truth.labels) + 1)[:, None, None]
        self.precision.add(
            Instances(truth.labels, truth.boxes, masks=labelled), Instances(found.labels, boxes, found.scores, masks)
        )
        return {}

    def summary(self) -> dict[str, float]:
        scores = self.precision.compute()
        by_label = {f"mask AP50 {name}": score.ap50 for name, score in scores.by_label.items()}
        return {"mask AP50": scores.map50, "mask AP50-95": scores.map50_95} | by_label


class ClassMapScorer(OverlapScorer):
    """IoU of the dense class map."""

    def update(self, prediction: Channels, batch: dict[str, Any]) -> None:  # type: ignore[override]
        super().update(resize(prediction.maps[:, :-1], batch["label"].shape[2:]), batch)


class BandScorer:
    """Soft Dice between the curve evidence and the band round the reference curves."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.overlap = self.total = 0.0

    def update(self, prediction: Channels, batch: dict[str, Any]) -> None:
        band = batch["lines"].float()
        evidence = resize(prediction.maps[:, -1:], band.shape[2:])
        self.overlap += float((evidence * band).sum())
        self.total += float((evidence**2 + band).sum())

    def compute(self) -> dict[str, float]:
        return {"band Dice": dice_of_counts(self.overlap, max(self.total, 1.0))}
