"""The segments: inside each lobe, the territory nearest to each segmental bronchus and the arteries that follow it."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from hilum.chest.filters import smooth
from hilum.chest.grid import resize_field, respaced, values_at
from hilum.chest.named_tree import NamedTree
from hilum.chest.skeleton import unit
from hilum.core.specs import Label, load_labels
from hilum.core.volume import Geometry, Volume, bounding_box

COARSE_MM = 3.0
ONWARD_MM = 90.0
MIN_INSIDE_SHARE = 0.5
TRESPASS_MM = 12.0
"""An artery that is this much nearer to another segment's bronchi than to its own was probably misread."""


class Segments(NamedTuple):
    """Labels on the working grid, and for each lobe that is left undivided the reason."""

    labels: np.ndarray
    undivided: dict[int, str]


def find_segments(lobes: Volume, airways: NamedTree, vessels: NamedTree) -> Segments:
    """Divides each lobe whose segmental bronchi were all seen; `vessels` has its arteries named."""
    bronchi, arteries = airways.points_by("segment"), vessels.points_by("segment")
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
        courses = [_course(airways, member.value, lobes.with_array(mask)) for member in members]
        from_bronchi = [Volume(_distances(course, coarse), coarse) for course in courses]
        from_any = np.min([distances.array for distances in from_bronchi], axis=0)
        nearest = np.full(mask[box].shape, np.inf, np.float32)
        for member, course, own in zip(members, courses, from_bronchi, strict=True):
            points = arteries.get(member.value, np.empty((0, 3)))
            points = points[values_at(own.with_array(own.array - from_any), points) < TRESPASS_MM]
            points = points[values_at(lobes, points) == lobe.value]
            distances = _distances(np.concatenate([course, points]), coarse)
            distances = resize_field(smooth(distances, 1.5), nearest.shape)
            np.copyto(segments.labels[box], member.value, where=mask[box] & (distances < nearest))
            np.minimum(nearest, distances, out=nearest)
    return segments


def _course(airways: NamedTree, segment: int, lobe: Volume) -> np.ndarray:
    """Points of a segmental bronchus, with each tip carried on to the lobe's surface.

    Otherwise a bronchus that happened to be followed further would take ground from its neighbours.
    """
    tree = airways.skeleton
    own = np.flatnonzero(airways.served("segment") == segment)
    tips = own[tree.onward[own] == own]
    origin = tree.points[tree.forest.upstream[own[tree.reach[own].argmax()]]]
    directions = unit(unit(tree.points[tips] - origin) + unit(tree.chords(6)[0][tips]))
    rays = tree.points[tips] + np.arange(COARSE_MM, ONWARD_MM, COARSE_MM)[:, None, None] * directions
    return np.concatenate([tree.points[own], rays[np.logical_and.accumulate(values_at(lobe, rays), axis=0)]])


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
