import nibabel
import numpy as np
import pytest

from hilum.core.errors import InputError
from hilum.core.specs import Label, load_labels
from hilum.core.volume import Geometry, Volume
from hilum.formats.annotations.label_maps import UNNAMED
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


LOBES = LABELS.with_array(np.where(LABELS.array == 2, 5, 3 * LABELS.array).astype(np.uint8))
LOBES.array[12:] = np.array([0, 1, 4], np.uint8)[LABELS.array[12:]]
LOBES.array[:12, :12][LOBES.array[:12, :12] == 3] = 2
TUBE = LABELS.with_array(np.zeros_like(LABELS.array))
TUBE.array[6:16, 10, 8] = 1
TOTAL = ["upper_lobe_right", "middle_lobe_right", "lower_lobe_right", "upper_lobe_left", "lower_lobe_left"]


def anatomy_of(source, **options):
    (scan,) = find_labelled_scans(source, **options)
    return {name: labels.array for name, labels in scan.read_anatomy(read_scan(scan.study)).items()}


def numbered(values):
    return LOBES.with_array(np.array([0, *values], np.uint8)[LOBES.array])


@pytest.mark.parametrize(
    "files",
    [
        {"p_1_lobes.nii": LOBES},
        {"labels/p_1.nii": numbered([3, 4, 5, 1, 2])},
        {"P_1-total.nii.gz": numbered([12, 13, 14, 10, 11])},
        {f"p_1/segmentations/lung_{name}.nii.gz": numbered(np.arange(5) == n) for n, name in enumerate(TOTAL)}
        | {"p_1/segmentations/trachea.nii.gz": TUBE, "p_1/segmentations/pulmonary_vein.nii.gz": TUBE},
        {f"p_1 {name}.nii": numbered(np.arange(5) == n) for n, name in enumerate(["RUL", "RML", "RLL", "LUL", "LLL"])},
    ],
)
def test_lobes_in_any_tools_numbers_or_files_are_lobes_and_lungs(tmp_path, files):
    write(tmp_path, {"p_1.nii": CT, **files})
    np.testing.assert_equal(anatomy_of(tmp_path), {"lobes": LOBES.array})
    np.testing.assert_array_equal(reference_of(tmp_path).lung, LABELS.array > 0)


def test_the_names_in_a_multi_label_files_header_say_what_it_holds(tmp_path):
    write(tmp_path, {"a/ct.nii": CT, "a/lung_vessels.nii": numbered([2, 1, 3, 0, 0])})
    image = nibabel.load(tmp_path / "a/lung_vessels.nii", mmap=False)
    names = enumerate(["lung_airways", "lung_airways_wall", "lung_veins"], start=1)
    table = "".join(f'<Label Key="{key}" Alpha="1"><![CDATA[{name}]]></Label>\n' for key, name in names)
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension(0, table.encode()))
    nibabel.save(nibabel.Nifti1Image(np.asarray(image.dataobj), None, image.header), tmp_path / "a/lung_vessels.nii")
    expected = {"airways": UNNAMED * (LOBES.array == 2), "vessels": 3 * (LOBES.array == 3)}
    np.testing.assert_equal(anatomy_of(tmp_path), expected)


def test_a_scan_has_whichever_labels_are_there_and_two_lungs_are_no_lobes(tmp_path):
    lesion = TUBE.with_array(255 * TUBE.array)
    write(tmp_path, {"a.nii": CT, "a_mask.nii": LABELS, "a_airway.nii": TUBE, "a_lung_lesions.nii": lesion})
    np.testing.assert_equal(anatomy_of(tmp_path), dict.fromkeys(["airways", "opacities"], UNNAMED * TUBE.array))


def test_lobes_come_from_a_dicom_seg_by_name(tmp_path):
    write_ct_series(CT, tmp_path)
    write_segmentation(read_only_scan(tmp_path), [(LOBES, load_labels("lobes"))], tmp_path / "drawn.dcm")
    np.testing.assert_equal(anatomy_of(tmp_path), {"lobes": LOBES.array})


@pytest.mark.parametrize(
    ("name", "labels", "message"),
    [
        ("lobes", numbered([5, 4, 3, 2, 1]), "are not lobes"),
        ("airways", numbered([1, 99, 0, 0, 0]), "value 99"),
        ("lung_arteries", LABELS, "named like one mask"),
    ],
)
def test_values_that_do_not_fit_a_files_name_are_errors(tmp_path, name, labels, message):
    write(tmp_path, {"a.nii": CT, f"a_{name}.nii": labels})
    with pytest.raises(InputError, match=message):
        anatomy_of(tmp_path)
