"""Where the needle's tip is on the planned path."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from hilum.core.errors import UsageError
from hilum.core.puncture import Plan
from hilum.core.vectors import unit
from hilum.guidance.drawing.polylines import arc_lengths

_SPEED_WINDOW_S = 0.6
_COASTING_S = 2.0
"""How long the last seen speed stands in for a tip that is out of sight."""
_SPARE_SPEED_MM_S = 2.0
"""A needle out of sight may have sped up by this much."""


class PlannedPath:
    """A line of points in millimetres, which runs on straight past both of its ends."""

    def __init__(self, plan: Plan, mm_per_pixel: np.ndarray | None) -> None:
        if plan.path and mm_per_pixel is None:
            raise UsageError("a plan with a path needs --mm-per-pixel, since its margins are in millimetres")
        self.points = np.array(plan.path or [(0, 0), (0, plan.target_depth_mm)], dtype=float)
        if plan.path:
            self.points *= np.asarray(mm_per_pixel)
        self._depths = arc_lengths(self.points)
        self._headings = np.diff(self.points, axis=0) / np.diff(self._depths)[:, None]
        self.length_mm = float(self._depths[-1])

    def project(self, point: np.ndarray) -> tuple[float, float]:
        """How far along the path a point is, and how far off it."""
        along = ((point - self.points[:-1]) * self._headings).sum(1)
        least, most = np.zeros_like(along), np.diff(self._depths)
        least[0], most[-1] = -np.inf, np.inf
        along = along.clip(least, most)
        distances = np.hypot(*(self.points[:-1] + along[:, None] * self._headings - point).T)
        leg = int(distances.argmin())
        return float(self._depths[leg] + along[leg]), float(distances[leg])

    def at(self, depth_mm: float) -> tuple[np.ndarray, np.ndarray]:
        """The point at this depth, and the path's direction there."""
        leg = int(np.searchsorted(self._depths[1:-1], depth_mm))
        return self.points[leg] + (depth_mm - self._depths[leg]) * self._headings[leg], self._headings[leg]


@dataclass(frozen=True, eq=False)
class Fix:
    """Where the tip is, in millimetres.

    Attributes:
        source: `image`, `depth column` or `clock`.
        deepest_mm: How deep it may be at worst.
        deviation_mm: From the path, when it was last seen.
        heading: The unit vector along which it will advance.
        disagreement_mm: Between the image and the depth column, where there are both.
    """

    source: str
    depth_mm: float
    deepest_mm: float
    deviation_mm: float
    point: np.ndarray
    heading: np.ndarray
    speed_mm_s: float
    disagreement_mm: float = 0.0

    @property
    def is_measured(self) -> bool:
        return self.source != "clock"


class Course:
    """Places the tip by the image, or else by the robot's depth, or else by the clock."""

    def __init__(self, path: PlannedPath, feed_mm_s: float | None) -> None:
        self.path, self.feed_mm_s = path, feed_mm_s
        self.was_measured = False
        self._known: tuple[float, float] | None = None
        self._history: deque[tuple[float, float]] = deque(maxlen=64)
        self._speed_mm_s = 0.0
        self._robot_error_mm = 0.0
        self._offset, self._turn = np.zeros(2), np.zeros(2)

    def reckon_from(self, time_s: float, depth_mm: float) -> None:
        """Give the clock a depth to count from."""
        self._known = time_s, depth_mm

    def locate(
        self, time_s: float, tip: np.ndarray | None, tail: np.ndarray | None, robot_mm: float | None
    ) -> Fix | None:
        """The tip's place, from its seen ends and the robot's depth, where there are any."""
        if tip is not None:
            depth_mm = self._see(tip, tail)
            self._measure(time_s, depth_mm if robot_mm is None else robot_mm + self._robot_error_mm, depth_mm)
            if robot_mm is None:
                return self._fix("image", depth_mm, depth_mm)
            self._robot_error_mm += 0.2 * (depth_mm - robot_mm - self._robot_error_mm)
            # A tip that has left the image's plane seems to lag behind the robot.
            return self._fix("image", depth_mm, max(depth_mm, robot_mm), abs(depth_mm - robot_mm))
        if robot_mm is not None:
            depth_mm = robot_mm + self._robot_error_mm
            self._measure(time_s, depth_mm, depth_mm)
            return self._fix("depth column", depth_mm, max(depth_mm, robot_mm))
        if self._known is None:
            return None
        blind_s, depth_mm = time_s - self._known[0], self._known[1]
        if self.feed_mm_s is not None:
            return self._fix("clock", *[depth_mm + self.feed_mm_s * blind_s] * 2)
        if blind_s > _COASTING_S or len(self._history) < 4:
            return None
        travel_mm = self._speed_mm_s * blind_s
        return self._fix("clock", depth_mm + travel_mm, depth_mm + max(travel_mm, 0) + _SPARE_SPEED_MM_S * blind_s)

    def _see(self, tip: np.ndarray, tail: np.ndarray | None) -> float:
        depth_mm, _ = self.path.project(tip)
        on_path, planned_heading = self.path.at(depth_mm)
        self._offset = tip - on_path
        self._turn = np.zeros(2) if tail is None or (tip == tail).all() else unit(tip - tail) - planned_heading
        return depth_mm

    def _measure(self, time_s: float, steady_mm: float, depth_mm: float) -> None:
        """Note a depth; `steady_mm` is the least noisy form of it, from which the speed is taken."""
        self.was_measured, self._known = True, (time_s, depth_mm)
        self._history.append((time_s, steady_mm))
        while self._history[0][0] < time_s - _SPEED_WINDOW_S:
            self._history.popleft()
        times, depths = np.transpose(self._history)
        times -= times.mean()
        if np.ptp(times) > _SPEED_WINDOW_S / 6:
            self._speed_mm_s = float(times @ depths / (times @ times))

    def _fix(self, source: str, depth_mm: float, deepest_mm: float, disagreement_mm: float = 0.0) -> Fix:
        on_path, heading = self.path.at(depth_mm)
        is_fed = source == "clock" and self.feed_mm_s is not None
        return Fix(
            source=source,
            depth_mm=depth_mm,
            deepest_mm=deepest_mm,
            deviation_mm=math.hypot(*self._offset),
            point=on_path + self._offset,
            heading=unit(heading + self._turn),
            speed_mm_s=(self.feed_mm_s or 0.0) if is_fed else self._speed_mm_s,
            disagreement_mm=disagreement_mm,
        )
