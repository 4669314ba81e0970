import contextlib
import io

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from hilum.evaluators.detection import AveragePrecision, DetectionMetric, Instances
from hilum.evaluators.frames import Prediction
from hilum.formats.annotations.records import Annotation

LABELS = {"background": 0, "nerve": 1, "vessel": 2}
BLANK = np.zeros((1, 1), np.uint8)


def update(metric, truth, found, **crowds):
    truth, found = np.reshape(truth, (-1, 5)), np.reshape(found, (-1, 6))
    prediction = Prediction(boxes=found[:, :4], labels=found[:, 4].astype(int), scores=found[:, 5])
    return metric.update(prediction, Annotation(BLANK, BLANK, truth[:, :4], truth[:, 4].astype(int), **crowds), None)


def as_coco(image_id, row):
    return {"image_id": image_id, "category_id": int(row[4]), "bbox": [*row[:2], *(row[2:4] - row[:2])]}


def test_agrees_with_pycocotools_run_the_usual_way():
    rng, metric, labelled, results = np.random.default_rng(0), DetectionMetric(LABELS, 0.25), [], []
    for image_id in range(12):
        corners = rng.uniform(0, 100, (4, 2))
        truth = np.column_stack([corners, corners + rng.uniform(20, 60, (4, 2)), rng.integers(1, 3, 4)])
        found = np.column_stack([np.tile(truth[:3], (2, 1)), rng.random(6)])
        found[:, :4] += rng.normal(0, 4, (6, 4))
        update(metric, truth, found)
        labelled += [as_coco(image_id, row) | {"area": 1000, "iscrowd": 0} for row in truth]
        results += [as_coco(image_id, row) | {"score": row[5]} for row in found]
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO()
        coco.dataset = {
            "info": {},
            "images": [{"id": image_id} for image_id in range(12)],
            "categories": [{"id": 1}, {"id": 2}],
            "annotations": [each | {"id": number} for number, each in enumerate(labelled, 1)],
        }
        coco.createIndex()
        evaluation = COCOeval(coco, coco.loadRes(results), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    scores = metric.summary()
    assert 0.2 < scores["mAP50"] < 0.9
    assert [scores["mAP50-95"], scores["mAP50"]] == pytest.approx(evaluation.stats[:2])


def test_counts_a_worked_example(tmp_path):
    metric = DetectionMetric(LABELS, 0.25)
    truth = [[0, 0, 10, 10, 1], [20, 0, 30, 10, 1], [40, 0, 50, 10, 2]]
    found = [[0, 0, 10, 10, 1, 0.9], [20, 0, 30, 10, 2, 0.8], [40, 0, 50, 10, 2, 0.1], [70, 0, 80, 10, 1, 0.5]]
    assert update(metric, truth, found) == {"F1": pytest.approx(1 / 3), "missed": 2, "false": 2}
    scores = metric.summary()
    assert (scores["precision nerve"], scores["recall nerve"], scores["recall vessel"]) == (0.5, 0.5, 0)
    assert len(metric.charts()) == 3
    metric.write(tmp_path)
    assert (tmp_path / "confusion.csv").read_text().splitlines()[1:] == ["nerve,1,1,0", "vessel,0,0,1", "nothing,1,0,0"]


def test_a_find_in_a_crowd_is_not_wrong():
    metric = DetectionMetric(LABELS, 0.25)
    crowd = {"crowd_boxes": np.array([[50.0, 50, 100, 100]]), "crowd_labels": np.array([1])}
    update(metric, [[0, 0, 10, 10, 1]], [[60, 60, 70, 70, 1, 0.9], [0, 0, 10, 10, 1, 0.8]], **crowd)
    assert (metric.summary()["mAP50"], metric.summary()["precision"]) == pytest.approx((1, 1))


def test_mask_precision_looks_at_masks_not_boxes():
    left, box = np.eye(8, dtype=bool)[None], np.array([[0, 0, 8, 8]])
    for mask, expected in ((left, 1), (left[..., ::-1], 0)):
        precision = AveragePrecision({1: "tool"}, "segm")
        precision.add(Instances(np.array([1]), box, masks=left), Instances(np.array([1]), box, np.array([0.9]), mask))
        assert precision.compute().map50 == pytest.approx(expected)
