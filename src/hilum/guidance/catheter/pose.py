"""A catheter's pose from its mask, after Tanzi et al. (2021): contour, convex hull, anchor, centroid, two areas."""

import math
from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

import cv2
import numpy as np

from hilum.core.errors import UsageError
from hilum.core.frame import FIELD_OF_VIEW_DEGREES, UNFAMILIAR, Pose, Shape, focal_length
from hilum.core.vectors import unit
from hilum.guidance.drawing.polylines import resample, values_at

CATHETER_NAMES = ("catheter", "tube")
TOOL_NAMES = ("tool", "instrument", "forceps", "grasper", "scissors", "hook", "clipper")

LEAST_AREA = 0.001
"""Share of the picture; less is a speck."""

EDGE = 0.015
"""Share of the picture's shorter side within which a mask touches the edge."""

SLICES = 100
CAP = 0.3
"""Share of the length whose middle line locates the tip from side to side."""

SETTLING_S = 0.2

# Changes well under these are taken for noise and averaged; changes of this size are motion, and followed at once.
ANCHOR_MOTION = 0.007
"""Share of the picture's diagonal."""
LOG_WIDTH_MOTION = 0.3
ROTATION_X_MOTION = 0.4
ROTATION_Z_MOTION = 0.15

JUMP = 4
"""This many times `ANCHOR_MOTION` in one frame is another view, of which the past says nothing."""


class NoPose(StrEnum):
    """Why a frame has no pose."""

    NO_CATHETER = "no catheter"
    UNSURE = "unsure"
    TIP_OUT_OF_VIEW = "tip out of view"
    TIP_HIDDEN = "tip behind a tool"
    UNFAMILIAR = UNFAMILIAR


class PoseFinder:
    """Finds the pose in a label map.

    Args:
        labels: Name to mask value. The word catheter or tube in a name marks the catheter; one of `TOOL_NAMES`, a tool.
        field_of_view_degrees: The scope's, across the picture's diagonal. It turns taper into tilt.

    Attributes:
        name: The catheter's label, if there is one.
    """

    def __init__(self, labels: Mapping[str, int], field_of_view_degrees: float = FIELD_OF_VIEW_DEGREES) -> None:
        if not 1 <= field_of_view_degrees <= 170:
            raise UsageError(f"field_of_view_degrees must be from 1 to 170, got {field_of_view_degrees}")
        self.labels = labels
        self.name = next((name for word in CATHETER_NAMES for name in labels if word in name.lower()), None)
        self.tool_values = [value for name, value in labels.items() if any(w in name.lower() for w in TOOL_NAMES)]
        self.field_of_view_degrees = field_of_view_degrees

    def __call__(self, mask: np.ndarray, visible: np.ndarray | None = None) -> Pose | NoPose:
        """The pose in a uint8 label map with square pixels; `visible` is zero outside the scope's outline."""
        hull = None if self.name is None else catheter_hull(mask == self.labels[self.name])
        if hull is None:
            return NoPose.NO_CATHETER
        outline = _evenly_spaced(hull)
        shaft = _free_shaft(outline, _on_edge(outline, mask.shape[:2], visible))
        if shaft is None:
            return NoPose.TIP_OUT_OF_VIEW
        pose = _fit(shaft, focal_length(mask.shape[:2], self.field_of_view_degrees))
        return NoPose.TIP_HIDDEN if self._ends_at_tool(mask, pose) else pose

    def tools(self, mask: np.ndarray) -> np.ndarray:
        """Where a label map shows tools."""
        found = np.zeros(mask.shape, bool)
        for value in self.tool_values:
            found |= mask == value
        return found

    def _ends_at_tool(self, mask: np.ndarray, pose: Pose) -> bool:
        """A catheter that ends squarely at a tool goes on behind it, to a tip that cannot be placed."""
        along, across = pose.direction, pose.direction[::-1] * (1, -1)
        probes = [pose.anchor + pose.width * (side * across - 0.15 * along) for side in np.linspace(-0.4, 0.4, 5)]
        return bool(self.tools(values_at(mask, np.array(probes) - 0.5)).all())


def catheter_hull(inside: np.ndarray) -> np.ndarray | None:
    """The convex hull (n, 2) of the largest region, and of others in line with it, as when a tool lies across."""
    contours, _ = cv2.findContours(inside.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    pieces = sorted(contours, key=cv2.contourArea, reverse=True)
    if not pieces or (area := cv2.contourArea(pieces[0])) < LEAST_AREA * inside.size:
        return None
    hull = cv2.convexHull(pieces[0])
    for piece in pieces[1:4]:
        joined, added = cv2.convexHull(np.concatenate([hull, piece])), cv2.contourArea(piece)
        if added > 0.05 * area and cv2.contourArea(joined) < 1.6 * (cv2.contourArea(hull) + added):
            hull = joined
    corners = hull + np.array([[0, 0], [1, 0], [0, 1], [1, 1]], np.int32)  # A contour runs through pixels, not round.
    return cv2.convexHull(corners.reshape(-1, 2))[:, 0].astype(float)


class _Shaft(NamedTuple):
    """A convex outline, roughly the way it runs from the tip, and the two points where it meets the picture's edge."""

    outline: np.ndarray
    direction: np.ndarray
    exits: np.ndarray | None


class _Profile(NamedTuple):
    """A shaft in equal slices from the tip on: their distances from it, their middles (n, 2) and their widths."""

    distances: np.ndarray
    middles: np.ndarray
    widths: np.ndarray

    def centroid(self, part: np.ndarray) -> np.ndarray:
        return np.average(self.middles[part], axis=0, weights=self.widths[part] + 1e-9)


class PoseSmoother:
    """An exponential average that lets go as the change grows: steady at rest, with a bounded lag in motion."""

    def __init__(self) -> None:
        self._pose: Pose | None = None
        self._time_s = 0.0

    def __call__(self, pose: Pose | None, time_s: float, shape: Shape) -> Pose | None:
        """The next frame's pose, smoothed. A frame without one stays without, and ends the memory."""
        last, elapsed_s = self._pose, time_s - self._time_s
        if pose and last:
            pose = _blend(last, pose, 1 - math.exp(-elapsed_s / SETTLING_S), ANCHOR_MOTION * math.hypot(*shape))
        self._pose, self._time_s = pose, time_s
        return pose


def _evenly_spaced(polygon: np.ndarray, count: int = 256) -> np.ndarray:
    return resample(np.concatenate([polygon, polygon[:1]]), count + 1)[:-1]


def _on_edge(points: np.ndarray, shape: Shape, visible: np.ndarray | None) -> np.ndarray:
    around = points[:, None] + EDGE * min(shape) * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])
    outside = ((around < 0) | (around > shape[::-1])).any(axis=2)
    if visible is not None:
        outside |= values_at(visible, around - 0.5) == 0
    return outside.any(axis=1)


