"""The printable model, read back by the 3MF Consortium's library and by trimesh."""

from types import SimpleNamespace

import lib3mf
import numpy as np
import pytest
import pyvista
import trimesh

from hilum.core.anatomy import Branch, LabelMap
from hilum.core.errors import UsageError
from hilum.core.specs import load_labels
from hilum.core.volume import Geometry, Volume
from hilum.workflows.ct.print_model import save_print_model

GRID = Geometry.axial((60, 60, 60), (1, 1, 1), (-100, 20, -300))


def result_with(plan):
    """A bronchus with a twig one voxel thick, an artery that touches nothing, and a nodule by itself."""
    maps = {name: np.zeros(GRID.shape, np.uint8) for name in ("lobes", "airways", "vessels", "nodules")}
    maps["lobes"][:] = 1
    maps["airways"][5:55, 8:14, 8:14] = load_labels("airways")["right upper lobe bronchus"].value
    maps["airways"][range(30, 55), range(14, 39), range(14, 39)] = load_labels("airways")["right B1"].value
    maps["vessels"][5:55, 45:50, 8:13] = load_labels("vessels")["right A2"].value
    maps["nodules"][8:14, 30:36, 45:51] = 1

    def tree(*stretches):
        return tuple(Branch(None, "", 0, GRID.to_patient(ends), np.full(2, 2.0)) for ends in stretches)

    nodule = SimpleNamespace(resection=plan, options=(), centre=GRID.to_patient((10, 32, 47)))
    anatomy = SimpleNamespace(
        lungs=Volume(maps["lobes"], GRID),
        airway_tree=tree([(6, 11, 11), (53, 11, 11)], [(27, 11, 11), (54, 38, 38)]),
        vessel_tree=tree([(6, 47, 10), (53, 47, 10)]),
        findings=SimpleNamespace(nodules=[nodule], resections=()),
        **{name: LabelMap(load_labels(name), working=Volume(array, GRID)) for name, array in maps.items()},
    )
    return SimpleNamespace(anatomy=anatomy, mask=SimpleNamespace(reversed=None))


PLAN = SimpleNamespace(
    procedure="S1 & <more>", segments=["right S1"], lobes=(), wedges=(), bronchi=["right B1"], arteries=(), veins=()
)


@pytest.mark.parametrize("least_mm", [2, 4])
def test_the_model_is_one_closed_solid_of_the_stated_thickness(tmp_path, least_mm):
    save_print_model(result_with(PLAN), tmp_path, least_mm)
    mesh = trimesh.load_mesh(tmp_path / "plan.stl")
    assert mesh.is_volume
    assert mesh.body_count == 1
    surface = pyvista.wrap(mesh)
    inside = pyvista.PolyData(GRID.to_patient([(10, 32, 47), (50, 34, 34), (30, 47, 10)]))
    assert (inside.compute_implicit_distance(surface)["implicit_distance"] < -least_mm / 2).all()
    rays = zip(mesh.triangles_center[::10], mesh.face_normals[::10], strict=True)
    comes_out = [len(surface.ray_trace(at - 0.01 * normal, at - least_mm * normal)[0]) for at, normal in rays]
    assert np.mean(comes_out) < 0.02  # A slanted facet's ray is only a chord.

    model = lib3mf.get_wrapper().CreateModel()
    reader = model.QueryReader("3mf")
    reader.SetStrictModeActive(True)
    reader.ReadFromFile(str(tmp_path / "plan.3mf"))
    (objects := model.GetMeshObjects()).MoveNext()
    solid = objects.GetCurrentMeshObject()
    assert solid.IsManifoldAndOriented()
    assert solid.GetTriangleCount() == len(mesh.faces)
    assert f"Least thickness {least_mm} mm" in model.GetMetaDataGroup().GetMetaDataByKey("", "Description").GetValue()
    for place, part in {(10, 32, 47): "nodule", (50, 34, 34): "bronchus to divide", (8, 47, 10): "artery"}.items():
        face = solid.GetTriangleProperties(int(surface.find_closest_cell(GRID.to_patient(place))))
        colour = model.GetColorGroupByID(face.ResourceID).GetColor(face.PropertyIDs[0])
        assert (colour.Red, colour.Green, colour.Blue) == load_labels("print_model")[f"printed {part}"].colour


def test_no_model_without_a_plan_or_with_a_wrong_thickness(tmp_path):
    save_print_model(result_with(None), tmp_path)
    assert not list(tmp_path.iterdir())
    with pytest.raises(UsageError, match="least_thickness_mm"):
        save_print_model(result_with(PLAN), tmp_path, "thick")
