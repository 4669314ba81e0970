import math

import numpy as np
import pytest
import torch
from monai.metrics import compute_dice, compute_iou
from monai.networks import one_hot

from hilum.core.frame import IGNORE
from hilum.evaluators.frames import OverlapMetric, OverlapScorer, Prediction
from hilum.formats.annotations.records import Annotation

LABELS = {"background": 0, "tool": 1, "tube": 2, "clip": 3}


def test_pooled_scores_agree_with_monai_and_leave_out_ignored_pixels_and_absent_classes():
    found, truth = np.random.default_rng(0).integers(0, 3, (2, 4, 20, 30), np.uint8)
    pooled = [one_hot(torch.from_numpy(masks[..., :25].reshape(1, 1, 80, 25)), 3) for masks in (found, truth)]
    truth[..., 25:] = IGNORE
    metric, scorer = OverlapMetric(LABELS), OverlapScorer(LABELS)
    for predicted, labelled in zip(found, truth, strict=True):
        metric.update(Prediction(predicted), Annotation(labelled, labelled), None)
    scorer.update(one_hot(torch.from_numpy(found[:, None]), 4), {"label": torch.from_numpy(truth[:, None])})
    scores, iou = metric.summary(), compute_iou(*pooled)[0]
    assert [scores[f"IoU {name}"] for name in ("background", "tool", "tube")] == pytest.approx(iou.tolist())
    assert scores["Dice tube"] == pytest.approx(float(compute_dice(*pooled)[0, 2]))
    assert scores["mean IoU"] == scorer.compute()["mean IoU"] == pytest.approx(float(iou[1:].mean()))
    assert math.isnan(scores["IoU clip"])
