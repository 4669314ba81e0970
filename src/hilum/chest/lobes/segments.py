"""The segments: inside each lobe, the territory nearest to each segmental bronchus and the arteries that follow it."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from hilum.chest.geometry.filters import smooth
from hilum.chest.geometry.grid import resize_field, values_at
from hilum.chest.geometry.skeleton import NamedTree
from hilum.core.specs import Label, load_labels
from hilum.core.vectors import unit
from hilum.core.volume import Geometry, Volume, bounding_box

COARSE_MM = 3.0
ONWARD_MM = 90.0
SIZE_RANGE = (0.33, 2.3)
"""Of a segment, as a multiple of its usual share of the lobe."""
MISPLACED_ARTERY_MM = 12.0
"""An artery that is this much nearer to another segment's bronchi than to its own was probably misread."""


class Segments(NamedTuple):
    """Labels on the working grid, and for each lobe that is left undivided the reason."""

    labels: np.ndarray
    undivided: dict[int, str]


def find_segments(lobes: Volume, airways: NamedTree, vessels: NamedTree) -> Segments:
    """Divides each lobe whose segmental bronchi were all seen; `vessels` has its arteries named."""
    bronchi = airways.points_by("segment")
    segments = Segments(np.zeros_like(lobes.array), {})
    for lobe in load_labels("lobes"):
        mask = lobes.array == lobe.value
        box = bounding_box(mask, 3)
        if not mask[box].any():
            continue
        members = [segment for segment in load_labels("segments") if segment.properties["lobe"] == lobe.name]
        reason = _fault_of_bronchi(members, bronchi, lobes, lobe.value)
        if not reason:
            labels = _territories(
                lobes.crop(box).with_array(np.ascontiguousarray(mask[box])), members, airways, vessels
            )
            reason = _fault_of_sizes(members, labels)
        if reason:
            segments.undivided[lobe.value] = reason
        else:
            segments.labels[box] += labels
    return segments


def _territories(lobe: Volume, members: list[Label], airways: NamedTree, vessels: NamedTree) -> np.ndarray:
    coarse = lobe.geometry.respaced(COARSE_MM)
    courses = [_course(airways, member.value, lobe) for member in members]
    from_bronchi = np.array([_distances(course, coarse) for course in courses])
    excesses = from_bronchi - from_bronchi.min(axis=0)
    served = vessels.served("segment")
    labels, nearest = np.zeros(lobe.array.shape, np.uint8), np.full(lobe.array.shape, np.inf, np.float32)
    for member, course, excess in zip(members, courses, excesses, strict=True):
        artery = vessels.skeleton.points[served == member.value]
        artery = artery[values_at(lobe, artery) & (values_at(Volume(excess, coarse), artery) < MISPLACED_ARTERY_MM)]
        distances = resize_field(smooth(_distances(np.concatenate([course, artery]), coarse), 1.5), nearest.shape)
        np.copyto(labels, member.value, where=distances < nearest)
        np.minimum(nearest, distances, out=nearest)
    return labels * lobe.array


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


def _fault_of_bronchi(members: list[Label], bronchi: dict[int, np.ndarray], lobes: Volume, lobe: int) -> str | None:
    if unseen := [member.properties["bronchus"] for member in members if member.value not in bronchi]:
        return f"the scan does not show {', '.join(unseen)}"
    for member in members:
        entered = values_at(lobes, bronchi[member.value])
        if 2 * np.count_nonzero(entered == lobe) <= np.count_nonzero(entered):
            return f"what was taken for {member.properties['bronchus']} does not run into the lobe"
    return None


def _fault_of_sizes(members: list[Label], labels: np.ndarray) -> str | None:
    """A segment far from its usual size means that a bronchus was missed or misnamed."""
    for member in members:
        share = np.count_nonzero(labels == member.value) / np.count_nonzero(labels)
        if not SIZE_RANGE[0] <= share / member.properties["usual_share"] <= SIZE_RANGE[1]:
            return f"the bronchi could not be named with confidence: {member.name} would be {share:.0%} of the lobe"
    return None


def _distances(points: np.ndarray, grid: Geometry) -> np.ndarray:
    away = np.ones(grid.shape, bool)
    indices = np.rint(grid.to_index(points)).astype(int)
    away.ravel()[np.ravel_multi_index(tuple(indices.T), grid.shape, mode="clip")] = False
    return ndimage.distance_transform_edt(away, grid.spacing).astype(np.float32)
