import numpy as np
import pytest

from hilum.guidance.puncture.needle import LeadingEnd, find_shaft
from hilum.synthetic.video.puncture_clip import needle_clip
from hilum.synthetic.video.ultrasound import ultrasound_phantom

SHAPE = (240, 320)
TISSUE = ultrasound_phantom(SHAPE, [], np.random.default_rng(1))


@pytest.mark.parametrize(("tail", "tip"), [((0, 40), (200, 150)), ((320, 30), (90, 170)), ((0, 130), (180, 120))])
def test_the_tip_comes_from_the_picture_even_if_the_box_is_off(tail, tip):
    [image] = needle_clip(TISSUE, np.array(tail), np.array([tip]))
    low, high = np.minimum(tail, tip), np.maximum(tail, tip)
    shrink = 0.06 * (high - low) - 3
    ends = find_shaft(image, [*(low + shrink), *(high - shrink)])
    assert LeadingEnd().orient(ends, SHAPE)[1] == pytest.approx(tip, abs=3)


def test_a_box_around_part_of_the_needle_still_leads_to_its_tip():
    [image] = needle_clip(TISSUE, np.array([0, 30]), np.array([[300, 180]]))
    assert LeadingEnd().orient(find_shaft(image, [0, 26, 104, 86]), SHAPE)[1] == pytest.approx((300, 180), abs=3)


def test_a_box_with_no_line_or_only_an_edge_has_no_shaft():
    edge = np.zeros((*SHAPE, 3), np.uint8)
    edge[120:] = 200
    speckle = np.random.default_rng(0).integers(60, 100, (*SHAPE, 3), np.uint8)
    assert find_shaft(edge, [40, 112, 260, 128]) is None
    assert find_shaft(speckle, [40, 60, 260, 180]) is None


def test_a_level_shaft_that_floats_needs_a_plan_or_motion():
    ends, leading = np.array([[100.0, 120], [200, 121]]), LeadingEnd()
    assert leading.orient(ends, SHAPE) is None
    assert LeadingEnd().orient(ends, SHAPE, np.array([-1, 0.2]))[1, 0] == 100
    assert leading.orient(np.array([[200.0, 121], [80, 120]]), SHAPE)[1, 0] == 80


def test_a_needle_against_the_plan_or_across_the_whole_picture_has_no_tip():
    assert LeadingEnd().orient(np.array([[1.0, 60], [200, 120]]), SHAPE, np.array([-1, 0])) is None
    assert LeadingEnd().orient(np.array([[1.0, 60], [319, 120]]), SHAPE, np.array([1, 0])) is None
