import numpy as np
import pytest

from hilum.chest.lungs.coarse_grid import check_hounsfield, enlarge_labels, shrink_to_body, snap_to_pleura
from hilum.chest.lungs.labelling import assign_sides, check_agreement, describe, describe_undecided, find_lungs
from hilum.chest.lungs.rules import Corrections, fill_contours, label_lungs
from hilum.core.errors import RefusedError
from hilum.core.scan import Coverage
from hilum.core.volume import Geometry, Volume

GRID = Geometry.axial((70, 64, 90), (4, 4, 4), origin=(-178, -126, -138))
X, Y, Z = np.moveaxis(GRID.to_patient(np.moveaxis(np.indices(GRID.shape), 0, -1)), -1, 0)
BODY = (X / 165) ** 2 + (Y / 115) ** 2 < 1


def ellipsoid(x, y, z, radii):
    return ((X - x) / radii[0]) ** 2 + ((Y - y) / radii[1]) ** 2 + ((Z - z) / radii[2]) ** 2 < 1


RIGHT, LEFT = ellipsoid(-75, 0, 20, (55, 80, 95)), ellipsoid(75, 0, 20, (55, 80, 95))


def scan(air):
    return Volume(np.where(air, -850, np.where(BODY, 30, -1024)).astype(np.float32), GRID)


def find(lung, air=None, box=(slice(None),) * 3):
    return find_lungs(lung[box].astype(np.float32), scan(lung if air is None else air).crop(box))


def test_the_right_lung_is_on_the_patients_right():
    sides, coverage = find(RIGHT | LEFT)
    np.testing.assert_array_equal(sides.array, RIGHT + 2 * LEFT)
    assert coverage == Coverage(("right", "left"), ())
    assert describe(coverage, {"coronal": 0.99}) == ()


def test_touching_lungs_part_along_their_junction_line_away_from_the_midline():
    lung = RIGHT | LEFT | ((abs(X) < 75) & (abs(Y + 55) < 20) & (abs(Z - 30) < 35))
    ct = scan(lung)
    ct.array[lung & (np.abs(X - 14) < 2)] = -550
    sides = assign_sides(lung, ct)
    assert (sides[lung & (X < 8)] == 1).all()
    assert (sides[lung & (X > 20)] == 2).all()


def test_a_single_lung_that_crosses_the_midline_stays_one_lung():
    sides, coverage = find(LEFT | ellipsoid(20, -55, 30, (65, 25, 55)))
    assert set(np.unique(sides.array)) == {0, 2}
    assert coverage.lungs == ("left",)
    assert "the right lung is removed" in describe(coverage, {})[0]


def test_gas_and_airless_pieces_are_dropped_and_cavities_filled():
    gas, hole = ellipsoid(-60, 0, -115, (25, 25, 15)), ellipsoid(-75, 0, 20, (20, 20, 20))
    sides, coverage = find((RIGHT & ~hole) | gas | LEFT, air=(RIGHT & ~hole) | gas)
    np.testing.assert_array_equal(sides.array, RIGHT)
    assert coverage.lungs == ("right",)


@pytest.mark.parametrize(
    ("box", "cut"),
    [
        (np.s_[40:, :, :], ("bottom",)),
        (np.s_[:30, :, :], ("top",)),
        (np.s_[35:45, :, :], ("top", "bottom")),
        (np.s_[:, :, 20:], ("right",)),
        (np.s_[:, :44, :], ("back",)),
    ],
)
def test_cut_lungs_say_where(box, cut):
    _, coverage = find(RIGHT | LEFT, box=box)
    assert (coverage.cut, coverage.whole) == (cut, False)


def test_blank_slices_do_not_hide_a_cut():
    ct = scan(RIGHT | LEFT)
    ct.array[45:] = -1024
    body = shrink_to_body(ct, 4.0)
    assert find_lungs((np.abs(body.array + 850) < 20).astype(np.float32), body)[1].cut == ("top",)


def test_lungs_cut_by_a_round_field_of_view_are_partial():
    seen = np.hypot(X, Y) < 110
    lung = (RIGHT | LEFT) & seen
    ct = scan(lung)
    ct.array[~seen] = -1024
    assert {"right", "left"} <= set(find_lungs(lung.astype(np.float32), ct)[1].cut)


@pytest.mark.parametrize("lung", [np.zeros_like(BODY), ellipsoid(60, 0, 0, (25, 25, 25))])
def test_no_lungs_or_a_bubble_is_refused(lung):
    with pytest.raises(RefusedError, match="no lungs"):
        find(lung)


