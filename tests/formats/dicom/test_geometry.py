import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from hilum.core.errors import RefusedError

ROUNDING = 1.01


@pytest.mark.parametrize(
    "orientation",
    [(1, 0, 0, 0, 1, 0), (-1, 0, 0, 0, -1, 0), (-1, 0, 0, 0, 1, 0), (0, 1, 0, -1, 0, 0), (0, 1, 0, 0, 0, -1)],
    ids=["supine", "prone", "flipped rows", "on the side", "sagittal"],
)
def test_every_voxel_keeps_its_place(make, orientation):
    scan = make.scan_of(make.series(orientation=orientation))
    assert scan.volume.geometry.shape == (12, 6, 9)
    assert make.error(scan.volume) == 0
    assert scan.slice_step_mm == 2


@pytest.mark.parametrize("seed", range(6))
def test_oblique_stacks_in_any_order(make, seed):
    random = np.random.default_rng(seed)
    orientation = Rotation.random(rng=random).as_matrix()[:2].ravel()
    scan = make.scan_of(make.series(random.permutation(12) * 1.5, orientation=orientation))
    assert scan.volume.geometry.shape == (12, 6, 9)
    assert make.error(scan.volume) < ROUNDING


@pytest.mark.parametrize(
    "tags",
    [
        {"InstanceNumber": None},
        {"InstanceNumber": lambda index: 100 - index},
        {"SpacingBetweenSlices": -2, "SliceThickness": 5, "SliceLocation": 0, "GantryDetectorTilt": 20},
        {"AcquisitionNumber": lambda index: index // 4},
        {"FrameOfReferenceUID": lambda index: f"1.2.{index}"},
        {"SOPInstanceUID": "1.2.3"},
        {"ImageOrientationPatient": lambda index: [1, 1e-5 * index, 0, 0, 1, 0]},
        {"ImageType": None, "Modality": None, "StudyInstanceUID": None, "SeriesInstanceUID": None},
    ],
    ids=lambda tags: next(iter(tags)),
)
def test_other_tags_have_no_say(make, tags):
    scan = make.scan_of(make.series(**tags))
    assert scan.volume.geometry.shape == (12, 6, 9)
    assert make.error(scan.volume) < 0.1
    assert scan.notes == ()


def test_decimal_commas(make):
    for path in make.save(make.series()):
        path.write_bytes(path.read_bytes().replace(b"-12.0\\8.0", b"-12,0\\8,0"))
    assert make.error(make.scan_of().volume) == 0


def test_rounded_positions_are_a_regular_grid(make):
    slices = make.series(np.arange(40) * 0.625)
    for dataset in slices:
        dataset.ImagePositionPatient = [round(value, 1) for value in dataset.ImagePositionPatient]
    scan = make.scan_of(slices)
    assert scan.volume.array.tobytes() == b"".join(dataset.PixelData for dataset in slices)
    assert scan.slice_step_mm == pytest.approx(0.625, abs=0.003)
    assert scan.notes == ()


def test_gantry_tilt_gives_a_right_angled_grid(make):
    tilt = np.radians(20)
    orientation = (1, 0, 0, 0, np.cos(tilt), -np.sin(tilt))
    scan = make.scan_of(make.series(orientation=orientation, along=(0, 0, 1), spacing=(0.5, 0.5), shape=(20, 9)))
    axes = scan.volume.geometry.affine[:3, :3] / scan.volume.geometry.spacing
    assert np.allclose(axes.T @ axes, np.eye(3))
    assert make.error(scan.volume) < ROUNDING + 0.25 * 2.4  # half a pixel along the columns
    assert (scan.volume.array > -1024).sum() == 12 * 20 * 9
    assert "tilt of 20.0 degrees" in scan.notes[0]


@pytest.mark.parametrize(
    "steps", [[1] * 8 + [2.5] * 6, [3] * 4 + [1] * 6 + [3] * 4, [4] * 6 + [1.1] + [7] * 6, [2] * 6 + [2.6] + [2] * 6]
)
def test_uneven_steps_are_interpolated(make, steps):
    scan = make.scan_of(make.series(np.cumsum([0, *steps])))
    assert scan.gaps == ()
    assert make.error(scan.volume) < ROUNDING + 0.11 * 7
    assert "unevenly spaced" in scan.notes[0]


@pytest.mark.parametrize(
    ("lost", "expected"),
    [([7], [1]), ([1], [1]), ([7, 9], [1, 1]), ([7, 8, 9], [3]), ([5, 6, 7, 9, 10, 11], [3, 3]), ([17, 18], [2])],
)
def test_missing_slices_are_counted_and_bridged(make, lost, expected):
    scan = make.scan_of(make.series(np.delete(np.arange(20) * 2, lost)))
    assert [gap.missing for gap in scan.gaps] == expected
    assert scan.volume.geometry.shape[0] == 20
    assert make.error(scan.volume) == 0
    assert scan.notes[0].startswith(f"{sum(expected)} slice")
    assert scan.notes[0].count("missing") == 1


def test_a_slice_missing_from_an_uneven_series(make):
    scan = make.scan_of(make.series([0, 1, 2, 3, 4, 6, 7, 8, 9, 12, 15, 18, 21]))
    assert [(gap.missing, gap.between_mm) for gap in scan.gaps] == [(1, (-26, -24))]


def test_a_gap_is_refused_only_inside_the_lungs(make):
    scan = make.scan_of(make.series(np.delete(np.arange(20) * 2, [3, 12, 13, 14])))
    lungs = np.zeros(scan.volume.geometry.shape, np.uint8)
    lungs[1:9] = 1
    scan.refuse_gaps_in(scan.volume.with_array(lungs))
    lungs[11] = 2
    with pytest.raises(RefusedError, match=r"^3 slices are missing between z = -8.0 and 0.0 mm, inside the lungs"):
        scan.refuse_gaps_in(scan.volume.with_array(lungs).crop(np.s_[::-1, :, :]))


def test_enhanced_multiframe(make):
    scan = make.scan_of(make.enhanced(make.series(range(22, -2, -2), offset=1024, RescaleIntercept=-1024)))
    assert make.error(scan.volume) == 0
    assert [one.frame_number for one in scan.source.slices] == list(range(12, 0, -1))


@pytest.mark.parametrize("axis", [0, 2])
@pytest.mark.parametrize(("mm", "cause"), [(1e5, "limit of 2500 mm"), (1e300, "limit of 2500 mm"), (900, "is missing")])
def test_a_slice_far_away_is_named_from_the_headers(make, axis, mm, cause):
    slices = make.series()
    slices[4].ImagePositionPatient[axis] = mm
    paths = make.save(slices)
    problem = make.study_of().problem
    assert isinstance(problem, RefusedError)
    assert f"{paths[4].name} lies " in str(problem)
    assert cause in str(problem)


def test_too_many_voxels_are_refused_before_reading(make, monkeypatch):
    monkeypatch.setattr("hilum.core.scan.MAX_VOXELS", 600)
    with pytest.raises(RefusedError, match="more than the limit"):
        make.scan_of(make.series())


def test_many_gaps_make_one_phrase(make):
    scan = make.scan_of(make.series([depth for depth in range(100) if depth % 10 not in (4, 5)]))
    with pytest.raises(RefusedError, match=r"^20 slices are missing in 10 places between z = -27.0 and 66.0 mm, in"):
        scan.refuse_gaps_in(scan.volume)
