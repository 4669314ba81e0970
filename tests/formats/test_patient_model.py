import numpy as np
import pytest
import trimesh

from hilum.core.errors import InputError, UsageError
from hilum.formats.meshes.patient_model import read_patient_model
from hilum.formats.meshes.surfaces import write_meshes

BOUNDS = np.array([[10, -40, 100], [40, 0, 150]])


def organ(scale=1.0):
    return trimesh.creation.box(bounds=BOUNDS * scale)


def bounds(surface):
    return np.array([surface.vertices.min(axis=0), surface.vertices.max(axis=0)])


@pytest.mark.parametrize("name", ["a.stl", "a.STL", "a.obj", "a.ply"])
@pytest.mark.parametrize("scale", [1, 0.001])
def test_mesh_files_in_millimetres_or_metres(tmp_path, name, scale):
    organ(scale).export(tmp_path / name)
    (surface,) = read_patient_model([tmp_path / name])
    assert bounds(surface) == pytest.approx(BOUNDS, abs=1e-3)
    assert (surface.label.name, surface.label.properties) == ("a", {"lesion": False, "closed": True})


def test_a_slicer_export_in_ras(tmp_path):
    (tmp_path / "a.stl").write_bytes(b"3D Slicer output. SPACE=RAS".ljust(80) + organ().export(file_type="stl")[80:])
    assert bounds(read_patient_model([tmp_path / "a.stl"])[0])[:, 0] == pytest.approx([-40, -10])


@pytest.mark.parametrize("name", ["a.obj", "a.glb"])
def test_lesions_are_known_by_name_inside_a_file(tmp_path, name):
    trimesh.Scene({"Prostate": organ(), "Tumor_1": organ(0.9), "spot": organ(0.8)}).export(tmp_path / name)
    labels = {surface.label.name: surface.label for surface in read_patient_model([tmp_path / name], ["SPOT"])}
    assert {name for name, label in labels.items() if label.properties["lesion"]} == {"Tumor_1", "spot"}
    assert labels["Prostate"].colour != labels["spot"].colour


def test_a_real_label_map_and_its_exports_lie_in_one_place(tmp_path, data_dir):
    surfaces = read_patient_model([data_dir / "video/prostate_label.nii.gz"], [1])
    assert [surface.label.properties["lesion"] for surface in surfaces] == [True, False]
    write_meshes(tmp_path, {"prostate": surfaces}, {})
    for export in ("scene.glb", "meshes"):
        again = sorted(read_patient_model([tmp_path / export]), key=lambda surface: surface.label.name)
        assert np.allclose([bounds(part) for part in again], [bounds(part) for part in surfaces], atol=0.01)


@pytest.mark.parametrize("name", ["a.stl", "a.obj", "a.ply", "a.glb", "a.gltf", "a.nii.gz", "a.docx"])
def test_a_broken_file_is_named(tmp_path, name):
    (tmp_path / name).write_bytes(b"\x01 not a model" * 20)
    with pytest.raises(InputError, match=name):
        read_patient_model([tmp_path / name])


def test_unclear_units_and_unknown_parts_are_refused(tmp_path):
    organ(0.1).export(tmp_path / "cm.stl")
    organ().export(tmp_path / "a.stl")
    with pytest.raises(InputError, match="5 units across"):
        read_patient_model([tmp_path / "cm.stl"])
    with pytest.raises(UsageError, match="no part '3'; it has a"):
        read_patient_model([tmp_path / "a.stl"], [3])
