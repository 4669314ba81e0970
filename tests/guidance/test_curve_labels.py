import numpy as np
import pytest

from hilum.guidance.cutting.curve_labels import BorderRule

RULE = BorderRule(organ=[1], plane=[2], protected=[3], instruments=[4])


@pytest.fixture
def mask():
    """An organ left of x = 200, and the plane beside it from y = 100 to 200."""
    mask = np.zeros((300, 400), np.uint8)
    mask[:, :200] = 1
    mask[100:200, 200:230] = 2
    return mask


def test_the_curve_is_the_organs_border_within_reach_of_the_plane(mask):
    curve = RULE(mask)
    assert curve[:, 0] == pytest.approx(199, abs=0.5)
    assert (curve[:, 1].min(), curve[:, 1].max()) == pytest.approx((64, 235), abs=2)


def test_it_keeps_the_longer_side_of_a_vessel(mask):
    mask[180:190, 190:260] = 3
    assert RULE(mask)[:, 1].max() == pytest.approx(173, abs=1.5)


@pytest.mark.parametrize("reaches", [0, 170], ids=["cutting the organ in two", "ending on it"])
def test_it_carries_on_behind_an_instrument(mask, reaches):
    mask[135:165, reaches:] = 4
    curve = RULE(mask)
    assert np.ptp(curve[:, 1]) > 165
    assert curve[:, 0] == pytest.approx(199, abs=0.5)


@pytest.mark.parametrize("missing", [1, 2])
def test_no_curve_without_organ_or_plane(mask, missing):
    assert RULE(np.where(mask == missing, 0, mask)) is None
