"""Precision, recall, average precision and the confusion matrix of boxes or masks."""

import contextlib
import io
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.ops import box_iou

from hilum.core.frame import BACKGROUND
from hilum.evaluators.frames import Prediction
from hilum.formats.annotations.records import Annotation, LabelledFrame
from hilum.formats.tables.table import write_csv
from hilum.reports.charts import chart, line_chart

_MATCH_IOU = 0.5
_SCORES = np.linspace(0.01, 0.99, 99)


@dataclass(frozen=True)
class Instances:
    """The objects in one picture, as labelled or as found.

    Attributes:
        labels: (objects,) class values.
        boxes: (objects, 4) as x0, y0, x1, y1 in pixels.
        scores: (objects,), for found objects.
        masks: (objects, height, width) booleans, for mask AP.
        crowd: (objects,) booleans. Whatever is found inside a crowd is neither right nor wrong.
    """

    labels: np.ndarray
    boxes: np.ndarray
    scores: np.ndarray | None = None
    masks: np.ndarray | None = None
    crowd: np.ndarray | None = None


@dataclass(frozen=True)
class LabelPrecision:
    """One class's AP, and the matches at IoU 0.5 behind it.

    Attributes:
        precision_curve: For the recalls 0, 0.01, ... 1.
        scores: Of each found object.
        hits: Whether each found object matches a labelled one.
        targets: How many are labelled.
    """

    ap50: float
    ap50_95: float
    precision_curve: np.ndarray
    scores: np.ndarray
    hits: np.ndarray
    targets: int

    def at_score(self, least_score: float) -> tuple[float, float, float]:
        """Precision, recall and F1 of the objects that reach a score. Precision is 0 if there are none."""
        kept = self.hits[self.scores >= least_score]
        right = int(kept.sum())
        return right / max(len(kept), 1), right / self.targets, 2 * right / (len(kept) + self.targets)


@dataclass(frozen=True)
class MeanPrecision:
    """AP over the classes that the truth holds. The means are NaN where it holds none."""

    map50: float
    map50_95: float
    by_label: dict[str, LabelPrecision]


class AveragePrecision:
    """Collects pictures one by one, keeping masks run-length encoded.

    Args:
        labels: Class value to name. Objects of other classes are left out.
        kind: Whether overlap is measured on boxes or on masks.
    """

    def __init__(self, labels: Mapping[int, str], kind: Literal["bbox", "segm"] = "bbox") -> None:
        self.labels = dict(labels)
        self.kind = kind
        self._pictures: list[dict[str, int]] = []
        self._truth: list[dict[str, Any]] = []
        self._found: list[dict[str, Any]] = []

    def add(self, truth: Instances, found: Instances) -> None:
        """Add one picture."""
        # pycocotools wants a size, but reads it only to draw polygons.
        self._pictures.append({"id": len(self._pictures) + 1, "height": 0, "width": 0})
        self._extend(self._truth, truth)
        self._extend(self._found, found)

    def compute(self) -> MeanPrecision:
        """Score all pictures added so far."""
        with contextlib.redirect_stdout(io.StringIO()):
            evaluation = COCOeval(self._as_coco(self._truth), self._as_coco(self._found), self.kind)
            evaluation.params.areaRng, evaluation.params.areaRngLbl = [[0, np.inf]], ["all"]
            evaluation.params.maxDets = [100]
            evaluation.evaluate()
            evaluation.accumulate()
        curves = np.moveaxis(evaluation.eval["precision"][..., 0, 0], -1, 0)  # class, IoU threshold, recall
        by_label = {
            self.labels[value]: _label_precision(
                curve, [each for each in evaluation.evalImgs if each and each["category_id"] == value]
            )
            for value, curve in zip(evaluation.params.catIds, curves, strict=True)
            if curve.min() >= 0
        }
        if not by_label:
            return MeanPrecision(np.nan, np.nan, {})
        map50, map50_95 = np.mean([(label.ap50, label.ap50_95) for label in by_label.values()], axis=0)
        return MeanPrecision(float(map50), float(map50_95), by_label)

    def _extend(self, annotations: list[dict[str, Any]], instances: Instances) -> None:
        for index, (x0, y0, x1, y1) in enumerate(np.reshape(instances.boxes, (-1, 4)).tolist()):
            annotation = {
                "id": len(annotations) + 1,  # pycocotools takes an id of 0 for "unmatched"
                "image_id": len(self._pictures),
                "category_id": int(instances.labels[index]),
                "bbox": [x0, y0, x1 - x0, y1 - y0],
                "area": max((x1 - x0) * (y1 - y0), 0),
                "iscrowd": 0 if instances.crowd is None else int(instances.crowd[index]),
                "score": 1.0 if instances.scores is None else float(instances.scores[index]),
            }
            if self.kind == "segm":
                if instances.masks is None:
                    raise ValueError("Mask AP needs a mask for every object.")
                annotation["segmentation"] = coco_mask.encode(np.asfortranarray(instances.masks[index], np.uint8))
            annotations.append(annotation)

    def _as_coco(self, annotations: list[dict[str, Any]]) -> COCO:
        coco = COCO()
        categories = [{"id": value} for value in self.labels]
        coco.dataset = {"images": self._pictures, "annotations": annotations, "categories": categories}
        coco.createIndex()
        return coco


