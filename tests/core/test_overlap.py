import numpy as np
import pytest
import torch
from monai.metrics import compute_dice, compute_iou

from hilum.core.overlap import dice, dice_of_counts, iou_of_dice


def test_dice_and_iou_are_monais():
    pair = np.random.default_rng(0).random((2, 1, 1, 9, 9)) > 0.4
    tensors = torch.from_numpy(pair)
    assert dice(*pair) == dice(*tensors) == pytest.approx(compute_dice(*tensors).item())
    assert iou_of_dice(dice(*pair)) == pytest.approx(compute_iou(*tensors).item())


def test_empty_masks_agree():
    assert dice_of_counts(np.array([0, 0, 1]), np.array([0, 3, 4])).tolist() == [1, 0, 0.5]
