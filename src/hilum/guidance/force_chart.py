"""The running force curve as a picture, in which the detector looks for the patterns of tissues."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

WINDOW_S = 6.0
SIZE = 320
PATTERN_SUFFIX = " pattern"
"""A label that ends so is found on force charts: `tumour pattern` is the force of entering a `tumour`."""

_LEAST_RANGE_N = 1.0
_MARGIN = 0.08
_PAPER, _GRID, _INK = (250, 250, 245), (205, 205, 205), (20, 70, 190)
_BLANK = np.tile(np.array(_PAPER, np.uint8), (SIZE, SIZE, 1))


def is_pattern(label: str) -> bool:
    return label.casefold().endswith(PATTERN_SUFFIX)


@dataclass(frozen=True, eq=False)
class ForceChart:
    """The last `WINDOW_S` seconds of force, scaled to fit, with a grid line at every newton.

    Attributes:
        image: SIZE x SIZE x 3, RGB, uint8.
        points: The curve's x and y in that picture.
        end_s: The time at the right edge.
    """

    image: np.ndarray
    points: np.ndarray
    end_s: float

    @classmethod
    def draw(cls, time_s: np.ndarray, force_n: np.ndarray, end_s: float) -> "ForceChart":
        """From samples in order of time. Those outside the window are left out."""
        shown = slice(*np.searchsorted(time_s, [end_s - WINDOW_S, end_s], side="right"))
        is_known = np.isfinite(force_n[shown])
        time_s, force_n = time_s[shown][is_known], force_n[shown][is_known]
        image = _BLANK.copy()
        if not len(time_s):
            return cls(image, np.empty((0, 2)), end_s)
        low, span = force_n.min(), max(np.ptp(force_n), _LEAST_RANGE_N)

        def row(force: np.ndarray) -> np.ndarray:
            return SIZE * (1 - _MARGIN - (1 - 2 * _MARGIN) * (force - low) / span)

        image[row(low + np.arange(min(int(span) + 1, SIZE))).astype(int)] = _GRID
        points = np.column_stack([SIZE * (1 + (time_s - end_s) / WINDOW_S), row(force_n)])
        cv2.polylines(image, [np.rint(16 * points).astype(np.int32)], False, _INK, 2, cv2.LINE_AA, shift=4)
        return cls(image, points, end_s)

    def time_at(self, x: Any) -> Any:
        """Of a column of the picture, or an array of them."""
        return self.end_s + WINDOW_S * (x / SIZE - 1)

    def box(self, start_s: float, end_s: float) -> np.ndarray | None:
        """x0, y0, x1, y1 around a stretch of the curve; None if none of it is in view."""
        times = self.time_at(self.points[:, 0])
        stretch = self.points[(times >= start_s) & (times <= end_s)]
        return np.concatenate([stretch.min(0) - 3, stretch.max(0) + 3]).clip(0, SIZE) if len(stretch) else None
