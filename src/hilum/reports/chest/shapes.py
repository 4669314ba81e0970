"""Surfaces, centrelines and margins, packed for the page's model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import ndimage

from hilum.core.anatomy import Anatomy, Branch, LabelMap, Nodule
from hilum.core.specs import LabelSet, Structure, load_labels
from hilum.core.volume import Surface, Volume, bounding_box
from hilum.reports.chest.voxels import around, packed

STEPS_PER_MM = 16
_MARGIN = Structure(title="Margins", opacity=0.2)
_MM_OF_NODULE_TO_A_STEP = 20


def pack_surface(surface: Surface, origin: np.ndarray) -> dict[str, str]:
    """With the triangles in the order of their least corners, which deflates far better."""
    faces = np.take_along_axis(surface.faces, (surface.faces.argmin(axis=1)[:, None] + np.arange(3)) % 3, axis=1)
    faces = faces[np.argsort(faces[:, 0].astype(np.int64) * len(surface.vertices) + faces[:, 1])]
    return {"vertices": _in_steps(surface.vertices - origin), "faces": packed(faces.T.astype("<i4"))}


def pack_tree(tree: Sequence[Branch], labels: Volume, origin: np.ndarray) -> dict[str, Any]:
    """Stretches that end at a fork or where the label changes, as every other point back from that end."""
    points = np.vstack([np.column_stack([one.points, one.radii_mm]) for one in tree])
    indices = labels.geometry.to_index(points[:, :3]).round().astype(int)
    found = labels.array[tuple(indices.clip(0, np.array(labels.array.shape) - 1).T)].tolist()
    stretches: list[range] = []
    parents: list[int | None] = []
    last_of: list[int | None] = []
    end = 0
    for branch in tree:
        parent = None if branch.parent is None else last_of[branch.parent]
        start, end = end + (parent is not None), end + len(branch.points)  # A fork counts to the parent.
        for at in range(start, end):
            if at == end - 1 or found[at] != found[at + 1]:
                stretches.append(range(at, start - 1, -2)[::-1])
                parents.append(parent)
                start, parent = at + 1, len(parents) - 1
        last_of.append(parent)
    return {
        "parents": parents,
        "values": [found[own[-1]] for own in stretches],
        "counts": list(map(len, stretches)),
        "points": _in_steps(points[[at for own in stretches for at in own]] - (*origin, 0)),
    }


def margin_of(nodule: Nodule, anatomy: Anatomy) -> LabelMap | None:
    """What of its lung lies within a nodule's margin, in the nodule's colour; None if it is lost on the grid."""
    if anatomy.nodules.working is None:
        return None
    nodules = around(anatomy.nodules.working, np.array([nodule.centre]), nodule.diameter_mm)
    step = 1 + int(nodule.diameter_mm // _MM_OF_NODULE_TO_A_STEP)
    corners = nodules.geometry.crop(bounding_box(nodules.array == nodule.value)).corners
    lungs, nodules = (
        around(one, corners, nodule.margin_mm + step).crop((slice(None, None, step),) * 3)
        for one in (anatomy.lungs, anatomy.nodules.working)
    )
    if not (inside := nodules.array == nodule.value).any():
        return None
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
