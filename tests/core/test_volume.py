from itertools import permutations, product

import nibabel
import numpy as np
import pytest

from hilum.core.volume import LPS_TO_RAS, Geometry, Volume, bounding_box

ORIGINAL = Volume(np.arange(60).reshape(3, 4, 5), Geometry.axial((3, 4, 5), (2.5, 0.7, 0.8), (-10, 20, 300)))


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_canonical_undoes_every_orientation_that_nibabel_makes(order):
    image = nibabel.Nifti1Image(ORIGINAL.array.astype(np.int16), LPS_TO_RAS @ ORIGINAL.geometry.affine)
    for signs in product([1, -1], repeat=3):
        turned = image.as_reoriented(np.array([order, signs]).T)
        volume = Volume(np.asarray(turned.dataobj), Geometry(turned.shape, LPS_TO_RAS @ turned.affine))
        assert volume.canonical().geometry.matches(ORIGINAL.geometry)
        np.testing.assert_equal(volume.canonical().array, ORIGINAL.array)
        np.testing.assert_equal(ORIGINAL.oriented_like(volume.geometry).array, volume.array)


def test_a_crop_keeps_voxels_in_place():
    part = ORIGINAL.crop(np.s_[1:, ::-2, 2:4])
    index = ORIGINAL.geometry.to_index(part.geometry.to_patient([1, 1, 1])).round().astype(int)
    assert ORIGINAL.array[tuple(index)] == part.array[1, 1, 1]


def test_bounding_box_stays_inside_the_array():
    assert bounding_box(ORIGINAL.array == 27, margin=(0, 2, 1)) == np.s_[1:2, 0:4, 1:4]
    assert ORIGINAL.array[bounding_box(ORIGINAL.array < 0)].size == 0