def count_box_confusion(truth: Instances, found: Instances, classes: int) -> np.ndarray:
    """Labelled classes down and found ones across, matched by overlap alone. Class 0 stands for no object."""
    counts = np.zeros((classes, classes), np.int64)
    overlaps = box_iou(
        *(torch.tensor(each.boxes, dtype=torch.float32).reshape(-1, 4) for each in (found, truth))
    ).numpy()
    is_free = np.ones(len(truth.labels), bool)
    for index in np.argsort(-np.asarray(found.scores), kind="stable"):
        # Of two objects that both overlap enough, the one of the same class is meant.
        fits = (overlaps[index] >= _MATCH_IOU) * is_free * (overlaps[index] + (truth.labels == found.labels[index]))
        if fits.any():
            is_free[fits.argmax()] = False
        counts[truth.labels[fits.argmax()] if fits.any() else BACKGROUND, found.labels[index]] += 1
    counts[:, BACKGROUND] += np.bincount(truth.labels[is_free], minlength=classes)
    return counts


class DetectionMetric:
    """Means are over the classes that are labelled. Precision, recall, F1 and confusion are at `least_score`."""

    def __init__(self, labels: Mapping[str, int], least_score: float) -> None:
        self.labels, self.least_score = labels, least_score
        self.precision = AveragePrecision({value: name for name, value in labels.items() if value != BACKGROUND})
        self.confusion = np.zeros((max(labels.values()) + 1,) * 2, np.int64)
        self._mean: MeanPrecision | None = None

    def update(self, prediction: Prediction, truth: Annotation, frame: LabelledFrame) -> dict[str, float]:
        labels = np.concatenate([truth.labels, truth.crowd_labels])
        crowd = np.arange(len(labels)) >= len(truth.labels)
        everything = Instances(labels, np.concatenate([truth.boxes, truth.crowd_boxes]), crowd=crowd)
        self.precision.add(everything, Instances(prediction.labels, prediction.boxes, prediction.scores))
        self._mean = None

        sure = prediction.scores >= self.least_score
        found = Instances(prediction.labels[sure], prediction.boxes[sure], prediction.scores[sure])
        counts = count_box_confusion(Instances(truth.labels, truth.boxes), found, len(self.confusion))
        self.confusion += counts
        right, objects = int(np.trace(counts)), len(truth.labels) + len(found.labels)
        return {
            "F1": 2 * right / objects if objects else np.nan,
            "missed": len(truth.labels) - right,
            "false": len(found.labels) - right,
        }

    @property
    def mean(self) -> MeanPrecision:
        self._mean = self._mean or self.precision.compute()
        return self._mean

    def summary(self) -> dict[str, float]:
        by_label = self.mean.by_label
        scores = {"mAP50": self.mean.map50, "mAP50-95": self.mean.map50_95}
        if not by_label:
            return scores
        at_least = {name: label.at_score(self.least_score) for name, label in by_label.items()}
        scores |= dict(
            zip(("precision", "recall", "F1"), np.mean(list(at_least.values()), axis=0).tolist(), strict=True)
        )
        for name, label in by_label.items():
            scores |= {f"AP50 {name}": label.ap50, f"AP50-95 {name}": label.ap50_95}
            scores |= {f"precision {name}": at_least[name][0], f"recall {name}": at_least[name][1]}
        mean_f1 = np.mean(list(self._f1_curves().values()), axis=0)
        return scores | {"best F1": float(mean_f1.max()), "score at best F1": float(_SCORES[mean_f1.argmax()])}

    def charts(self) -> dict[str, str]:
        recalls = np.linspace(0, 1, 101)
        precisions = {name: (recalls, label.precision_curve) for name, label in self.mean.by_label.items()}
        f1 = {name: (_SCORES, curve) for name, curve in self._f1_curves().items()}
        return {
            "Precision against recall, at IoU 0.5": line_chart(precisions, "Recall", "Precision"),
            "F1 against the least score": line_chart(f1, "Least score", "F1"),
            f"Confusion, at a score of {self.least_score:g}": self._confusion_chart(),
        }

    def write(self, folder: Path) -> None:
        names, counts = self._occupied_confusion()
        found = [f"found {name}" for name in names]
        rows = [
            {"labelled": name, **dict(zip(found, row, strict=True))}
            for name, row in zip(names, counts.tolist(), strict=True)
        ]
        write_csv(folder / "confusion.csv", rows)

    def _f1_curves(self) -> dict[str, list[float]]:
        return {name: [label.at_score(score)[2] for score in _SCORES] for name, label in self.mean.by_label.items()}

    def _occupied_confusion(self) -> tuple[list[str], np.ndarray]:
        is_used = self.confusion.sum(0) + self.confusion.sum(1)
        used = {name: value for name, value in self.labels.items() if value != BACKGROUND and is_used[value]}
        values = [*used.values(), BACKGROUND]
        return [*used, "nothing"], self.confusion[np.ix_(values, values)]

    def _confusion_chart(self) -> str:
        names, counts = self._occupied_confusion()
        side = 2 + 0.45 * len(names)
        with chart("Found", "Labelled", (side + 0.5, side)) as drawn:
            drawn.axes.pcolormesh(counts, cmap="Blues", vmin=0, vmax=1.6 * max(counts.max(), 1))
            drawn.axes.invert_yaxis()
            drawn.axes.set_xticks(np.arange(len(names)) + 0.5, names, rotation=30, ha="right")
            drawn.axes.set_yticks(np.arange(len(names)) + 0.5, names)
            for row, column in np.argwhere(counts):
                drawn.axes.text(column + 0.5, row + 0.5, counts[row, column], ha="center", va="center")
        return drawn.uri


def _label_precision(curves: np.ndarray, pictures: list[dict[str, Any]]) -> LabelPrecision:
    scores = np.concatenate([picture["dtScores"] for picture in pictures])
    matches, ignored = (np.concatenate([picture[key][0] for picture in pictures]) for key in ("dtMatches", "dtIgnore"))
    targets = sum(int(np.count_nonzero(picture["gtIgnore"] == 0)) for picture in pictures)
    counted = ignored == 0
    return LabelPrecision(
        float(curves[0].mean()), float(curves.mean()), curves[0], scores[counted], matches[counted] > 0, targets
    )
