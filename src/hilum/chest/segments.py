"""The segments: inside each lobe, the territory nearest to each segmental bronchus and the arteries that follow it."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from hilum.chest.filters import smooth
from hilum.chest.grid import resize_field, respaced, values_at
from hilum.core.specs import Label, load_labels
from hilum.core.volume import Geometry, Volume, bounding_box

COARSE_MM = 3.0
MIN_INSIDE_SHARE = 0.5
TRESPASS_MM = 12.0
"""An artery that is this much nearer to another segment's bronchi than to its own was probably misread."""


class Segments(NamedTuple):
    """Labels on the working grid, and for each lobe that is left undivided the reason."""

    labels: np.ndarray
    undivided: dict[int, str]


def find_segments(lobes: Volume, bronchi: dict[int, np.ndarray], arteries: dict[int, np.ndarray]) -> Segments:
    """Divides each lobe whose segmental bronchi were all seen; `bronchi` and `arteries` hold points by segment."""
    segments = Segments(np.zeros_like(lobes.array), {})
    for lobe in load_labels("lobes"):
        mask = lobes.array == lobe.value
        box = bounding_box(mask, 3)
        if not mask[box].any():
            continue
        members = [segment for segment in load_labels("segments") if segment.properties["lobe"] == lobe.name]
        if reason := _obstacle(members, bronchi, lobes.with_array(mask)):
            segments.undivided[lobe.value] = reason
            continue
        coarse = respaced(lobes.geometry.crop(box), COARSE_MM)
        from_bronchi = [Volume(_distances(bronchi[member.value], coarse), coarse) for member in members]
        from_any = np.min([distances.array for distances in from_bronchi], axis=0)
        nearest = np.full(mask[box].shape, np.inf, np.float32)
        for member, own in zip(members, from_bronchi, strict=True):
            points = arteries.get(member.value, np.empty((0, 3)))
            points = points[values_at(own.with_array(own.array - from_any), points) < TRESPASS_MM]
            points = points[values_at(lobes, points) == lobe.value]
            distances = _distances(np.concatenate([bronchi[member.value], points]), coarse)
            distances = resize_field(smooth(distances, 1.5), nearest.shape)
            np.copyto(segments.labels[box], member.value, where=mask[box] & (distances < nearest))
            np.minimum(nearest, distances, out=nearest)
    return segments


def _obstacle(members: list[Label], bronchi: dict[int, np.ndarray], lobe: Volume) -> str | None:
    if unseen := [member.properties["bronchus"] for member in members if member.value not in bronchi]:
        return f"the scan does not show {', '.join(unseen)}"
    for member in members:
        if values_at(lobe, bronchi[member.value]).mean() < MIN_INSIDE_SHARE:
            return f"what was taken for {member.properties['bronchus']} runs mostly outside the lobe"
    return None


def _distances(points: np.ndarray, grid: Geometry) -> np.ndarray:
    away = np.ones(grid.shape, bool)
    indices = np.rint(grid.to_index(points)).astype(int)
    away.ravel()[np.ravel_multi_index(tuple(indices.T), grid.shape, mode="clip")] = False
    return ndimage.distance_transform_edt(away, grid.spacing).astype(np.float32)
