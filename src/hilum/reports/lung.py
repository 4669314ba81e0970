"""The page of one chest CT: a 3D view, three planes and the figures."""

import base64
from collections.abc import Mapping, Sequence
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import fast_simplification
import numpy as np
from isal import isal_zlib

from hilum.core.anatomy import rounded_ml
from hilum.core.scan import AIR_HU, REVERSALS
from hilum.core.specs import Label, LabelSet
from hilum.core.volume import Geometry, Surface, Volume, bounding_box, resample
from hilum.reports.page import picture_uri, write_page

LUNG_WINDOW_HU = (-1150, 300)
_MARGIN_MM = 18
_MOST_VOXELS = 11_000_000
_FINEST_MM = 0.8
_MOST_PICTURE_BYTES = 4_000_000


def packed(array: np.ndarray) -> str:
    """Deflated and in base64, for the page's `unpack`."""
    return base64.b64encode(isal_zlib.compress(np.ascontiguousarray(array).data, 2)).decode()


def pack_slices(ct: Volume, layers: Mapping[str, Volume]) -> dict[str, Any]:
    """Everything on one upright, isotropic grid around the layer `lungs`; the CT as one JPEG of tiled slices."""
    grid = _upright_grid(layers["lungs"])
    low, high = LUNG_WINDOW_HU
    to_grey = np.interp(np.arange(2**16, dtype=np.uint16).view(np.int16), (low, high), (0, 255)).astype(np.uint8)
    grey = to_grey[resample(_thinned(ct, grid), grid, linear=True, outside=AIR_HU).array.view(np.uint16)]
    depth, height, width = grid.shape
    columns = int(np.ceil(np.sqrt(depth)))
    tiles = np.pad(grey, [(0, -depth % columns), (0, 0), (0, 0)]).reshape(-1, columns, height, width)
    sheet = tiles.transpose(0, 2, 1, 3).reshape(-1, columns * width)
    pictures = (picture_uri(sheet, quality=quality) for quality in (85, 70, 45, 15))
    return {
        "shape": grid.shape,
        "spacing": float(grid.spacing[0]),
        "origin": grid.affine[:3, 3].tolist(),
        "columns": columns,
        "ct": next(picture for picture in pictures if len(picture) < _MOST_PICTURE_BYTES),
        "layers": {name: packed(resample(_thinned(labels, grid), grid).array) for name, labels in layers.items()},
    }


def _thinned(volume: Volume, grid: Geometry) -> Volume:
    """Resampling copies its source, so leave out voxels that lie far closer together than the page's."""
    steps = np.maximum(grid.spacing.min() // volume.geometry.spacing, 1).astype(int)
    return volume.crop(tuple(slice(None, None, int(step)) for step in steps))


def _upright_grid(lungs: Volume) -> Geometry:
    corners = lungs.geometry.crop(bounding_box(lungs.array, _MARGIN_MM / lungs.geometry.spacing)).corners
    extent = np.maximum(np.ptp(corners, axis=0)[::-1], 1)
    spacing = max(float(extent.prod() / _MOST_VOXELS) ** (1 / 3), _FINEST_MM)
    # Whole JPEG blocks, so that neighbouring tiles do not bleed into each other.
    block = np.array([1, 8, 8])
    shape = np.ceil(extent / spacing / block).astype(int) * block
    return Geometry.axial(tuple(shape.tolist()), (spacing,) * 3, corners.min(axis=0))


_FEWEST_TRIANGLES = 400
_STEPS_PER_MM = 20


def write_lung_page(
    path: Path,
    report: dict[str, Any],
    slices: dict[str, Any],
    specs: Sequence[LabelSet],
    surfaces: Mapping[str, Sequence[Surface]],
) -> None:
    """Writes report.html.

    Args:
        report: The content of report.json.
        slices: From `pack_slices`.
        surfaces: By the names of `specs`, like the layers of `slices`.
    """
    anatomy = report.get("anatomy") or {}
    nodules = anatomy.get("nodules", [])
    known = {
        one["name"]: one["known"] for key in ("lobes", "segments", "segment_groups") for one in anatomy.get(key, ())
    }
    known |= {one["name"]: "given" for one in nodules if one["origin"] == "given"}
    structures = [
        _structure(spec, surface.label, known.get(surface.label.name, "seen"))
        | _packed_mesh(surface, triangles, slices["origin"])
        for spec in specs
        for surface, triangles in zip(surfaces[spec.name], _triangle_shares(spec, surfaces[spec.name]), strict=True)
    ]
    groups = dict.fromkeys(title for spec in specs for title in (*spec.structure.kinds.values(), spec.structure.title))
    regions = [spec.name for spec in specs if spec.structure.divides_lungs]
    plotly = Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js")))
    write_page(
        path,
        "lung.html",
        title="Chest CT",
        terms=report["weights"]["terms"],
        facts=report,
        known=known,
        rounded_ml=rounded_ml,
        colours={structure["name"]: structure["colour"] for structure in structures},
        scene={"slices": slices, "structures": structures, "nodules": nodules, "stepsPerMm": _STEPS_PER_MM}
        | {"groups": list(groups), "regionLayers": regions, "mirrored": REVERSALS["mirrored"] in report["notes"]},
        plotly=plotly.read_text(encoding="utf-8"),
    )


def _structure(spec: LabelSet, label: Label, known: str) -> dict[str, Any]:
    title = label.title if known == "seen" else f"{label.title}, {known}"
    names = {"layer": spec.name, "value": label.value, "name": label.name, "title": title, "known": known}
    group = spec.structure.kinds.get(label.properties.get("kind", ""), spec.structure.title)
    return label.properties | names | {"colour": label.hex_colour, "group": group, "ownOpacity": spec.structure.opacity}


def _triangle_shares(spec: LabelSet, group: Sequence[Surface]) -> list[int]:
    total = sum(len(surface.faces) for surface in group)
    return [max(spec.structure.triangles * len(surface.faces) // total, _FEWEST_TRIANGLES) for surface in group]


def _packed_mesh(surface: Surface, triangles: int, origin: list[float]) -> dict[str, str]:
    vertices, faces = surface.vertices - origin, surface.faces
    if len(faces) > triangles:
        vertices, faces = fast_simplification.simplify(vertices, faces, target_count=triangles)
    # Each coordinate and corner as a run of its own, which deflates better and is what Plotly takes.
    return {
        "vertices": packed(np.rint(vertices.T * _STEPS_PER_MM).astype("<i2")),
        "faces": packed(faces.T.astype("<u4")),
    }
