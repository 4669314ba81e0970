import nibabel
import numpy as np
import pytest
import trimesh


def test_a_real_organ_keeps_its_volume_and_place(hilum, data_dir, tmp_path):
    source = data_dir / "video" / "prostate_label.nii.gz"
    assert hilum("mesh", source, "-o", tmp_path)[0] == 0
    image = nibabel.load(source)
    for value in (1, 2):
        voxels = np.argwhere(np.asarray(image.dataobj) == value)
        mesh = trimesh.load_mesh(tmp_path / "meshes" / f"label_{value}.stl")
        assert mesh.is_watertight
        assert mesh.volume == pytest.approx(len(voxels) * abs(np.linalg.det(image.affine)), rel=0.02)
        centre_lps = nibabel.affines.apply_affine(image.affine, voxels.mean(axis=0)) * [-1, -1, 1]
        assert mesh.center_mass == pytest.approx(centre_lps, abs=1)


@pytest.mark.parametrize(("value", "message"), [(0, "has 0 labels"), (-1000, "not a label map"), (0.5, "not a label")])
def test_what_is_no_label_map_is_refused(hilum, tmp_path, value, message):
    nibabel.save(nibabel.Nifti1Image(np.full((4, 4, 4), value, np.float32), np.eye(4)), tmp_path / "map.nii")
    status, output = hilum("mesh", tmp_path / "map.nii", "-o", tmp_path / "out")
    assert status == 1
    assert message in output
    assert not (tmp_path / "out").exists()


def test_two_maps_meshes_are_never_mixed(hilum, tmp_path):
    for value in (1, 2):
        voxels = np.pad(np.full((6, 6, 6), value, np.uint8), 2)
        nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), tmp_path / f"{value}.nii")
    (tmp_path / "meshes").mkdir()
    trimesh.creation.box().export(tmp_path / "meshes" / "mine.stl")
    assert [hilum("mesh", tmp_path / f"{value}.nii", "-o", tmp_path)[0] for value in (1, 1, 2)] == [0, 0, 2]
    assert sorted(path.name for path in (tmp_path / "meshes").iterdir()) == ["label_1.stl", "mine.stl"]
