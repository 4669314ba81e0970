"""Surfaces, centrelines and margins, packed for the page's model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import ndimage

from hilum.core.anatomy import Anatomy, Branch, LabelMap, Nodule
from hilum.core.specs import LabelSet, Structure, load_labels
from hilum.core.volume import Surface, bounding_box, resample
from hilum.reports.chest.voxels import around, packed

STEPS_PER_MM = 16
_MARGIN = Structure(title="Margins", opacity=0.2)
_MM_OF_NODULE_TO_A_STEP = 20


def pack_surface(surface: Surface, origin: np.ndarray) -> dict[str, str]:
    """With the triangles in the order of their least corners, which deflates far better."""
    faces = np.take_along_axis(surface.faces, (surface.faces.argmin(axis=1)[:, None] + np.arange(3)) % 3, axis=1)
    faces = faces[np.argsort(faces[:, 0].astype(np.int64) * len(surface.vertices) + faces[:, 1])]
    return {"vertices": _in_steps(surface.vertices - origin), "faces": packed(faces.T.astype("<i4"))}


def pack_tree(tree: Sequence[Branch], origin: np.ndarray) -> dict[str, Any]:
    """Every other point of each branch, with its radius. A fork counts to the parent."""
    rows = [np.column_stack([one.points - origin, one.radii_mm]) for one in tree]
    rows = [row[min(1, len(row) - 1) :: 2] for row in rows]
    return {
        "parents": [one.parent for one in tree],
        "names": [one.name for one in tree],
        "counts": [len(row) for row in rows],
        "points": _in_steps(np.vstack([np.empty((0, 4)), *rows])),
    }


def margin_of(nodule: Nodule, anatomy: Anatomy) -> LabelMap | None:
    """What of its lung lies within a nodule's margin, in the nodule's colour; None if it is lost on the grid."""
    nodules = anatomy.nodules.working
    if nodules is None or not (own := nodules.array == nodule.value).any():
        return None
    step = 1 + int(nodule.diameter_mm // _MM_OF_NODULE_TO_A_STEP)
    lungs = around(anatomy.lungs, nodules.geometry.crop(bounding_box(own)).corners, nodule.margin_mm + step)
    inside = resample(nodules.crop(bounding_box(own, 1)), lungs.geometry).array == nodule.value
    thinned = (slice(None, None, step),) * 3
    lungs, inside = lungs.crop(thinned), inside[thinned]
    spacing = lungs.geometry.spacing
    # The nodule's surface runs half a voxel beyond its outermost centres.
    near = ndimage.distance_transform_edt(~inside, spacing) <= nodule.margin_mm + spacing.min() / 2
    margin = lungs.with_array((near & (inside | (lungs.array == load_labels("lungs")[nodule.lung].value))).view("u1"))
    name = f"margin of {nodule.name}"
    properties = {"title": f"Margin of {nodule.margin_mm:g} mm", "marginOf": nodule.name}
    label = replace(anatomy.nodules.spec[nodule.value], value=1, name=name, properties=properties)
    return LabelMap(LabelSet(name, (label,), _MARGIN), margin, margin)


def _in_steps(rows_mm: np.ndarray) -> str:
    """Column after column, since neighbours in one differ little."""
    return packed(np.rint(rows_mm.T * STEPS_PER_MM).astype("<i2"))
