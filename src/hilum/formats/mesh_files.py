"""Surfaces to STL files and a glTF scene."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import trimesh
from trimesh.visual import TextureVisuals
from trimesh.visual.material import PBRMaterial

from hilum.core.surface import Surface
from hilum.formats.atomic import write_bytes

# glTF has y up and the front of an object towards +z.
LPS_TO_GLTF = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])
_STL_HEADER = b"Hilum surface in millimetres. SPACE=LPS".ljust(80)
_STL_TRIANGLE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attributes", "<u2")])


def write_meshes(folder: Path, groups: Mapping[str, Sequence[Surface]], opacities: Mapping[str, float]) -> None:
    """Writes meshes/<name>.stl for each surface, and scene.glb with a node for each group.

    Args:
        opacities: For those groups that the scene shows see-through.
    """
    scene = trimesh.Scene()
    for group, surfaces in groups.items():
        parent = scene.graph.base_frame if len(groups) == 1 else group
        if parent == group and surfaces:
            scene.graph.update(group, scene.graph.base_frame)
        for surface in surfaces:
            name = surface.label.name
            _write_stl(folder / "meshes" / f"{file_stem(name)}.stl", surface)
            mesh = _gltf_mesh(surface, opacities.get(group, 1.0))
            scene.add_geometry(mesh, node_name=name, geom_name=name, parent_node_name=parent)
    write_bytes(folder / "scene.glb", trimesh.exchange.gltf.export_glb(scene, include_normals=True))


def stray_meshes(folder: Path, names: Iterable[str]) -> list[Path]:
    """Hilum's own STL files there, which meshes of these names would not replace."""
    stems, strays = set(map(file_stem, names)), []
    for path in sorted((folder / "meshes").glob("*.stl")):
        with path.open("rb") as file:
            if path.stem not in stems and file.read(len(_STL_HEADER)) == _STL_HEADER:
                strays.append(path)
    return strays


def file_stem(name: str) -> str:
    return re.sub(r"[^\w+-]+", "_", name)


def _write_stl(path: Path, surface: Surface) -> None:
    # Not through trimesh, which leaves the header blank: 3D Slicer reads the coordinate system from it.
    triangles = np.zeros(len(surface.faces), _STL_TRIANGLE)
    triangles["corners"] = corners = surface.vertices.astype(np.float32)[surface.faces]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    triangles["normal"] = normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-20)
    write_bytes(path, _STL_HEADER + len(triangles).to_bytes(4, "little") + triangles.tobytes())


def _gltf_mesh(surface: Surface, opacity: float) -> trimesh.Trimesh:
    linear_colour = (np.array(surface.label.colour) / 255) ** 2.2
    material = PBRMaterial(
        name=surface.label.name,
        baseColorFactor=[*linear_colour, opacity],
        metallicFactor=0.0,
        roughnessFactor=0.6,
        alphaMode="OPAQUE" if opacity == 1 else "BLEND",
    )
    return trimesh.Trimesh(
        surface.vertices @ LPS_TO_GLTF.T / 1000,
        surface.faces,
        vertex_normals=surface.normals @ LPS_TO_GLTF.T,
        visual=TextureVisuals(material=material),
        process=False,
    )
