"""The page of one chest CT: a 3D view, three planes and the figures."""

from collections.abc import Mapping, Sequence
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import fast_simplification
import numpy as np

from hilum.core.lung_mask import REVERSALS
from hilum.core.specs import Label
from hilum.core.surface import Surface
from hilum.reports.page import write_page
from hilum.reports.slice_stack import packed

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
