"""Model-labelled cutting curves, derived from class masks by a stated rule where nobody has drawn any."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from hilum.guidance.cutting.search import distance_to
from hilum.guidance.drawing.polylines import arc_lengths, densify, smooth, values_at

BAND_HALF_WIDTH = 0.016  # share of the height: the paper's confidence interval round a curve
TOUCH = 0.012  # share of the height: masks drawn side by side leave a gap about this wide


@dataclass(frozen=True)
class BorderRule:
    """The curve is the longest stretch of an organ's outline beside the plane being dissected.

    The stretch keeps clear of protected tissue and of the picture's edge. Where an instrument hides part of
    it, the two visible ends are joined by a straight line. Lengths are shares of the picture's height.

    Attributes:
        organ: Mask values of the organ being freed.
        plane: Mask values of the plane being dissected.
        protected: Mask values that a cut must keep away from.
        instruments: Mask values that hide tissue.
        reach: How near to the plane the outline must be.
        margin: How far from protected tissue it must be.
        longest_gap: The widest instrument that it is continued behind.
        shortest: A shorter stretch is no curve.
    """

    organ: Sequence[int]
    plane: Sequence[int]
    protected: Sequence[int]
    instruments: Sequence[int]
    reach: float = 0.12
    margin: float = 0.02
    longest_gap: float = 0.25
    shortest: float = 0.08

    def __call__(self, mask: np.ndarray) -> np.ndarray | None:
        """The curve as (n, 2) x, y in the mask's pixels, or None where the frame has none."""
        height = len(mask)
        to_plane = distance_to(np.isin(mask, self.plane))
        if to_plane.min() > 0:
            return None
        clear = distance_to(np.isin(mask, self.protected)) > self.margin * height
        hidden = distance_to(np.isin(mask, self.instruments)) <= TOUCH * height
        eligible = (to_plane <= self.reach * height) & clear & ~hidden
        edge = int(TOUCH * height) + 1
        eligible[:edge] = eligible[-edge:] = eligible[:, :edge] = eligible[:, -edge:] = False
        outlines, _ = cv2.findContours(
            np.isin(mask, self.organ).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE
        )
        stretches = [run for outline in outlines for run in _runs(outline[:, 0], eligible)]
        joined = _join_behind(stretches, hidden & clear, clear, self.longest_gap * height)
        longest = max(joined, key=_length, default=None)
        if longest is None or _length(longest) < self.shortest * height:
            return None
        return smooth(densify(longest), height / 160)


def _length(points: np.ndarray) -> float:
    return float(arc_lengths(points)[-1])


def _runs(outline: np.ndarray, eligible: np.ndarray) -> list[np.ndarray]:
    """The unbroken stretches of a closed outline that lie on eligible pixels."""
    kept = values_at(eligible, outline)
    start = int(kept.argmin())  # begin at a break, so that no stretch wraps round the end
    outline, kept = np.roll(outline, -start, axis=0), np.roll(kept, -start)
    breaks = np.flatnonzero(np.diff(kept)) + 1
    pieces = zip(np.split(outline, breaks), np.split(kept, breaks), strict=True)
    return [points.astype(np.float64) for points, flags in pieces if flags[0] and len(points) > 2]


def _join_behind(
    stretches: list[np.ndarray], hidden: np.ndarray, clear: np.ndarray, longest_gap: float
) -> list[np.ndarray]:
    """Join stretches end to start across instruments, nearest first. Outlines all run the same way round."""
    stretches = list(stretches)
    while True:
        gaps = []
        for before, first in enumerate(stretches):
            for after, second in enumerate(stretches):
                bridge = np.stack([first[-1], second[0]])
                if before == after or _length(bridge) > longest_gap:
                    continue
                crossing = densify(bridge)
                if values_at(hidden, crossing).mean() >= 0.7 and values_at(clear, crossing).all():
                    gaps.append((_length(bridge), before, after))
        if not gaps:
            return stretches
        _, before, after = min(gaps)
        stretches[before] = np.concatenate([stretches[before], stretches[after]])
        del stretches[after]
