"""What lies along the needle's way: the planned layers against the force felt, and the structures seen in the image."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hilum.core.frame import Detection
from hilum.core.puncture import Phase, Plan, Rupture
from hilum.core.text import match_key
from hilum.guidance.puncture.course import Course, Fix
from hilum.guidance.puncture.force_monitor import ForceMonitor

_LONGEST_DENT_MM = 8.0
_USUAL_DENT_MM = 2.5
_RUPTURE_SETTLES_S = 0.3

_MEMORY_S = 1.0
_NEAR_MM = 6.0
_MOST_STRUCTURES = 200


class _Window(NamedTuple):
    """The depths at which a rupture is expected."""

    middle_mm: float
    reach_mm: float


class LayerTracker:
    """Follows which planned layer the tip is in, and names any force that the plan does not explain.

    A plan without layers expects two ruptures: one on the way in, and one at the target.
    """

    def __init__(self, plan: Plan, course: Course) -> None:
        self.plan, self.course = plan, course
        length_mm, tolerance_mm = course.path.length_mm, plan.depth_tolerance_mm
        self._windows = [_Window(layer.depth_mm, tolerance_mm) for layer in plan.layers] or [
            _Window(0.0, length_mm / 2),
            _Window(length_mm - tolerance_mm, 2 * tolerance_mm),
        ]
        self._felt: dict[int, Rupture] = {}
        self._unplanned: list[Rupture] = []
        self._ruptures_judged = self._jumps_judged = 0
        self._has_started = self._has_touched = False

    @property
    def last_felt(self) -> int:
        """The deepest window in which a rupture was felt; -1 if there is none."""
        return max(self._felt, default=-1)

    @property
    def felt_tissue(self) -> str | None:
        return self.plan.layers[self.last_felt].tissue if self.plan.layers and self._felt else None

    def set_clock(self, time_s: float, force: ForceMonitor) -> None:
        """With force alone, the clock runs from the first sample, and is set right when the needle meets tissue."""
        if self.course.was_measured or self._has_touched or not self.plan.layers or force.fault(time_s):
            return
        if force.phase is not Phase.PRE_PUNCTURE:
            self._has_touched = True
            self.course.reckon_from(time_s, self.plan.layers[0].depth_mm - _USUAL_DENT_MM)
        elif not self._has_started:
            self._has_started = True
            self.course.reckon_from(time_s, 0.0)

    def misses_contact(self, fix: Fix) -> bool:
        """Whether the needle should be in tissue by now, though the sensor has felt none."""
        surface_mm = self.plan.layers[0].depth_mm if self.plan.layers else self.course.path.length_mm / 2
        return not self._felt and fix.depth_mm > surface_mm + self.plan.depth_tolerance_mm

    def surprise(self, time_s: float, force: ForceMonitor, fix: Fix | None) -> str | None:
        """What has happened to the force since the last call that the plan does not explain."""
        for rupture in force.ruptures[self._ruptures_judged :]:
            self._match(rupture, fix)
        jumps, self._jumps_judged = force.jumps[self._jumps_judged :], len(force.jumps)
        self._ruptures_judged = len(force.ruptures)
        alarming = [rupture for rupture in self._unplanned if self._is_large(rupture)]
        self._unplanned = [
            each for each in self._unplanned if each not in alarming and time_s - each.time_s < _RUPTURE_SETTLES_S
        ]
        if jumps:
            return f"force jumped by {jumps[0][1]:+.2f} N"
        if alarming:
            return f"unplanned rupture of {alarming[0].drop_n:.2f} N"
        if force.fault(time_s) is None and force.climb_n > self.plan.jump_n and not self._expects_dent(fix):
            return f"force rose by {force.climb_n:.2f} N where no layer is planned"
        return None

    def index(self, fix: Fix | None, is_denting: bool) -> int:
        """Of the planned layer that holds the tip; -1 before the first."""
        if fix is None:
            return self.last_felt if self.plan.layers else -1
        self._forget_deeper_than(fix)
        # While force still builds up, the tip has not broken through, whatever the plan says.
        depth_mm = fix.depth_mm - (self.plan.depth_tolerance_mm if is_denting else 0)
        passed = sum(layer.depth_mm <= depth_mm for layer in self.plan.layers) - 1
        return max(passed, self.last_felt) if self.plan.layers else -1

    def _forget_deeper_than(self, fix: Fix) -> None:
        """The needle has been pulled out of these layers."""
        if fix.is_measured:
            reach_mm = fix.deepest_mm + 2 * self.plan.depth_tolerance_mm
            self._felt = {
                index: felt for index, felt in self._felt.items() if self._windows[index].middle_mm <= reach_mm
            }

    def _is_large(self, rupture: Rupture) -> bool:
        return rupture.drop_n >= min(self.plan.jump_n, rupture.peak_n / 2)

    def _open_windows(self) -> list[int]:
        """Those still to come. A small rupture may have been a forerunner of its layer's real one."""
        last = self.last_felt
        first = last if last in self._felt and not self._is_large(self._felt[last]) else last + 1
        return list(range(first, len(self._windows)))

    def _match(self, rupture: Rupture, fix: Fix | None) -> None:
        is_landmark = not self._felt and not self.course.was_measured
        fitting = [0] if is_landmark else []
        if fix is not None and not is_landmark:
            gaps = {index: abs(fix.depth_mm - self._windows[index].middle_mm) for index in self._open_windows()}
            fitting = sorted(
                (index for index in gaps if gaps[index] <= self._windows[index].reach_mm), key=gaps.__getitem__
            )
        if not fitting:
            self._unplanned.append(rupture)
            return
        self._felt[fitting[0]] = rupture
        if is_landmark and self.plan.layers:
            self.course.reckon_from(rupture.time_s, self.plan.layers[0].depth_mm)

    def _expects_dent(self, fix: Fix | None) -> bool:
        if fix is None:
            return not self._felt
        ahead = (self._windows[index] for index in self._open_windows())
        return any(
            -reach_mm <= middle_mm - fix.depth_mm <= reach_mm + _LONGEST_DENT_MM for middle_mm, reach_mm in ahead
        )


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
