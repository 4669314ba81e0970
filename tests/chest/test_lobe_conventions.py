import numpy as np
import pytest

from hilum.chest.lobes.conventions import adopt_lobes, convert_lobes
from hilum.core.errors import RefusedError, UsageError


@pytest.fixture(scope="module")
def lobes(phantom):
    return phantom.lobes.crop((slice(None, None, 3),) * 3)


def numbered(lobes, values, background=0):
    return lobes.with_array(np.array([background, *values], np.uint8)[lobes.array])


@pytest.mark.parametrize(
    ("convention", "values", "other_organ"),
    [("lungmask", (3, 4, 5, 1, 2), 0), ("TotalSegmentator", (12, 13, 14, 10, 11), 5), ("hilum", (1, 2, 3, 4, 5), 6)],
)
def test_each_convention_gives_the_same_lobes(lobes, convention, values, other_organ):
    assert (convert_lobes(numbered(lobes, values, other_organ), convention).array == lobes.array).all()


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ((3, 4, 5, 1, 2), "not to the right of.*would fit lungmask"),
        ((12, 13, 14, 10, 11), "fewer than two.*would fit totalsegmentator"),
        ((1, 2, 3, 5, 4), "left upper lobe is not above"),
        ((1, 3, 2, 4, 5), "middle lobe is not in front of"),
        ((1, 1, 1, 2, 2), "outside this scan's right lung"),
    ],
)
def test_labels_that_contradict_their_position_are_refused(lobes, values, cause):
    with pytest.raises(RefusedError, match=cause):
        adopt_lobes(convert_lobes(numbered(lobes, values), "hilum"), numbered(lobes, (1, 1, 1, 2, 2)))


def test_an_unknown_convention_lists_the_known(lobes):
    with pytest.raises(UsageError, match="lungmask"):
        convert_lobes(lobes, "mine")


def test_a_lobe_that_is_not_given_stays_out(lobes):
    adopted = adopt_lobes(numbered(lobes, (1, 0, 3, 4, 5)), numbered(lobes, (1, 1, 1, 2, 2)))
    assert list(adopted.missing) == [2]
    assert not adopted.labels[lobes.array == 2].any()


def test_lobes_of_another_scan_are_refused(lobes):
    with pytest.raises(RefusedError, match="outside this scan's right lung"):
        adopt_lobes(lobes, numbered(lobes.with_array(np.roll(lobes.array, 25, axis=0)), (1, 1, 1, 2, 2)))
