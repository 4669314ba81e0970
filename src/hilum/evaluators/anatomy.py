"""Scores lobes, segments, airways, vessels and opacities against a site's labels."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial import KDTree
from skimage.morphology import skeletonize

from hilum.core.anatomy import Anatomy
from hilum.core.overlap import dice, dice_of_counts
from hilum.core.specs import LabelSet, load_labels
from hilum.core.volume import Volume, bounding_box
from hilum.formats.annotations.label_maps import UNNAMED, UNSURE

SCORED = ("lobes", "segments", "airways", "vessels", "opacities")
ANATOMY_FIGURES = {
    "lobes_dice": "Lobes: Dice",
    "lobes_border_mm": "Lobes: border error, mm",
    "segments_dice": "Segments: Dice",
    "segments_border_mm": "Segments: border error, mm",
    "airways_dice": "Airways: Dice",
    "airways_length_found": "Airways: length found",
    "airways_length_true": "Airways: length that is true",
    "airways_names_right": "Segmental bronchi named rightly",
    "vessels_dice": "Vessels: Dice",
    "vessels_length_found": "Vessels: length found",
    "vessels_length_true": "Vessels: length that is true",
    "vessels_kind_right": "Artery or vein right",
    "opacities_dice": "Opacities: Dice",
    "opacities_error_percent": "Opacities: error, % of the lungs",
}


@dataclass(frozen=True)
class PartScores:
    """One lobe, segment or kind of opacity; `border_mm` is None where either map gives it no border."""

    structure: str
    part: str
    dice: float
    border_mm: float | None
    volume_ml: float
    reference_ml: float


@dataclass
class AnatomyScores:
    """Those of `ANATOMY_FIGURES` that the labels allow, and the parts that they are means of."""

    figures: dict[str, float] = field(default_factory=dict)
    parts: list[PartScores] = field(default_factory=list)


def score_anatomy(anatomy: Anatomy | None, references: Mapping[str, Volume], lungs: np.ndarray) -> AnatomyScores:
    """What was withheld scores as empty, and so does a scan without `anatomy`. All lie on the scan's grid."""
    scores = AnatomyScores()
    for structure, reference in references.items():
        source = anatomy.maps[structure].source if anatomy and structure in anatomy.maps else None
        # Tools differ in how far they follow the vessels into the heart.
        counted = (reference.array != UNSURE) & (lungs if structure == "vessels" and source else True)
        found, truth = (source.array if source else np.uint8(0)) * counted, reference.array * counted
        box = bounding_box(found | truth)
        found, truth = (reference.with_array(one).crop(box) for one in (found, truth))
        figures = {}
        if structure in ("airways", "vessels"):
            figures = _tree_figures(found.array, truth.array, load_labels(structure))
        elif structure == "opacities":
            excess = np.count_nonzero(found.array) - np.count_nonzero(truth.array)
            figures = {"dice": dice(found.array > 0, truth.array > 0)}
            figures |= {"error_percent": 100 * excess / np.count_nonzero(lungs)} if lungs.any() else {}
            scores.parts += _part_scores(found, truth, structure, {}) if UNNAMED not in truth.array else []
        elif parts := list(_part_scores(found, truth, structure, border_errors_mm(found, truth))):
            borders = [one.border_mm for one in parts if one.border_mm is not None]
            figures = {"dice": float(np.mean([one.dice for one in parts]))}
            figures |= {"border_mm": float(np.mean(borders))} if borders else {}
            scores.parts += parts
        scores.figures |= {f"{structure}_{name}": value for name, value in figures.items()}
    return scores


def border_errors_mm(found: Volume, truth: Volume, within: np.ndarray | None = None) -> dict[int, float]:
    """For each value, the mean distance, both ways, between its borders with other values in the two maps.

    Only borders between voxels that both maps label count, and with `within` only those inside one of its regions.
    """
    regions = ((found.array > 0) & (truth.array > 0)) * (np.uint8(1) if within is None else within)
    own, true = _borders(found, regions), _borders(truth, regions)
    return {
        value: float(np.concatenate([KDTree(a).query(b)[0] for a, b in (pair, pair[::-1])]).mean())
        for value in own.keys() & true.keys()
        for pair in [(own[value], true[value])]
    }


def _borders(labels: Volume, regions: np.ndarray) -> dict[int, np.ndarray]:
    """For each value, the points halfway between its voxels and their neighbours of another value."""
    points, values = [], []
    for axis, step in enumerate(np.eye(3, dtype=int)):
        low, high = ((slice(None),) * axis + (part,) for part in (slice(-1), slice(1, None)))
        crossed = (labels.array[low] != labels.array[high]) & (regions[low] == regions[high]) & (regions[low] > 0)
        points.append(labels.geometry.to_patient(np.argwhere(crossed) + step / 2))
        values.append(np.c_[labels.array[low][crossed], labels.array[high][crossed]])
    every, sides = np.vstack(points), np.vstack(values)
    return {value: every[(sides == value).any(axis=1)] for value in np.unique(sides).tolist()}


def _confusion(found: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """(256, 256) counts of voxels, by the value found and the true one."""
    either = (found | truth) > 0
    return np.bincount(found[either].astype(np.int32) * 256 + truth[either], minlength=256**2).reshape(256, 256)


def _part_scores(found: Volume, truth: Volume, structure: str, borders: Mapping[int, float]) -> Iterator[PartScores]:
    """The parts that are labelled, and those that were invented in their place."""
    counts, voxel_ml = _confusion(found.array, truth.array), truth.geometry.voxel_ml
    for label in load_labels(structure):
        given, drawn = counts[label.value].sum(), counts[:, label.value].sum()
        is_invented = 2 * counts[label.value, 0] < given and "members" not in label.properties
        if drawn or is_invented:
            overlap = dice_of_counts(counts[label.value, label.value], given + drawn)
            yield PartScores(
                structure, label.name, overlap, borders.get(label.value), given * voxel_ml, drawn * voxel_ml
            )


def _tree_figures(found: np.ndarray, truth: np.ndarray, spec: LabelSet) -> dict[str, float]:
    figures, counts = {"dice": dice(found > 0, truth > 0)}, _confusion(found, truth)
    for name, own, other in (("length_found", truth, found), ("length_true", found, truth)):
        if own.any() and (line := skeletonize(own > 0)).any():
            figures[name] = float(np.mean(other[line] > 0))
    if spec.name == "airways":
        named = [one.value for one in spec if "segment" in one.properties and counts[:, one.value].any()]
        right = [2 * counts[value, value] > counts[1:, value].sum() for value in named]
        return figures | ({"names_right": float(np.mean(right))} if named else {})
    kinds = [[one.value for one in spec if one.properties["kind"] == kind] for kind in ("artery", "vein")]
    by_kind = np.array([[counts[np.ix_(given, true)].sum() for true in kinds] for given in kinds])
    return figures | ({"kind_right": float(by_kind.trace() / by_kind.sum())} if by_kind.any() else {})
