"""The lungs in the smallest parts that are known: segments, groups of them, undivided lobes and undivided lungs."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy.spatial import KDTree

from hilum.chest.geometry.filters import dilate, largest_near, smallest_near
from hilum.chest.geometry.grid import points_of, values_at
from hilum.core.specs import Label, load_labels
from hilum.core.volume import Volume, bounding_box

_LOBE_ALONE, _LUNG_ALONE = 100, 200
"""Added to a lobe's value where it has no segments, and to a lung's where it has no lobes."""


@dataclass(frozen=True)
class Parts:
    """The parts of one chest, by name. All four maps lie on the working grid."""

    lungs: Volume
    lobes: np.ndarray
    segments: np.ndarray
    airways: np.ndarray

    @cached_property
    def _labels(self) -> Volume:
        lungs = self.lungs.array
        coarser = np.where(self.lobes > 0, self.lobes + _LOBE_ALONE, (lungs + _LUNG_ALONE) * (lungs > 0))
        return self.lungs.with_array(np.where(self.segments > 0, self.segments, coarser).astype(np.uint8))

    @cached_property
    def borders(self) -> dict[str, np.ndarray]:
        """Each part's points that touch another part or the outside."""
        labels = self._labels.array
        return _by_part(self._labels, (largest_near(labels, 1) != smallest_near(labels, 1)) & (labels > 0))

    @cached_property
    def pleura(self) -> KDTree:
        lungs = self.lungs.array > 0
        outside = dilate(lungs, 1) & ~lungs & ~dilate(self.airways > 0, 4)
        outside[0, 0, 0] = True
        return KDTree(points_of(outside, self.lungs.geometry), balanced_tree=False)

    def at(self, points: np.ndarray) -> list[str | None]:
        """The parts that hold any of these points; None stands for the outside."""
        return [_names().get(value) for value in np.unique(values_at(self._labels, points)).tolist()]

    def samples(self, names: list[str]) -> tuple[dict[str, np.ndarray], float]:
        """Every second point inside these parts, and the millilitres that each point stands for."""
        coarse = self._labels.crop((slice(None, None, 2),) * 3)
        values = [value for value, name in _names().items() if name in names]
        return _by_part(coarse, np.isin(coarse.array, values)), coarse.geometry.voxel_ml

    def neighbours(self, name: str) -> set[str]:
        own = self._labels.array == next(value for value, other in _names().items() if other == name)
        box = bounding_box(own, 2)
        return {_names()[value] for value in np.unique(self._labels.array[box][dilate(own[box], 1)]).tolist() if value}


def segment_of(part: str) -> str | None:
    """The part itself if it is a segment or a group of them."""
    return part if "lobe" in _labels()[part].properties else None


def lobe_of(part: str) -> str | None:
    return _labels()[part].properties.get("lobe", part if part.endswith("lobe") else None)


def side_of(part: str) -> str:
    return str(_labels()[part].properties["laterality"])


def in_order(parts: Container[str | None]) -> list[str]:
    """Segments by number, then lobes, then lungs."""
    return [name for name in _labels() if name in parts]


def in_words(part: str) -> str:
    if segment_of(part) and "members" not in _labels()[part].properties:
        return part
    return f"the {part}{'' if lobe_of(part) else ' where its lobes are not known'}"


def listed(names: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))


@cache
def _labels() -> dict[str, Label]:
    return {label.name: label for spec in ("segments", "lobes", "lungs") for label in load_labels(spec)}


@cache
def _names() -> dict[int, str]:
    offsets = {"segments": 0, "lobes": _LOBE_ALONE, "lungs": _LUNG_ALONE}
    return {label.value + offset: label.name for spec, offset in offsets.items() for label in load_labels(spec)}


def _by_part(labels: Volume, mask: np.ndarray) -> dict[str, np.ndarray]:
    points, values = points_of(mask, labels.geometry), labels.array[mask]
    return {_names()[value]: points[values == value] for value in np.unique(values).tolist()}
