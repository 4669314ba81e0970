"""Average precision of boxes or masks, as pycocotools computes it."""

import contextlib
import io
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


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


def _label_precision(curves: np.ndarray, pictures: list[dict[str, Any]]) -> LabelPrecision:
    scores = np.concatenate([picture["dtScores"] for picture in pictures])
    matches, ignored = (np.concatenate([picture[key][0] for picture in pictures]) for key in ("dtMatches", "dtIgnore"))
    targets = sum(int(np.count_nonzero(picture["gtIgnore"] == 0)) for picture in pictures)
    counted = ignored == 0
    return LabelPrecision(
        float(curves[0].mean()), float(curves.mean()), curves[0], scores[counted], matches[counted] > 0, targets
    )
