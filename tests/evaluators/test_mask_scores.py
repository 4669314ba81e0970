import numpy as np
import pytest
import torch
from monai import metrics
from scipy import ndimage

from hilum.core.volume import Geometry
from hilum.evaluators.lungs import score_mask

SPACING = (3.0, 0.8, 1.1)
GRID = Geometry.axial((14, 30, 26), SPACING)


def blobs(seed):
    return ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=GRID.shape), 3) > 0.01


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("seed", range(4))
def test_scores_equal_monais(seed):
    mask, reference = blobs(seed), blobs(seed + 10) | np.roll(blobs(seed), 2, axis=1)
    scores = score_mask(mask, reference, GRID, tolerance_mm=2.0)
    pair = torch.from_numpy(mask)[None, None], torch.from_numpy(reference)[None, None]
    options = {"include_background": True, "spacing": SPACING}
    assert scores.dice == pytest.approx(float(metrics.compute_dice(*pair)))
    assert scores.iou == pytest.approx(float(metrics.compute_iou(*pair)))
    assert scores.hd95_mm == pytest.approx(float(metrics.compute_hausdorff_distance(*pair, percentile=95, **options)))
    assert scores.surface_dice == pytest.approx(float(metrics.compute_surface_dice(*pair, [2.0], **options)))
    assert scores.volume_error_percent == pytest.approx(100 * (mask.sum() / reference.sum() - 1))


def test_ignored_voxels_count_neither_way():
    reference, tumour = blobs(0), blobs(1)
    scores = score_mask(reference ^ tumour, reference, GRID, 1.0, ignore=tumour)
    assert (scores.dice, scores.hd95_mm, scores.volume_error_percent) == (1, 0, 0)


def test_an_empty_mask_scores_zero_and_has_no_distance():
    scores = score_mask(np.zeros(GRID.shape, bool), blobs(0), GRID, 1.0)
    assert (scores.dice, scores.surface_dice, scores.volume_error_percent) == (0, 0, -100)
    assert np.isnan(scores.hd95_mm)
