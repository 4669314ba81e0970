"""The page of one chest CT: a 3D view, three planes and the figures."""

import base64
from collections.abc import Mapping, Sequence
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import fast_simplification
import numpy as np
from isal import isal_zlib

from hilum.core.scan import AIR_HU, REVERSALS
from hilum.core.specs import Label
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


# Triangles for each layer: few enough for a small page that turns smoothly without a graphics card.
_TRIANGLES = {"lungs": 16_000, "lobes": 24_000, "segments": 36_000, "airways": 30_000, "vessels": 110_000}
_OTHER_TRIANGLES = 8_000
_FEWEST_TRIANGLES = 400
_STEPS_PER_MM = 20


def write_lung_page(
    path: Path,
    facts: dict[str, Any],
    slices: dict[str, Any],
    surfaces: Mapping[str, Sequence[Surface]],
) -> None:
    """Writes report.html.

    Args:
        facts: The content of report.json.
        slices: From `pack_slices`.
        surfaces: By the name of their label set, like the layers of `slices`.
    """
    structures = [
        _structure(layer, surface.label) | _packed_mesh(surface, triangles, slices["origin"])
        for layer, group in surfaces.items()
        for surface, triangles in zip(group, _triangle_shares(layer, group), strict=True)
    ]
    nodules = facts["anatomy"]["nodules"] if facts.get("anatomy") else []
    plotly = Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js")))
    write_page(
        path,
        "lung.html",
        title="Chest CT",
        terms=facts["weights"]["terms"],
        facts=facts,
        colours={structure["name"]: structure["colour"] for structure in structures},
        scene={"slices": slices, "structures": structures, "nodules": nodules, "stepsPerMm": _STEPS_PER_MM}
        | {"mirrored": REVERSALS["mirrored"] in facts["notes"]},
        plotly=plotly.read_text(encoding="utf-8"),
    )


def _structure(layer: str, label: Label) -> dict[str, Any]:
    names = {"layer": layer, "value": label.value, "name": label.name, "title": label.title}
    return label.properties | names | {"colour": label.hex_colour}


def _triangle_shares(layer: str, group: Sequence[Surface]) -> list[int]:
    total = sum(len(surface.faces) for surface in group)
    budget = _TRIANGLES.get(layer, _OTHER_TRIANGLES)
    return [max(budget * len(surface.faces) // total, _FEWEST_TRIANGLES) for surface in group]


def _packed_mesh(surface: Surface, triangles: int, origin: list[float]) -> dict[str, str]:
    vertices, faces = surface.vertices - origin, surface.faces
    if len(faces) > triangles:
        vertices, faces = fast_simplification.simplify(vertices, faces, target_count=triangles)
    # Each coordinate and corner as a run of its own, which deflates better and is what Plotly takes.
    return {
        "vertices": packed(np.rint(vertices.T * _STEPS_PER_MM).astype("<i2")),
        "faces": packed(faces.T.astype("<u4")),
    }
