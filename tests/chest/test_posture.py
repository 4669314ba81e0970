from itertools import permutations, product

import numpy as np
import pytest
from scipy import ndimage

from hilum.chest.lungs.coarse_grid import resize, shrink_to_body
from hilum.chest.lungs.labelling import find_lungs
from hilum.chest.lungs.orientation import Cage, check_posture, is_reversed
from hilum.core.errors import RefusedError
from hilum.core.volume import Geometry, Volume
from hilum.synthetic.ct.phantom import make_phantom


@pytest.fixture(scope="module")
def chest():
    phantom = make_phantom((2, 2, 2))
    return phantom.ct.array.astype(np.float32), phantom.lungs.array


def judge(ct, lungs):
    """Whether a chest of 2 mm voxels, under a canonical header, is reversed."""
    ct = Volume(ct, Geometry.axial(ct.shape, (2, 2, 2)))
    lungs, coverage = find_lungs((lungs > 0).astype(np.float32), ct)
    cage = Cage.around(lungs, ct)
    check_posture(cage, ct, coverage)
    return is_reversed(cage, lungs, ct)


def scaled(chest, factors):
    shape = tuple(round(size * factor) for size, factor in zip(chest[0].shape, factors, strict=True))
    grid = Geometry.axial(chest[0].shape, (1, 1, 1))
    ct, lung = (resize(Volume(array, grid), shape).array for array in (chest[0], chest[1] > 0))
    return ct, (lung > 0.5).astype(np.uint8)


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_of_48_orientations_one_is_usual_one_is_reversed_and_the_rest_are_refused(chest, order):
    for steps in product((1, -1), repeat=3):
        turned = [array.transpose(order)[tuple(slice(None, None, step) for step in steps)] for array in chest]
        if order == (0, 1, 2) and steps[:2] == (1, 1):
            assert judge(*turned) == (steps[2] < 0)
            continue
        cause = "spine runs" if order[0] else "at the side" if order[1] == 2 else "in front" if steps[1] < 0 else "apex"
        with pytest.raises(RefusedError, match=cause):
            judge(*turned)


@pytest.mark.parametrize("factors", [(1 / 3, 1, 1), (1 / 8, 1.2, 1.2), (2.5, 1, 1), (1, 1.6, 1.6)])
def test_impossible_proportions_are_refused(chest, factors):
    with pytest.raises(RefusedError, match=r"spacing contradicts.* mm high"):
        judge(*scaled(chest, factors))


def test_a_default_grid_of_512_pixels_is_refused_and_a_placed_one_is_not():
    ct = np.zeros((20, 512, 512), np.int16)
    with pytest.raises(RefusedError, match="lost its spacing"):
        shrink_to_body(Volume(ct, Geometry(ct.shape, np.diag([-1.0, -1, 1, 1])[:, [2, 1, 0, 3]])), 2)
    assert shrink_to_body(Volume(ct, Geometry.axial(ct.shape, (1, 1, 1), (-256, -256, 5))), 2).array.shape[0] == 10


@pytest.mark.parametrize(
    "box", [np.s_[110:], np.s_[:45], np.s_[60:75], np.s_[:, 25:105, 28:150], np.s_[30:90, 15:75, 50:140]]
)
def test_a_short_scan_or_a_tight_field_passes(chest, box):
    assert not judge(*(array[box] for array in chest))


def test_a_child_passes(chest):
    assert not judge(*scaled(chest, (0.55, 0.55, 0.55)))


@pytest.mark.parametrize("degrees", [-35, 35])
def test_a_rolled_patient_keeps_their_sides(chest, degrees):
    ct, lungs = (
        ndimage.rotate(array, degrees, (1, 2), order=order, cval=air)
        for array, order, air in zip(chest, (1, 0), (-1000, 0), strict=True)
    )
    assert not judge(ct, lungs)
    assert judge(ct[..., ::-1], lungs[..., ::-1])


@pytest.mark.parametrize("side", [1, 2])
def test_a_heart_drawn_into_an_airless_side_passes(chest, side):
    lost = ndimage.binary_dilation(chest[1] == side)
    ct, lungs = np.where(lost, np.float32(20), chest[0]), chest[1] * ~lost
    for array in (ct, lungs):
        array[:, 20:66, 40:136] = np.roll(array[:, 20:66], 20 if side == 2 else -20, axis=2)[..., 40:136]
    assert not judge(ct, lungs)
