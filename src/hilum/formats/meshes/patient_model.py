"""Reading a patient's 3D model from mesh files or a label map."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import numpy as np
import trimesh

from hilum.core.errors import InputError, UsageError
from hilum.core.specs import Label, LabelSet, load_labels
from hilum.core.volume import LPS_TO_GLTF, Surface

MESH_SUFFIXES = (".stl", ".obj", ".ply", ".glb", ".gltf")
LESION_NAME = re.compile(r"lesion|tumou?r|cancer|carcinoma|nodule|pi-?rads", re.IGNORECASE)
PLAUSIBLE_SIZE_MM = (10, 800)
MOST_PARTS = 64
MOST_FACES = 8_000
"""Of each part, once simplified: finer than the overlay can show."""

SHADING_SMOOTHNESS = 12


@dataclass
class _Part:
    name: str
    mesh: trimesh.Trimesh
    file: Path


def read_patient_model(paths: Sequence[Path], lesions: Collection[str | int] = ()) -> list[Surface]:
    """The parts of a model in LPS millimetres, each with a colour and the label properties `lesion` and `closed`.

    Args:
        paths: Mesh files, label maps, or folders of mesh files.
        lesions: Names or label values of parts that are lesions, besides those whose names say so.
    """
    files = [file for path in paths for file in _files_at(path)]
    meshes = [part for file in files if file.suffix.lower() in MESH_SUFFIXES for part in _mesh_parts(file)]
    for group in ([part for part in meshes if _is_gltf(part.file) is kind] for kind in (True, False)):
        _to_millimetres(group)
    parts = meshes + [part for file in files if file.suffix.lower() not in MESH_SUFFIXES for part in _label_parts(file)]
    if len(parts) > MOST_PARTS:
        raise InputError(paths[0], f"the model has {len(parts)} parts; the limit is {MOST_PARTS}")
    wanted = {str(name).casefold() for name in lesions}
    if unknown := sorted(wanted - {part.name.casefold() for part in parts}):
        raise UsageError(f"the model has no part {unknown[0]!r}; it has {', '.join(part.name for part in parts)}")
    palette = load_labels("patient_model")
    organ_colours = cycle(label.colour for label in palette if label.name != "lesion")
    surfaces = []
    for value, part in enumerate(parts, start=1):
        lesion = part.name.casefold() in wanted or bool(LESION_NAME.search(part.name))
        colour = palette["lesion"].colour if lesion else next(organ_colours)
        properties = {"lesion": lesion, "closed": part.mesh.is_volume}
        surfaces.append(_surface(Label(value, part.name, colour, None, properties), part.mesh))
    return surfaces


def _files_at(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(path, "no such file or folder")
    files = sorted(file for file in path.glob("[!.]*") if file.suffix.lower() in MESH_SUFFIXES)
    if not files:
        raise InputError(path, "holds no STL, OBJ, PLY or glTF file")
    return files


def _is_gltf(file: Path) -> bool:
    return file.suffix.lower() in (".glb", ".gltf")


def _mesh_parts(file: Path) -> list[_Part]:
    try:
        scene = trimesh.load_scene(file, skip_materials=True, split_objects=True, group_material=False)
    except Exception as error:  # Each of trimesh's parsers fails in its own ways.
        raise InputError(file, f"is not a readable {file.suffix[1:].upper()} file") from error
    parts = []
    for node in scene.graph.nodes_geometry:
        placement, geometry = scene.graph[node]
        mesh = scene.geometry[geometry]
        if isinstance(mesh, trimesh.Trimesh) and len(mesh.faces):
            vertices = trimesh.transform_points(mesh.vertices, placement) @ _to_lps(file)
            parts.append(_Part(str(node), trimesh.Trimesh(vertices, mesh.faces), file))
    if not parts:
        raise InputError(file, "holds no triangles")
    if len(parts) == 1 and not LESION_NAME.search(parts[0].name.removesuffix(file.name)):
        parts[0].name = file.stem
    return parts


def _to_lps(file: Path) -> np.ndarray:
    if _is_gltf(file):
        return LPS_TO_GLTF
    with file.open("rb") as content:
        return np.diag([-1.0, -1, 1]) if b"SPACE=RAS" in content.read(512) else np.eye(3)  # As 3D Slicer marks it.


def _to_millimetres(parts: Sequence[_Part]) -> None:
    """Programs write metres and millimetres whatever the format says; an organ's size tells the two apart."""
    if not parts:
        return
    size = float(np.ptp(np.concatenate([part.mesh.bounds for part in parts]), axis=0).max())
    low, high = PLAUSIBLE_SIZE_MM
    if low <= size * 1000 <= high:
        for part in parts:
            part.mesh.apply_scale(1000)
    elif not low <= size <= high:
        raise InputError(parts[0].file, f"the model is {size:.3g} units across; export it in millimetres or metres")


def _label_parts(file: Path) -> list[_Part]:
    # VTK and the volume readers are slow to import, and a mesh file needs neither.
    from hilum.formats.meshes.surfaces import extract_surfaces
    from hilum.formats.volumes import is_volume_file, read_label_map

    if not is_volume_file(file):
        raise InputError(file, "expected STL, OBJ, PLY, glTF, or a label map such as NIfTI or NRRD")
    volume, values = read_label_map(file, MOST_PARTS)
    named_lesion = len(values) == 1 and LESION_NAME.search(file.name)
    labels = [Label(value, "lesion" if named_lesion else str(value), (0, 0, 0), None, {}) for value in values]
    surfaces = extract_surfaces(volume, LabelSet(file.name, tuple(labels)))
    return [_Part(part.label.name, trimesh.Trimesh(part.vertices, part.faces), file) for part in surfaces]


def _surface(label: Label, mesh: trimesh.Trimesh) -> Surface:
    dense = len(mesh.faces) > MOST_FACES
    if dense:
        mesh = mesh.simplify_quadric_decimation(face_count=MOST_FACES)
    normals = np.asarray(mesh.vertex_normals)
    if dense:  # Such meshes come from scans, and would show the slices as terraces. The shape stays as it is.
        neighbours = mesh.edges_sparse.tocsr()
        for _ in range(SHADING_SMOOTHNESS):
            normals = trimesh.unitize(normals + neighbours @ normals)
    return Surface(label, np.asarray(mesh.vertices), np.asarray(mesh.faces), normals)
