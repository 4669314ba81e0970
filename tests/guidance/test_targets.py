import numpy as np
import pytest

from hilum.core.errors import UsageError
from hilum.core.frame import Frame
from hilum.guidance.tracking.targets import TargetFinder

LABELS = {"background": 0, "polyp": 1}


def find(shape, side, probability=0.99, **options):
    target = np.zeros(shape, np.float32)
    target[20 : 20 + side, 20 : 20 + side] = probability
    frame = Frame.from_image(np.zeros((*shape, 3), np.uint8))
    return TargetFinder(LABELS, **options)(frame, np.stack([1 - target, target]))


@pytest.mark.parametrize(
    ("shape", "side", "kept"),
    [((1080, 1920), 50, True), ((1080, 1920), 49, False), ((288, 384), 12, True), ((288, 384), 11, False)],
)
def test_the_smallest_region_scales_with_the_picture(shape, side, kept):
    mask, objects = find(shape, side)
    assert [found.box for found in objects] == [(20, 20, 20 + side, 20 + side)] * kept
    assert mask.sum() == side**2 * kept


def test_an_unsure_region_leaves_neither_object_nor_mask():
    mask, objects = find((100, 100), 30, probability=0.6, min_score=0.7)
    assert not objects
    assert not mask.any()


@pytest.mark.parametrize(("probability", "count"), [(0.68, 0), (0.72, 1)])
def test_the_pixel_threshold(probability, count):
    _, objects = find((100, 100), 30, probability, min_probability=0.7)
    assert [found.score for found in objects] == pytest.approx([probability] * count)


@pytest.mark.parametrize("options", [{"min_probability": 1}, {"min_score": 80}, {"min_side_px": -1}])
def test_senseless_limits_are_refused(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        TargetFinder(LABELS, **options)
