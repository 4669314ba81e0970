import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk  # noqa: N813
from scipy.spatial.transform import Rotation

from hilum.core.errors import InputError, RefusedError
from hilum.formats.studies import find_studies, read_only_scan
from hilum.formats.volumes import read_volume, write_nifti

VALUES = np.arange(9 * 10 * 11, dtype=np.int16).reshape(9, 10, 11) - 500
AFFINE = np.diag([-1.0, 2, 3, 1])


def itk_image(seed):
    random = np.random.default_rng(seed)
    image = sitk.GetImageFromArray(VALUES)
    image.SetDirection((Rotation.random(rng=random).as_matrix() * random.choice([-1, 1], 3)).ravel())
    image.SetSpacing(random.uniform(0.5, 3, 3))
    image.SetOrigin(random.uniform(-200, 200, 3))
    return image


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd"])
def test_agrees_with_itk_both_ways(tmp_path, suffix, seed):
    image = itk_image(seed)
    sitk.WriteImage(image, tmp_path / f"ct{suffix}")
    volume = read_only_scan(tmp_path).volume
    corner = image.TransformIndexToPhysicalPoint((10, 7, 3))
    assert np.array_equal(volume.array, VALUES)
    assert np.allclose(volume.geometry.to_patient([3, 7, 10]), corner, atol=1e-3)

    write_nifti(volume.canonical(), tmp_path / "back.nii.gz")
    back = sitk.ReadImage(tmp_path / "back.nii.gz")
    assert back[back.TransformPhysicalPointToIndex(corner)] == VALUES[3, 7, 10]


def saved(path, array=VALUES, kind=nib.Nifti1Image, sform=AFFINE, qform=None, header=None):
    image = kind(array, None, header)
    image.set_sform(sform, code=int(sform is not None))
    image.set_qform(qform, code=int(qform is not None))
    nib.save(image, path)
    return path


@pytest.mark.parametrize(
    "options",
    [
        {"sform": None, "qform": AFFINE},
        {"kind": nib.Nifti2Image},
        {"array": VALUES[..., None]},
        {"array": VALUES + 0.2},
        {"header": nib.Nifti1Header(endianness=">")},
    ],
    ids=["qform", "NIfTI-2", "4D", "float", "big-endian"],
)
def test_forms_of_nifti(tmp_path, options):
    path = saved(tmp_path / "ct.nii.gz", **options).rename(tmp_path / "CT.NII.GZ")
    volume = read_only_scan(path).volume
    assert volume.array.dtype == np.int16
    assert np.array_equal(volume.array, VALUES.T)
    assert np.allclose(volume.geometry.to_patient([1, 1, 1]), [1, -2, 3])


def test_scaled_values_and_metres(tmp_path):
    image = nib.Nifti1Image((VALUES + 1024).astype(np.uint16) * 2, np.diag([-0.001, 0.002, 0.003, 1]))
    image.header.set_slope_inter(0.5, -1024)
    image.header.set_xyzt_units("meter")
    nib.save(image, tmp_path / "ct.nii")
    volume = read_only_scan(tmp_path).volume
    assert np.array_equal(volume.array, VALUES.T)
    assert np.allclose(volume.geometry.spacing, [3, 2, 1])


def test_unsigned_and_undefined_values(tmp_path):
    assert read_only_scan(saved(tmp_path / "a.nii", np.full((8, 8, 8), 60000, np.uint16))).volume.array.min() == 32767
    assert read_only_scan(saved(tmp_path / "b.nii", np.full((8, 8, 8), np.nan))).volume.array.max() == -1024


def test_a_sheared_grid_is_written_back_as_it_came(tmp_path):
    affine = AFFINE + np.eye(4, k=1) * [0, 0, 0.5, 0]
    write_nifti(read_volume(saved(tmp_path / "a.nii", sform=affine)), tmp_path / "b.nii")
    assert np.allclose(nib.load(tmp_path / "b.nii").affine, affine)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sform": None}, "states no orientation"),
        ({"qform": np.abs(AFFINE)}, "mirror images"),
        ({"array": np.zeros((8, 8, 8, 2), np.int16)}, "expected one 3D volume, got 8 x 8 x 8 x 2"),
        ({"array": np.zeros((8, 8), np.int16)}, "expected one 3D volume"),
    ],
)
def test_ambiguous_files_are_refused(tmp_path, options, cause):
    with pytest.raises(InputError, match=f"ct.nii: .*{cause}"):
        read_only_scan(saved(tmp_path / "ct.nii", **options))


def test_a_single_slice_is_refused(tmp_path):
    with pytest.raises(RefusedError, match="a single slice"):
        read_only_scan(saved(tmp_path / "ct.nii", VALUES[:, :, :1]))


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha"])
def test_a_truncated_file_is_named(tmp_path, suffix, compressed):
    path = tmp_path / f"ct{suffix}"
    sitk.WriteImage(itk_image(0), path, compressed)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match=f"^ct{suffix}: is truncated or corrupt"):
        read_only_scan(tmp_path)


def test_a_huge_header_is_refused_before_reading(tmp_path):
    header = nib.load(saved(tmp_path / "ct.nii")).header
    header.set_data_shape((30000, 30000, 30000))
    (tmp_path / "ct.nii").write_bytes(header.binaryblock + bytes(4))
    assert "more than the limit" in str(find_studies(tmp_path)[0].problem)


def test_cases_hold_no_names_and_do_not_collide(tmp_path):
    for folder, shift in (("a", 0), ("b", 1)):
        (tmp_path / folder).mkdir()
        saved(tmp_path / folder / "Quimby.nii", sform=AFFINE + np.eye(4, k=3) * shift)
    together = find_studies(tmp_path)
    assert [study.path for study in together] == ["a/Quimby.nii", "b/Quimby.nii"]
    cases = {study.case for study in (*together, *find_studies(tmp_path / "a"), *find_studies(tmp_path / "b"))}
    assert len(cases) == 4
    assert not any("quimby" in case.lower() for case in cases)
