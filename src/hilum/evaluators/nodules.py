"""Scores the nodule search and its outlines against a reader's."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import ndimage

from hilum.chest.anatomy import SPACING_MM
from hilum.chest.geometry.grid import WorkingGrid, points_of
from hilum.chest.nodules.measures import box_around, measure_nodule, transverse_axes
from hilum.chest.nodules.network import NoduleNet
from hilum.chest.nodules.outline import outline_nodules
from hilum.chest.nodules.search import find_marks
from hilum.core.errors import RefusedError
from hilum.core.overlap import dice
from hilum.core.volume import Volume, bounding_box
from hilum.formats.annotations.nodules import MOST_SUBSOLID, UNSURE, DrawnNodules

LOWEST_SCORE = 0.3
"""Where the FROC curve ends."""
MARKS_PER_SCAN = (0.125, 0.25, 0.5, 1, 2, 4, 8)
"""Those at which LUNA16 reads the curve."""


@dataclass(frozen=True)
class NoduleScore:
    """One of the reader's nodules.

    Attributes:
        reader_mm: Its mean diameter; `reader_texture` is LIDC's rating, where there is one.
        score: Of the surest mark in it; 0 if there is none.
        dice: Of the outline from its centre; 0 if that was refused, and None if the reader drew none.
        error_mm: That outline's mean diameter, less the reader's.
    """

    number: int
    reader_mm: float
    reader_texture: float | None
    score: float = 0.0
    dice: float | None = None
    error_mm: float | None = None
    texture: str | None = None

    @property
    def texture_agrees(self) -> bool | None:
        """On solid against subsolid."""
        if self.reader_texture is None:
            return None
        return self.texture is not None and (self.texture == "solid") == (self.reader_texture > MOST_SUBSOLID)


@dataclass(frozen=True)
class SearchScore:
    """One scan's nodules, and the scores of its other marks: those that count, and those on what is `UNSURE`."""

    nodules: list[NoduleScore]
    others: list[float] = field(default_factory=list)
    unsure: list[float] = field(default_factory=list)


def score_search(network: NoduleNet, ct: Volume, lungs: Volume, drawn: DrawnNodules, outlined: bool) -> SearchScore:
    """A mark finds a nodule if its centre is within that one's radius, as in LUNA16. Without lungs, none is found.

    Args:
        outlined: Whether the reader drew outlines, and not only balls.
    """
    labels, marks, working = drawn.labels, [], lungs
    if lungs.array.any():
        grid = WorkingGrid.around(lungs, SPACING_MM)
        working = grid.sample_labels(lungs)
        found = find_marks(network, grid.sample_ct(ct), working, LOWEST_SCORE)
        marks = [(score, outline.points.mean(axis=0)) for score, outline in found]
    nodules, others = [], dict(enumerate(marks))
    for value, box in enumerate(ndimage.find_objects(labels.array, UNSURE - 1), start=1):
        if box is None:
            continue
        own = Volume(labels.array[box] == value, labels.geometry.crop(box))
        centre, axes = points_of(own.array, own.geometry).mean(axis=0), transverse_axes(own)
        hits = {index: score for index, (score, at) in enumerate(marks) if np.linalg.norm(at - centre) <= axes[0] / 2}
        others = {index: mark for index, mark in others.items() if index not in hits}
        one = NoduleScore(value, float(np.mean(axes)), drawn.textures.get(value), max(hits.values(), default=0))
        nodules.append(_with_outline(one, network, ct, working, labels, centre) if outlined else one)
    result = SearchScore(nodules)
    for score, at in others.values():
        is_unsure = (labels.array[box_around(labels.geometry, at, 1)] == UNSURE).any()
        (result.unsure if is_unsure else result.others).append(score)
    return result


def froc(nodules: Iterable[float], others: Sequence[float], scans: int) -> tuple[np.ndarray, np.ndarray]:
    """Other marks a scan, and the share of nodules found, as the least score falls. A nodule's 0 means never."""
    scores = np.array(list(nodules))
    levels = np.array([np.inf, *sorted({*scores[scores > 0], *others}, reverse=True)])[:, None]
    return (np.array(others) >= levels).sum(axis=1) / max(scans, 1), (scores >= levels).mean(axis=1)


def _with_outline(
    one: NoduleScore, network: NoduleNet, ct: Volume, lungs: Volume, labels: Volume, centre: np.ndarray
) -> NoduleScore:
    mask = np.zeros(ct.array.shape, np.uint8)
    try:
        outline_nodules(ct, lungs, [tuple(centre)], mask, network)
    except RefusedError:
        return replace(one, dice=0.0)
    if not mask.any():
        return replace(one, dice=0.0)
    truth, measures = labels.array == one.number, measure_nodule(ct, lungs, ct.with_array(mask))
    box = bounding_box(truth | (mask > 0))
    error_mm = measures.mean_diameter_mm - one.reader_mm
    return replace(one, dice=dice(truth[box], mask[box] > 0), error_mm=error_mm, texture=measures.texture)
