"""The needle's shaft and tip in the picture."""

from collections.abc import Sequence
from itertools import product

import cv2
import numpy as np

from hilum.core.vectors import unit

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


def _agreement(direction: np.ndarray, other: np.ndarray) -> int:
    """1 or -1 if two directions are within 60 degrees of the same or the opposite way, else 0."""
    cosine = direction @ unit(other)
    return int(np.sign(cosine)) if abs(cosine) > 0.5 else 0
