import csv
import math

import numpy as np
import pytest
import torch
from monai.metrics import compute_dice, compute_iou

from hilum.core.overlap import iou_of_dice
from hilum.evaluators.tracking import Matches, TargetMetric, target_dice
from hilum.formats.annotations.raster import rasterise_mask

CLASSES = {0: 0, 1: 1, 2: 2, 255: 255}


def bars(*spans):
    """A label map of upright bars, each given as start, end and value."""
    mask = np.zeros((20, 100), np.uint8)
    for start, end, value in spans:
        mask[:, start:end] = value
    return mask


def counts(found, labelled):
    return tuple(Matches.between(bars(*found), rasterise_mask(bars(*labelled), CLASSES)).counts().values())


@pytest.mark.parametrize(
    ("found", "labelled", "tp_fp_fn_tn"),
    [
        ([(0, 11, 1)], [(0, 20, 1)], (1, 0, 0, 0)),
        ([(0, 10, 1)], [(0, 20, 1)], (0, 1, 1, 0)),
        ([(0, 20, 2)], [(0, 20, 1)], (0, 1, 1, 0)),
        ([(0, 45, 1)], [(0, 20, 1), (25, 45, 1)], (0, 1, 2, 0)),
        ([(0, 20, 1), (60, 70, 1)], [(0, 20, 1), (30, 50, 1)], (1, 1, 1, 0)),
        ([(0, 20, 1), (60, 70, 1)], [(0, 30, 255), (60, 70, 1)], (1, 0, 0, 0)),
        ([(0, 20, 1)], [], (0, 1, 0, 0)),
        ([], [], (0, 0, 0, 1)),
    ],
)
def test_counts(found, labelled, tp_fp_fn_tn):
    assert counts(found, labelled) == tp_fp_fn_tn


def test_overlap_agrees_with_monai():
    mask, truth = np.random.default_rng(0).integers(0, 2, (2, 30, 40), np.uint8)
    pair = [torch.from_numpy(values)[None, None] for values in (mask, truth)]
    dice = target_dice(mask, truth)
    assert (dice, iou_of_dice(dice)) == pytest.approx((compute_dice(*pair).item(), compute_iou(*pair).item()))


def test_summary_and_answers(tmp_path):
    metric, target, nothing = TargetMetric(), bars((0, 20, 1)), bars()
    frames = [(target, target), (bars((0, 5, 1)), target), (nothing, target), (target, nothing), (nothing, nothing)]
    for place, (mask, truth) in enumerate(frames):
        metric.add(mask, rasterise_mask(truth, CLASSES), f"case{place}")
    assert metric.summary() == pytest.approx(
        {
            "precision": 1 / 3,
            "recall": 1 / 3,
            "accuracy": 2 / 6,
            "Dice": (1 + 0.4) / 3,
            "Jaccard": (1 + 0.25) / 3,
            "frame loss rate": 1 / 3,
            "frame loss rate at IoU 0.5": 2 / 3,
            "false alarm rate": 1 / 2,
        }
    )
    metric.write(tmp_path)
    rows = list(csv.DictReader((tmp_path / "answers.csv").read_text().splitlines()))
    assert [row["truth"] + row["model"] for row in rows] == ["11", "10", "10", "00", "01"]


def test_false_alarms_are_not_scored_without_target_free_frames():
    metric = TargetMetric()
    metric.add(bars(), rasterise_mask(bars((0, 20, 1)), CLASSES))
    assert math.isnan(metric.summary()["false alarm rate"])
