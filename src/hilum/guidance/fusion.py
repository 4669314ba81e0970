"""Fuses image and force into a state and a piece of advice. When in doubt, the advice is to stop."""

import math
from collections.abc import Mapping

import numpy as np

from hilum.core.errors import UsageError
from hilum.core.puncture import DEFAULT_JUMP_N, Advice, Phase, Plan, PunctureState, Sight
from hilum.core.recall import Recall
from hilum.core.text import match_key
from hilum.guidance.puncture.advice import Evidence, advise
from hilum.guidance.puncture.course import Course, Fix, PlannedPath
from hilum.guidance.puncture.force_monitor import ForceMonitor
from hilum.guidance.puncture.tissues import LayerTracker, StructureMemory

OTHER_TISSUE = "other tissue"

_TIP_JITTER_MM = 2.0
_FASTEST_TIP_MM_S = 25.0
_LONGEST_FRAME_S = 0.2
_BACKING_MM = 2.5
_MOVING_MM_S = 1.0


class PunctureFusion:
    """Follows one insertion. Feed it force with `add_force`, and call `update` for each frame, all in order of time.

    Args:
        plan: Without one, the advice is always to stop.
        mm_per_pixel: The size of a source pixel: one number, or its width and height.
        least_score: From which a structure names the tissue. Weaker ones are still kept away from.
        recall: Of each class that the detector looks for in pictures. The needle continues only if every protected
            tissue has a reliable one, or is no such class but a layer of the plan.
    """

    def __init__(
        self,
        plan: Plan | None = None,
        mm_per_pixel: float | tuple[float, float] | None = None,
        least_score: float = 0.25,
        recall: Mapping[str, Recall] | None = None,
    ) -> None:
        self.plan = plan
        self.recall = {match_key(name): figures for name, figures in (recall or {}).items()}
        self.scale = None if mm_per_pixel is None else np.ones(2) * mm_per_pixel
        self.force = ForceMonitor(plan.jump_n if plan else DEFAULT_JUMP_N)
        self.structures = StructureMemory(self._to_mm((1.0, 1.0)), least_score, plan.protected if plan else ())
        self.layers = LayerTracker(plan, Course(PlannedPath(plan, self.scale), plan.speed_mm_s)) if plan else None
        self._alarm: str | None = None
        self._time_s = self._deepest_mm = self._seen_mm = -math.inf
        self._last_tip: tuple[float, np.ndarray] | None = None
        self._had_image = False
        self._watched_until_s = -math.inf

    def add_force(self, time_s: float, force_n: float, depth_mm: float = math.nan) -> None:
        """Take a force sample, with the robot's depth if there is one."""
        self.force.add(time_s, force_n, depth_mm)

    def acknowledge(self) -> None:
        """Someone has looked: clear a force alarm, and drop what is remembered but no longer seen."""
        self.structures.forget_unseen()
        self._alarm, self._seen_mm = None, -math.inf

    def update(self, time_s: float, sight: Sight | None = None, pattern: str | None = None) -> PunctureState:
        """The state at this moment.

        Args:
            sight: What the frame shows; None if there is no frame.
            pattern: The tissue whose force pattern has just ended. Give it only if it was learnt from real force.
        """
        if not self._time_s <= time_s < math.inf:
            raise UsageError(f"updates must come in order of time, but {time_s} s follows {self._time_s} s")
        step_s, self._time_s = min(time_s - self._time_s, _LONGEST_FRAME_S), time_s
        tip, image = self._trusted_tip(sight)
        if sight is not None:
            self.structures.update(sight.structures, tip, step_s)
            # A picture that shows no tip may be blank, so it does not go on vouching for the way once it is lost.
            self._watched_until_s = max(self._watched_until_s, time_s + _LONGEST_FRAME_S if tip is None else math.inf)
        fix = self._locate(tip, sight)
        if (surprise := self._surprise(fix, pattern)) and self._alarm is None:
            self._alarm = f"{surprise} at {time_s:.2f} s"
        force = self._force_status(fix)
        phase = self._phase(force == "ok", tip is not None, fix)
        tissue, tissue_from = self._tissue(
            fix.point if fix and self.plan and self.plan.path else tip, fix, phase, pattern
        )

        advice, reason = Advice.STOP, self._alarm or "no plan"
        if self.layers is not None:
            sensed = fix, tip is not None, force == "ok", self._alarm, phase, time_s <= self._watched_until_s
            advice, reason = advise(Evidence(*sensed, self.structures, self.layers, self.recall))
        return PunctureState(
            advice=advice,
            reason=reason,
            tissue=tissue,
            tissue_from=tissue_from,
            phase=phase,
            tip=sight.tip if sight and tip is not None else None,
            depth_mm=fix.depth_mm if fix else None,
            depth_from=fix.source if fix else None,
            deviation_mm=fix.deviation_mm if fix and fix.source == "image" else None,
            force_n=None if force in ("none", "lost") else self.force.force_n,
            image=image,
            force=force,
        )

    def _to_mm(self, point: tuple[float, float]) -> np.ndarray:
        return np.multiply(point, 1.0 if self.scale is None else self.scale)

    def _trusted_tip(self, sight: Sight | None) -> tuple[np.ndarray | None, str]:
        """The tip, and the image's status. Advice rests on a tip only once two frames agree on it."""
        if sight is None:
            return None, "lost" if self._had_image else "none"
        self._had_image = True
        if sight.tip is None or not np.isfinite(sight.tip).all():
            return None, "no tip"
        tip, last = self._to_mm(sight.tip), self._last_tip
        self._last_tip = self._time_s, tip
        if self.layers is None:
            return tip, "ok"
        if last is None:
            return None, "settling"
        reach_mm = _TIP_JITTER_MM + _FASTEST_TIP_MM_S * min(self._time_s - last[0], _LONGEST_FRAME_S)
        if np.linalg.norm(tip - last[1]) > reach_mm or self._has_fallen_back(self.layers, tip, reach_mm):
            return None, "tip jumped"
        return tip, "ok"

    def _has_fallen_back(self, layers: LayerTracker, tip: np.ndarray, reach_mm: float) -> bool:
        """A needle whose end leaves the image's plane seems to shorten at once. That tip is never believed."""
        depth_mm, deviation_mm = layers.course.path.project(tip)
        is_explained = self.force.depth_at(self._time_s) is not None or self.force.phase is Phase.WITHDRAWAL
        if depth_mm < self._seen_mm - reach_mm and not is_explained:
            return True
        if deviation_mm <= layers.plan.max_deviation_mm:
            self._seen_mm = depth_mm
        return False

    def _locate(self, tip: np.ndarray | None, sight: Sight | None) -> Fix | None:
        if self.layers is None:
            return None
        plan, robot_mm = self.layers.plan, self.force.depth_at(self._time_s)
        if tip is not None and not plan.path:
            raise UsageError("with video, the plan needs a path")
        self.layers.set_clock(self._time_s, self.force)
        tail = self._to_mm(sight.tail) if sight and sight.tail else None
        robot_mm = None if robot_mm is None else robot_mm - plan.depth_at_entry_mm
        return self.layers.course.locate(self._time_s, tip, tail, robot_mm)

    def _force_status(self, fix: Fix | None) -> str:
        if fault := self.force.fault(self._time_s):
            return fault
        is_numb = self.force.phase is Phase.PRE_PUNCTURE and self.layers and fix and self.layers.misses_contact(fix)
        return "feels nothing" if is_numb else "ok"

    def _surprise(self, fix: Fix | None, pattern: str | None) -> str | None:
        if self.layers is None:
            return f"force jumped by {self.force.jumps[0][1]:+.2f} N" if self.force.jumps else None
        plan, surprise = self.layers.plan, self.layers.surprise(self._time_s, self.force, fix)
        peak_n = self.force.take_peak()
        if peak_n > plan.max_force_n:
            return f"force of {peak_n:.1f} N is over the limit"
        return f"force pattern of protected {pattern}" if pattern in plan.protected else surprise

    def _phase(self, has_force: bool, has_tip: bool, fix: Fix | None) -> Phase | None:
        if fix and fix.is_measured:
            is_back = fix.depth_mm < self._deepest_mm - _BACKING_MM
            if fix.depth_mm > self._deepest_mm or (is_back and fix.speed_mm_s > _MOVING_MM_S):
                self._deepest_mm = fix.depth_mm
            if is_back and fix.speed_mm_s < -_MOVING_MM_S:
                return Phase.WITHDRAWAL
        if has_force:
            return self.force.phase
        return Phase.INSERTION if has_tip else None

    def _tissue(
        self, point: np.ndarray | None, fix: Fix | None, phase: Phase | None, pattern: str | None
    ) -> tuple[str | None, str | None]:
        """And what names it. The image says which structure the tip is at; force says whether it has broken in."""
        is_on_path = self.plan is not None and (fix is None or fix.deviation_mm <= self.plan.max_deviation_mm)
        layers = self.plan.layers if self.plan and is_on_path else ()
        is_denting = phase is Phase.DEFORMATION
        index = self.layers.index(fix, is_denting) if self.layers else -1
        is_felt = self.layers is not None and index == self.layers.last_felt
        dented = layers[index + 1].tissue if is_denting and index + 1 < len(layers) else None
        seen = [] if point is None else [label for label in self.structures.around(point) if label != dented]
        if seen:
            return seen[0], "image"
        if layers and (fix is not None or is_felt):
            # Only by the plan's depth is the tip in a structure that the image shows it to be short of.
            is_short = index >= 0 and point is not None and not is_felt and self.structures.shows(layers[index].tissue)
            return (layers[index - is_short].tissue, "plan") if index - is_short >= 0 else (None, None)
        if pattern:
            return pattern, "force pattern"
        return (OTHER_TISSUE, "image") if point is not None and self._had_image else (None, None)
