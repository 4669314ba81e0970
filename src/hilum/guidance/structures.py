"""The structures that the image has shown, remembered through a detector's flicker and a lost picture."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hilum.core.frame import Detection
from hilum.core.text import match_key

_MEMORY_S = 1.0
_NEAR_MM = 6.0
_MOST_STRUCTURES = 200


@dataclass(frozen=True, eq=False)
class Structure:
    """A box, in millimetres.

    Attributes:
        reach: Half of its width and height.
        is_sure: Whether it names the tissue. A doubtful structure is only kept away from.
        missed_s: For how long a working image has not shown it.
    """

    label: str
    centre: np.ndarray
    reach: np.ndarray
    is_sure: bool
    missed_s: float = 0.0

    def holds(self, point: np.ndarray, slack: float = 0.0) -> bool:
        """Whether the point is in the ellipse that the box surrounds; a box's corners are mostly other tissue."""
        return bool(np.hypot(*((point - self.centre) / (self.reach + slack))) <= 1)

    def distance(self, points: np.ndarray) -> float:
        """From the box to the nearest of some points."""
        return float(np.hypot(*(abs(points - self.centre) - self.reach).clip(0).T).min())

    def is_replaced_by(self, other: "Structure") -> bool:
        shift = abs(self.centre - other.centre) + abs(self.reach - other.reach)
        return self.label == other.label and other.is_sure >= self.is_sure and bool((shift < 0.3 * self.reach).all())


class StructureMemory:
    """Structures are forgotten only while the image shows the tip, since a blank picture shows nothing either.

    A protected structure near the tip is not forgotten at all: the needle's own echo may be what hides it.

    Args:
        scale: From source pixels to millimetres, for x and y.
        least_score: From which a structure is sure.
        protected: The labels to keep away from.
    """

    def __init__(self, scale: np.ndarray, least_score: float, protected: Collection[str]) -> None:
        self.scale, self.least_score, self.protected = scale, least_score, protected
        self._structures: list[Structure] = []

    def update(self, found: Sequence[Detection], tip: np.ndarray | None, step_s: float) -> None:
        """Take in the structures of a frame that came `step_s` after the last."""
        fresh = [self._structure(each) for each in found]
        kept = [old for old in self._structures if not any(map(old.is_replaced_by, fresh))]
        if tip is not None:
            missed = (replace(old, missed_s=old.missed_s + step_s) for old in kept)
            kept = [old for old in missed if old.missed_s <= _MEMORY_S or self._is_threatened(old, tip)]
        self._structures = sorted(fresh + kept, key=lambda each: each.label not in self.protected)[:_MOST_STRUCTURES]

    def forget_unseen(self) -> None:
        self._structures = [each for each in self._structures if each.missed_s <= _MEMORY_S]

    def around(self, point: np.ndarray, slack: float = 0.0) -> list[str]:
        """The labels of the sure structures that hold a point, smallest first."""
        holding = [each for each in self._current() if each.holds(point, slack)]
        return [each.label for each in sorted(holding, key=lambda each: each.reach.prod())]

    def shows(self, label: str) -> bool:
        return any(each.label == label for each in self._current())

    def nearest_protected(self, points: np.ndarray) -> tuple[float, str] | None:
        """The distance from some points to the nearest protected structure, sure or not, and its label."""
        protected = (each for each in self._structures if each.label in self.protected)
        return min(((each.distance(points), each.label) for each in protected), default=None)

    def _current(self) -> list[Structure]:
        return [each for each in self._structures if each.is_sure and each.missed_s <= _MEMORY_S]

    def _is_threatened(self, structure: Structure, tip: np.ndarray) -> bool:
        return structure.is_sure and structure.label in self.protected and structure.distance(tip[None]) < _NEAR_MM

    def _structure(self, found: Detection) -> Structure:
        corners = np.reshape(found.box, (2, 2)) * self.scale
        reach = np.maximum(abs(corners[1] - corners[0]) / 2, 1e-6)
        return Structure(match_key(found.label), corners.mean(0), reach, found.score >= self.least_score)
