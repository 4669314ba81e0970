import numpy as np
import pytest

from hilum.core.errors import InputError
from hilum.core.specs import Label, load_labels
from hilum.core.volume import Geometry, Volume
from hilum.formats.annotations.scans import find_labelled_scans
from hilum.formats.dicom.ct_series import write_ct_series
from hilum.formats.dicom.rtstruct import write_rtstruct
from hilum.formats.dicom.segmentation import write_segmentation
from hilum.formats.studies import read_only_scan, read_scan
from hilum.formats.volumes import write_nifti

GRID = Geometry.axial((24, 32, 40), (5, 4, 4))
LABELS = Volume(np.zeros(GRID.shape, np.uint8), GRID)
LABELS.array[4:20, 6:24, 4:16], LABELS.array[6:18, 6:24, 24:36] = 1, 2
CT = LABELS.with_array(np.where(LABELS.array, -850, 30).astype(np.int16))


def write(folder, files):
    for name, volume in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_nifti(volume, folder / name)


def reference_of(source, lung_values=None, **options):
    (scan,) = find_labelled_scans(source, **options)
    return scan.read_reference(read_scan(scan.study), lung_values)


@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("data/p1.nii.gz", "data/p1_lungs.nii.gz"),
        ("data/P 1_CT.nii", "data/p 1-Mask.NII.GZ"),
        ("data/p1/ct.nii.gz", "data/p1/lungs.nii.gz"),
        ("data/imagesTr/lung_001_0000.nii.gz", "data/labelsTr/lung_001.nii.gz"),
        ("data/p1.nii.gz", "references/p1_lungs.nii.gz"),
    ],
)
def test_common_layouts_pair_a_scan_with_labels_in_any_orientation(tmp_path, image, label):
    write(tmp_path, {image: CT, label: LABELS.crop(np.s_[::-1, ::-1, :])})
    np.testing.assert_array_equal(reference_of(tmp_path / "data").lung, LABELS.array > 0)


@pytest.mark.parametrize("writer", [write_segmentation, write_rtstruct])
def test_lungs_and_tumour_come_from_dicom_structures_by_name(tmp_path, writer):
    write_ct_series(CT, tmp_path)
    lungs = load_labels("lungs")
    others = LABELS.with_array(np.zeros_like(LABELS.array))
    others.array[8:12, 10:16, 14:20], others.array[:3, 4:10, 4:10] = 1, 2
    names = [Label(value, name, (9, 9, 9), lungs[1].code, {}) for value, name in ((1, "GTV-1"), (2, "Lungs-GTV"))]
    writer(read_only_scan(tmp_path), [(LABELS, lungs), (others, names)], tmp_path / "drawn.dcm")
    reference = reference_of(tmp_path)
    np.testing.assert_array_equal(reference.lung, LABELS.array > 0)
    np.testing.assert_array_equal(reference.tumour, others.array == 1)
    np.testing.assert_array_equal(reference_of(tmp_path, structures=["Lungs-GTV"]).lung, others.array == 2)


def test_labels_dir_may_be_an_earlier_runs_results(tmp_path):
    write_ct_series(CT, tmp_path / "data")
    (scan,) = find_labelled_scans(tmp_path / "data")
    assert scan.label_file is None
    write(tmp_path / "out" / scan.study.case, {"lungs.nii.gz": LABELS, "lobes.nii.gz": LABELS})
    assert find_labelled_scans(tmp_path / "data", tmp_path / "out")[0].label_file.name == "lungs.nii.gz"


def test_unusual_values_must_be_named(tmp_path):
    write(tmp_path, {"a.nii": CT, "a_seg.nii": LABELS.with_array(LABELS.array * 5)})
    with pytest.raises(InputError, match="values 5, 10"):
        reference_of(tmp_path)
    np.testing.assert_array_equal(reference_of(tmp_path, [10]).lung, LABELS.array == 2)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a_lungs.nii": Volume(LABELS.array, Geometry.axial(GRID.shape, (5, 4, 4), (0, 0, 90)))}, "another scan's"),
        ({"a_mask.nii": LABELS, "a_seg.nii": LABELS}, "labels the same scan"),
        ({"a_ct.nii": CT, "a_lungs.nii": LABELS}, "more than one scan"),
        ({"a_lungs.nii": LABELS.with_array(0 * LABELS.array)}, "no label"),
    ],
)
def test_labels_that_are_ambiguous_or_do_not_fit_are_errors(tmp_path, files, message):
    write(tmp_path, {"a.nii": CT, **files})
    with pytest.raises(InputError, match=message):
        reference_of(tmp_path)