def test_a_dense_lobe_that_only_just_lost_the_vote_gets_a_note():
    lobe = LEFT & (Z < 0)
    ct = scan((RIGHT | LEFT) & ~lobe)
    for doubt, count in ((0.4, 1), (0.1, 0)):
        probability = np.where(lobe, doubt, RIGHT | LEFT)
        assert len(describe_undecided(probability, find_lungs(probability, ct)[0], ct)) == count


def test_disagreeing_axes_get_a_note_and_then_a_refusal():
    assert "(sagittal)" in describe(Coverage(("right", "left"), ()), {"coronal": 0.98, "sagittal": 0.8})[0]
    check_agreement({"transverse": 0.95, "coronal": 0.9, "sagittal": 0.3})
    with pytest.raises(RefusedError, match="disagree"):
        check_agreement({"transverse": 0.95, "coronal": 0.5, "sagittal": 0.3})


@pytest.mark.parametrize(
    "change",
    [
        lambda values: values + 1024,
        lambda values: values - 1024,
        lambda values: (values + 1024) / 4096,
        lambda values: values.clip(-160, 240),
        lambda values: np.where(values < -1000, np.nan, values),
    ],
)
def test_values_that_are_not_hounsfield_units_are_refused(change):
    ct = scan(RIGHT | LEFT)
    check_hounsfield(ct)
    with pytest.raises(RefusedError, match="not Hounsfield"):
        check_hounsfield(ct.with_array(change(ct.array)))


@pytest.mark.parametrize(("spacing", "message"), [(0.004, "too little"), (400, "more than the limit")])
def test_a_spacing_in_the_wrong_unit_is_refused(spacing, message):
    with pytest.raises(RefusedError, match=message):
        shrink_to_body(Volume(scan(RIGHT).array, Geometry.axial(GRID.shape, [spacing] * 3)), 2.0)


def test_shrinking_and_enlarging_put_the_lungs_back_in_place():
    turned = scan(RIGHT | LEFT).crop(np.s_[::-1, :, ::-1])
    coarse = shrink_to_body(turned, 7.0)
    probability = np.clip((30 - coarse.array) / 880, 0, 1)
    probability[:, (coarse.array < -900).all(axis=0) | (np.ptp(coarse.array, axis=0) < 1)] = 0
    labels = enlarge_labels(probability, find_lungs(probability, coarse)[0], turned.geometry).canonical().array
    for value, lung in ((1, RIGHT), (2, LEFT)):
        assert np.count_nonzero((labels == value) != lung) < 0.03 * lung.sum()
        np.testing.assert_allclose(np.argwhere(labels == value).mean(axis=0), np.argwhere(lung).mean(axis=0), atol=0.05)


def test_the_border_snaps_to_aerated_lung_and_stays_at_a_mass():
    ct = Volume(np.full((1, 40, 40), 30, np.int16), Geometry.axial((1, 40, 40), (1, 0.8, 0.8)))
    ct.array[0, :20, 10:30] = -850
    labels = ct.with_array(np.zeros(ct.array.shape, np.uint8))
    labels.array[0, :, 11:31] = 2
    snap_to_pleura(labels, ct)
    assert np.flatnonzero(labels.array[0, 8] == 2).tolist() == list(range(10, 30))
    assert np.flatnonzero(labels.array[0, 32] == 2).tolist() == list(range(11, 31))


def test_rules_leave_out_trachea_and_gas_and_take_in_a_corrected_mass():
    trachea = (np.hypot(X, Y) < 9) & (Z > 40)
    gas, mass = ellipsoid(70, 0, -112, (18, 18, 11)), ellipsoid(-112, 0, 20, (22, 28, 28)) & RIGHT
    ct = scan((RIGHT | LEFT) & ~mass)
    ct.array[trachea | gas | ((np.hypot(Y, Z - 44) < 6) & (np.abs(X) < 30))] = -1000
    labels = label_lungs(ct, Corrections(masses=[[-108, 0, 20, 21, 28, 28]])).array
    assert not labels[(trachea & (Z > 60)) | gas].any()
    assert (labels[mass] == 1).mean() > 0.9
    assert (labels[LEFT] == 2).mean() > 0.98


def test_contours_gain_their_vessels_and_tumours_and_keep_their_border():
    holes = (ellipsoid(-75, 0, 20, (18, 18, 18)) | (np.hypot(Y, Z - 20) < 4)) & (RIGHT | LEFT)
    ct = scan((RIGHT | LEFT) & ~holes)
    filled = fill_contours(ct.with_array((RIGHT | LEFT) & ~holes), ct, Corrections())
    assert filled[holes].mean() > 0.95
    assert np.count_nonzero(filled != (RIGHT | LEFT)) < 0.005 * RIGHT.sum()