def _free_shaft(outline: np.ndarray, on_edge: np.ndarray) -> _Shaft | None:
    """Tells the tip's end from the other: it is the end in view, or the upper one if both are. None if neither is."""
    touches = np.flatnonzero(on_edge)
    if not touches.size:
        moments = cv2.moments(outline.astype(np.float32))
        # A round blob has no long axis, so lean towards upright.
        upright = 0.15 * (moments["mu20"] + moments["mu02"])
        angle = math.atan2(2 * moments["mu11"], moments["mu02"] - moments["mu20"] + upright) / 2
        return _Shaft(outline, np.array([math.sin(angle), math.cos(angle)]), None)
    gaps = np.diff(touches, append=touches[0] + len(outline))
    longest, *others = np.sort(gaps)[::-1]
    if longest < len(outline) / 4 or (others and others[0] > longest / 2):
        return None
    arc = np.roll(outline, -touches[gaps.argmax()], axis=0)[: longest + 1]
    moments = cv2.moments(arc.astype(np.float32))
    if moments["m00"] < 1:
        return None
    exits = arc[[0, -1]]
    direction = exits.mean(axis=0) - np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    return _Shaft(outline, unit(direction), exits)


def _profile(outline: np.ndarray, direction: np.ndarray) -> _Profile:
    across = direction[::-1] * (1, -1)
    along, side = outline @ direction, outline @ across
    stops = along.min() + np.ptp(along) * (np.arange(SLICES) + 0.5) / SLICES
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = (stops[:, None] - along) / (np.roll(along, -1) - along)
        crossings = np.where((shares >= 0) & (shares <= 1), side + shares * (np.roll(side, -1) - side), np.nan)
    left, right = np.fmin.reduce(crossings, axis=1), np.fmax.reduce(crossings, axis=1)
    return _Profile(
        stops - along.min(), np.outer(stops, direction) + np.outer((left + right) / 2, across), right - left
    )


def _fit(shaft: _Shaft, focal: float) -> Pose:
    direction = shaft.direction
    profile = _profile(shaft.outline, direction)
    distances, length = profile.distances, profile.distances[-1]
    cap = profile.centroid(distances < CAP * length)
    anchor = cap - direction * (cap @ direction - (shaft.outline @ direction).min())

    # Neither the rounded end nor a slanting cut by the picture's edge says anything about the shaft.
    cap_length = min(profile.widths[SLICES // 5] / 2, length / 4)
    end = length - cap_length if shaft.exits is None else ((shaft.exits - anchor) @ direction).min()
    end = max(end, distances[profile.widths.argmax()], length / 4)
    body = (distances >= min(cap_length, end / 2)) & (distances <= end)
    to_centroid = profile.centroid(body) - anchor
    upper = distances <= np.clip(to_centroid @ direction, *np.quantile(distances[body], [0.25, 0.75]))
    width, taper = _taper(profile, body & upper, body & ~upper)
    # A cylinder's image widens by tan(tilt) / focal length of its width with each pixel along it.
    return Pose(tuple(anchor.tolist()), width, math.atan(focal * taper / width), math.atan2(*to_centroid))


def _taper(profile: _Profile, upper: np.ndarray, lower: np.ndarray) -> tuple[float, float]:
    """Width at the tip, and its growth per pixel, of the trapezoid that has these two parts' areas."""
    (near, narrow), (far, wide) = (
        (profile.distances[part].mean(), profile.widths[part].mean()) for part in (upper, lower)
    )
    taper = (wide - narrow) / (far - near)
    # Tissue that closes over the catheter leaves a wedge, whose point is not the catheter's width.
    return float(max(narrow - taper * near, narrow / 2)), float(taper)


def _blend(last: Pose, new: Pose, least_gain: float, anchor_motion: float) -> Pose:
    moved = math.dist(last.anchor, new.anchor) / anchor_motion
    if moved > JUMP:
        return new

    def gain(motion: float) -> float:
        return min(least_gain + motion**2, 1.0)

    def step(change: float, motion: float) -> float:
        return change * gain(change / motion)

    x, y = last.anchor + gain(moved) * np.subtract(new.anchor, last.anchor)
    turn = step(math.remainder(new.rotation_z - last.rotation_z, math.tau), ROTATION_Z_MOTION)
    return Pose(
        (float(x), float(y)),
        last.width * math.exp(step(math.log(new.width / last.width), LOG_WIDTH_MOTION)),
        last.rotation_x + step(new.rotation_x - last.rotation_x, ROTATION_X_MOTION),
        math.remainder(last.rotation_z + turn, math.tau),
    )
