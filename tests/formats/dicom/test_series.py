import numpy as np
import pytest

from hilum.core.errors import RefusedError
from hilum.formats.studies import find_studies, read_scan

SERIES = {"SeriesInstanceUID": "1.2.3.4"}


def phases(make, study):
    """For each part of the series: its slice count, and by how much its values were offset."""
    found = []
    for verdict in study.verdicts:
        volume = read_scan(find_studies(make.root, series=verdict.series.name)[0]).volume
        offset = round(float(volume.array[0, 0, 0] - make.field(volume.geometry.to_patient([0, 0, 0]))))
        assert make.error(volume, offset) < 1.01, "phases were mixed"
        found.append((len(verdict.series.images), offset))
    return sorted(found)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"AcquisitionNumber": 1}, {"AcquisitionNumber": 2}),
        ({"TemporalPositionIdentifier": 1}, {"TemporalPositionIdentifier": 2}),
        ({"ConvolutionKernel": "B30f"}, {"ConvolutionKernel": "B70f"}),
        ({"AcquisitionTime": "101500"}, {"AcquisitionTime": "101545.5"}),
        ({}, {"InstanceNumber": lambda index: 13 + index}),
        ({}, {"InstanceNumber": lambda index: 24 - index}),
        ({"InstanceNumber": lambda index: 2 * index}, {"InstanceNumber": lambda index: 2 * index + 1}),
        ({"AcquisitionNumber": lambda index: index // 4}, {"AcquisitionNumber": lambda index: 3 + index // 4}),
    ],
)
def test_phases_under_one_uid_are_split(make, first, second):
    study = make.study_of(make.series(**SERIES, **first), make.series(**SERIES, offset=500, **second))
    assert phases(make, study) == [(12, 0), (12, 500)]
    assert "several acquisitions" in study.notes[0]


def test_overlapping_acquisitions_at_other_positions_are_split(make):
    lower = make.series(np.delete(np.arange(0, 40, 2), 5), **SERIES, AcquisitionNumber=1)
    upper = make.series(np.arange(30.7, 60, 2), **SERIES, AcquisitionNumber=2, offset=500)
    assert phases(make, make.study_of(lower, upper)) == [(15, 500), (19, 0)]


@pytest.mark.parametrize("mark", ["AcquisitionNumber", "InstanceNumber"])
@pytest.mark.parametrize("seed", range(8))
def test_a_chest_is_cut_out_of_any_acquisitions_that_overlap_it_in_part(make, mark, seed):
    random = np.random.default_rng(seed)
    others = []
    for _ in range(random.integers(1, 6)):  # on or off the chest's grid, whole or with most slices lost
        depths = 5 * (random.integers(3, 20) - np.arange(22)) + random.choice([0, 0.75, 2.5])
        others.append(depths if random.random() < 0.6 else depths[[0, 3, 14]])
    chest = random.integers(len(others) + 1)
    for number, depths in enumerate([*others[:chest], np.arange(250, -1, -5), *others[chest:]]):
        tags = {"InstanceNumber": lambda index, first=100 * number: first + index, "AcquisitionNumber": number}
        tags |= {"AcquisitionNumber": None} if mark == "InstanceNumber" else {}
        make.save(make.series(depths, **SERIES, **tags, offset=0 if number == chest else 100 + number))
    scan = make.scan_of()
    assert (scan.volume.geometry.shape[0], scan.gaps, make.error(scan.volume)) == (51, (), 0)


def test_a_slice_that_fills_a_gap_is_no_acquisition(make):
    slices = make.series(np.delete(np.arange(30) * 2, 9), AcquisitionNumber=lambda index: 1 + (index == 20))
    assert len(make.study_of(slices).series.images) == 29


def test_two_scans_that_share_every_uid_and_name_are_not_mixed(make):
    uids = SERIES | {"SOPInstanceUID": lambda index: f"1.2.{index}"}
    make.save(make.series(**uids), folder="a")
    make.save(make.series(range(0, 30, 2), **uids, offset=500), folder="b")
    assert phases(make, make.study_of()) == [(12, 0), (15, 500)]


def test_phases_that_nothing_tells_apart_are_refused(make):
    with pytest.raises(RefusedError, match="several images at one position"):
        make.scan_of(make.series(**SERIES), make.series(**SERIES, offset=500))


def test_phases_with_shuffled_numbers_are_refused(make):
    numbers = np.random.default_rng(0).permutation(24).tolist()
    first = make.series(**SERIES, InstanceNumber=lambda index: numbers[index])
    second = make.series(**SERIES, InstanceNumber=lambda index: numbers[12 + index], offset=500)
    with pytest.raises(RefusedError, match="several images at one position"):
        make.scan_of(first, second)


def test_slabs_that_share_a_slice_stay_one_stack(make):
    lower = make.series(range(0, 21, 2), **SERIES, AcquisitionNumber=1)
    upper = make.series(range(20, 39, 2), **SERIES, AcquisitionNumber=2, offset=1)
    scan = make.scan_of(lower, upper)
    assert scan.volume.geometry.shape[0] == 20
    assert make.error(scan.volume) == 1


def test_a_series_scattered_over_folders_stays_whole(make):
    slices = make.series(np.delete(np.arange(30) * 2, 9), InstanceNumber=None)
    for dataset, folder in zip(slices, np.random.default_rng(0).choice(["a", "b"], 29), strict=True):
        make.save([dataset], folder=folder)
    assert len(make.study_of().series.images) == 29


def test_copies_count_once_even_with_new_uids(make):
    slices = make.series(**SERIES)
    make.save(slices[:5], folder="again")
    study = make.study_of(slices, make.series(**SERIES))
    assert phases(make, study) == [(12, 0)]


def test_a_localizer_inside_the_series_is_left_out(make):
    localizer = make.series([0], **SERIES, orientation=(1, 0, 0, 0, 0, -1), ImageType=["DERIVED", "X", "LOCALIZER"])
    study = make.study_of(make.series(**SERIES), localizer)
    assert [verdict.reason for verdict in study.verdicts] == ["the only usable CT series", "a localizer"]


def test_a_slice_without_a_position_is_named(make):
    slices = make.series()
    del slices[4].ImagePositionPatient
    paths = make.save(slices)
    scan = make.scan_of()
    assert paths[4].name in scan.notes[0]
    assert len(scan.gaps) == 1
