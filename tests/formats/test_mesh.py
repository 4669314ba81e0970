import numpy as np
import pytest
import pyvista
import trimesh
from scipy import ndimage
from scipy.spatial.transform import Rotation

from hilum.core.anatomy import LabelMap
from hilum.core.specs import load_labels
from hilum.core.volume import Geometry, Volume
from hilum.formats.meshes.surfaces import extract_scene, extract_surfaces, read_scene, write_meshes

LUNGS = load_labels("lungs")


def blobs(seed):
    """Irregular shapes that touch the edge, on a turned, mirrored or thick-sliced grid."""
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=(24, 40, 36)), rng.uniform(1, 4))
    affine = np.eye(4)
    affine[:3, :3] = Rotation.random(rng=rng).as_matrix() * rng.choice([-1, 1], 3) * [rng.uniform(1, 6), 0.8, 0.8]
    affine[:3, 3] = rng.uniform(-500, 500, 3)
    labels = (field > field.std()) + 2 * (field < -field.std())
    return Volume(labels.astype(np.uint8), Geometry(field.shape, affine))


def assert_encloses(path, labels, value):
    mesh = trimesh.load_mesh(path)
    voxels = np.argwhere(labels.array == value)
    assert mesh.is_watertight
    assert mesh.is_winding_consistent
    assert mesh.volume / 1000 == pytest.approx(len(voxels) * labels.geometry.voxel_ml, rel=0.02)
    assert np.abs(labels.geometry.to_index(mesh.center_mass) - voxels.mean(axis=0)).max() < 1


@pytest.mark.parametrize("seed", range(8))
def test_stl_is_closed_faces_outwards_and_lies_on_the_mask(tmp_path, seed):
    labels = blobs(seed)
    write_meshes(tmp_path, {"lungs": extract_surfaces(labels, LUNGS)}, {})
    assert_encloses(tmp_path / "meshes" / "right_lung.stl", labels, 1)
    assert_encloses(tmp_path / "meshes" / "left_lung.stl", labels, 2)


@pytest.mark.parametrize("size", [(1, 1, 1), (1, 1, 30), (1, 20, 20), (2, 2, 2), (190, 170, 150)])
def test_specks_threads_sheets_and_large_blocks_keep_their_volume(tmp_path, size):
    labels = Volume(np.ones(size, np.uint8), Geometry.axial(size, (1.25, 0.7, 0.7), (10, 20, -300)))
    write_meshes(tmp_path, {"lungs": extract_surfaces(labels, LUNGS)}, {})
    assert_encloses(tmp_path / "meshes" / "right_lung.stl", labels, 1)


def test_a_thread_of_corners_is_one_piece_and_crumbs_and_hollows_are_left_out():
    array = np.zeros((40, 40, 40), np.uint8)
    array[range(25), range(25), range(25)] = 1
    array[5:20, 25:38, 5:20] = array[35, 35, 35] = array[30:34, 5:9, 5:9] = 2
    array[10, 30, 10] = 0
    thread, blocks = extract_surfaces(Volume(array, Geometry.axial(array.shape, (1, 1, 1))), LUNGS)
    assert [trimesh.Trimesh(one.vertices, one.faces).body_count for one in (thread, blocks)] == [1, 2]


def test_a_label_that_is_all_specks_keeps_them():
    array = np.zeros((24, 24, 24), np.uint8)
    array[::4, ::4, ::4] = 1
    (surface,) = extract_surfaces(Volume(array, Geometry.axial(array.shape, (1, 1, 1))), LUNGS)
    mesh = trimesh.Trimesh(surface.vertices, surface.faces)
    assert (mesh.body_count, mesh.volume) == (216, pytest.approx(216, rel=0.02))


def test_a_scene_keeps_to_its_triangles_closed_and_within_half_a_voxel(phantom):
    maps = {"lobes": LabelMap(load_labels("lobes"), phantom.lobes)}
    maps["airways"] = LabelMap(LUNGS, phantom.airways.with_array((phantom.airways.array > 0).view(np.uint8)))
    scene = extract_scene(maps, most_triangles=12_000)
    assert sum(len(one.faces) for own in scene.values() for one in own) < 12_500
    for name, surface in ((name, one) for name, own in scene.items() for one in own):
        labels = maps[name].source
        assert trimesh.Trimesh(surface.vertices.astype(np.float32), surface.faces).is_volume
        mask = np.pad(labels.array == surface.label.value, 1)
        border = np.vstack([np.argwhere(np.diff(mask, axis=axis)) + np.eye(3)[axis] / 2 - 1 for axis in range(3)])
        mesh = pyvista.PolyData.from_regular_faces(labels.geometry.to_index(surface.vertices), surface.faces)
        distances = np.abs(pyvista.PolyData(border[::50]).compute_implicit_distance(mesh)["implicit_distance"])
        assert np.percentile(distances, 85) < 0.5


@pytest.mark.parametrize("seed", range(3))
def test_tubes_that_are_flattened_stay_closed(seed):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(2, 30, 30, 30)), (0, 2, 2, 2))
    tubes = Volume((np.hypot(*field) < 0.4 * field.std()).view(np.uint8), Geometry.axial((30,) * 3, (1, 1, 1)))
    (surface,) = extract_scene({"": LabelMap(LUNGS, tubes)}, most_triangles=1500)[""]
    assert trimesh.Trimesh(surface.vertices.astype(np.float32), surface.faces).is_volume


@pytest.fixture
def scene(tmp_path):
    array = np.zeros((40, 10, 10), np.uint8)
    array[:, :, :4], array[:10, :4, 6:] = 1, 2
    surfaces = extract_surfaces(Volume(array, Geometry.axial(array.shape, (5, 5, 5))), LUNGS)
    write_meshes(tmp_path, {"lungs": surfaces[:1], "other": surfaces[1:], "empty": []}, {"lungs": 0.3})
    return tmp_path / "scene.glb"


def test_the_scene_is_upright_in_metres_and_faces_the_viewer(scene):
    assert set(trimesh.load_scene(scene).geometry) == {"right lung", "left lung"}
    right, left = sorted(pyvista.read(scene).recursive_iterator(), key=lambda block: -block.volume)
    assert right.bounds[3] - right.bounds[2] == pytest.approx(0.2, abs=0.01)
    assert left.center[0] > right.center[0]
    assert left.center[1] < right.center[1]
    assert left.center[2] > right.center[2]


def test_the_scene_reads_back(scene):
    for surface in read_scene(scene, [LUNGS, load_labels("lobes")])["lungs"]:
        stl = trimesh.load_mesh(scene.parent / "meshes" / f"{surface.label.name.replace(' ', '_')}.stl")
        assert np.allclose(surface.vertices[surface.faces], stl.triangles, atol=1e-3)
        assert (np.einsum("ij,ij->i", surface.normals[surface.faces[:, 0]], stl.face_normals) > 0).mean() > 0.99


def test_the_scene_passes_the_khronos_validator(scene, gltf_errors):
    assert gltf_errors(scene) == []
