"""The needle's shaft and tip in the picture, and where the tip is on the planned path."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np

from hilum.core.errors import UsageError
from hilum.core.puncture import Plan
from hilum.core.vectors import unit
from hilum.guidance.drawing.polylines import arc_lengths

_SAMPLES = 48
_LEAST_CONTRAST = 12.0
"""Grey levels by which a shaft outshines the tissue on both of its sides."""
_OVERHANG = 0.5
"""A shaft is followed this share of its length past each end, again and again while it grows."""
_MOST_EXTENSIONS = 5
_EDGE_SHARE = 0.02
_LEAST_SLOPE = 0.15
_SIDE_STEPS = np.array([0, -0.7, -1.3, 0.7, 1.3], np.float32)[:, None, None]
_NUDGES = np.array(list(product(np.linspace(-1, 1, 7), repeat=2)))


def find_shaft(image: np.ndarray, box: Sequence[float]) -> np.ndarray | None:
    """The two ends (2, 2) of the bright straight line in a box of an RGB picture; None if it holds no such line."""
    x0, y0, x1, y1 = box
    thickness = max(image.shape[0] / 50, 3.0)
    if max(x1 - x0, y1 - y0) < 3 * thickness:
        return None
    image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    diagonals = np.array([[[x0, y0], [x1, y1]], [[x0, y1], [x1, y0]]], dtype=float)
    lines = np.concatenate([_nudged(diagonal, 1.5 * thickness) for diagonal in diagonals])
    line = _brightest(image, lines, thickness)
    # A box may hold only part of a long needle, and a tip placed short of the true one is the dangerous mistake.
    for _ in range(_MOST_EXTENSIONS):
        for reach in (0.5, 0.15):
            line = _brightest(image, _nudged(line, reach * thickness), thickness)
        length, ends = np.linalg.norm(line[1] - line[0]), _lit_stretch(image, line, thickness)
        if ends is None or np.linalg.norm(ends[1] - ends[0]) < 2 * thickness:
            return None
        if np.linalg.norm(ends[1] - ends[0]) < length + thickness:
            break
        line = ends
    return ends


def is_same_shaft(first: np.ndarray, second: np.ndarray, shape: tuple[int, int]) -> bool:
    """Whether two pairs of ends, in any order, are those of one line. Two boxes often hold one needle."""
    return bool(min(abs(first - second).max(), abs(first - second[::-1]).max()) < 0.05 * max(shape))


def _brightest(image: np.ndarray, lines: np.ndarray, thickness: float) -> np.ndarray:
    return lines[_ridge(image, lines, np.linspace(0.05, 0.95, _SAMPLES), thickness).mean(1).argmax()]


def _lit_stretch(image: np.ndarray, line: np.ndarray, thickness: float) -> np.ndarray | None:
    """Where the line, drawn on past its ends, is bright; None if most of it is not."""
    along = np.linspace(-_OVERHANG, 1 + _OVERHANG, 8 * _SAMPLES)
    profile = _ridge(image, line[None], along, thickness)[0]
    contrast = np.median(profile[(along > 0.05) & (along < 0.95)])
    if contrast < _LEAST_CONTRAST:
        return None
    # From the middle outwards, each end lies where going on would add more dark than bright.
    gain, middle = profile.clip(0, contrast) - 0.4 * contrast, len(along) // 2
    first, last = middle - np.cumsum(gain[middle::-1]).argmax(), middle + np.cumsum(gain[middle:]).argmax()
    return line[0] + along[[first, last], None] * (line[1] - line[0])


def _normals(lines: np.ndarray) -> np.ndarray:
    return unit(lines[..., 1, :] - lines[..., 0, :])[..., ::-1] * (-1, 1)


def _nudged(line: np.ndarray, reach: float) -> np.ndarray:
    """Lines near this one, whose ends are each moved sideways by up to `reach` pixels."""
    return line + reach * _NUDGES[..., None] * _normals(line)


def _ridge(image: np.ndarray, lines: np.ndarray, along: np.ndarray, thickness: float) -> np.ndarray:
    """(lines, places): how much brighter each line is than the tissue on its brighter side. An edge scores nothing."""
    # As complex numbers, since NumPy is slow over a last axis of two.
    start, end = (lines - 0.5).astype(np.float32, order="C").view(np.complex64).transpose(1, 0, 2)
    sideways = 1j * thickness * (end - start) / abs(end - start)
    places = (start + _SIDE_STEPS * sideways) + along.astype(np.float32) * (end - start)
    grid = places.astype(np.complex64, copy=False).view(np.float32).reshape(-1, len(along), 2)
    grey = cv2.remap(image, grid, None, cv2.INTER_LINEAR).astype(np.float32).reshape(places.shape)
    # Of two distances the darker counts, since a needle's ghost lines run beside it.
    return grey[0] - np.maximum(np.minimum(grey[1], grey[2]), np.minimum(grey[3], grey[4]))


class LeadingEnd:
    """Tells a shaft's tip from its tail, frame by frame.

    The tail is the end at the picture's edge, and the tip the one farther along the plan. If those two cues
    contradict each other, there is no tip. With neither, the tip is the end that moves, or else the deeper one.
    """

    def __init__(self) -> None:
        self._resting: np.ndarray | None = None
        self._heading: np.ndarray | None = None

    def orient(self, ends: np.ndarray, shape: tuple[int, int], planned: np.ndarray | None = None) -> np.ndarray | None:
        """The ends as tail and tip, or None. `planned` is the direction of the planned path."""
        direction = unit(ends[1] - ends[0])
        at_edge = (np.minimum(ends, shape[::-1] - ends) < _EDGE_SHARE * max(shape)).any(1)
        if at_edge.all():
            return None
        by_edge = int(at_edge[0]) - int(at_edge[1])
        by_plan = 0 if planned is None else _agreement(direction, planned)
        self._watch_motion(ends, _EDGE_SHARE * max(shape))
        by_motion = 0 if self._heading is None else _agreement(direction, self._heading)
        by_depth = int(np.sign(direction[1])) if abs(direction[1]) > _LEAST_SLOPE else 0
        if by_edge * by_plan < 0 or (planned is not None and not by_plan and not by_edge):
            return None
        sign = by_edge or by_plan or by_motion or by_depth
        return ends[::sign] if sign else None

    def _watch_motion(self, ends: np.ndarray, least: float) -> None:
        if self._resting is None:
            self._resting = ends
        ends = min(ends, ends[::-1], key=lambda order: np.linalg.norm(order - self._resting))
        moves = np.linalg.norm(ends - self._resting, axis=1)
        if moves.max() > 2 * least:
            if moves.min() < moves.max() / 3:
                self._heading = ends[moves.argmax()] - ends[moves.argmin()]
            self._resting = ends


def _agreement(direction: np.ndarray, other: np.ndarray) -> int:
    """1 or -1 if two directions are within 60 degrees of the same or the opposite way, else 0."""
    cosine = direction @ unit(other)
    return int(np.sign(cosine)) if abs(cosine) > 0.5 else 0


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
