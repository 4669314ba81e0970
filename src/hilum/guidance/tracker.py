"""Gives each target an id that it keeps from frame to frame."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from hilum.core.frame import Detection, Shape

SIZE_WEIGHT = 0.1
"""A target that has grown e times as wide costs as much as one that has moved by this share of the diagonal."""
FEWEST_MISSES = 3
"""However slow the video, a target is remembered for this many frames."""


@dataclass
class _Track:
    id: int
    last: Detection
    seen_s: float
    misses: int = 0


class Tracker:
    """Matches each frame's objects to those of the frames before, by place and size.

    Args:
        memory_s: How long a target may be out of view and still get its old id.
        reach: The farthest that a target may jump, as a share of the picture's diagonal.

    Attributes:
        count: Ids given so far; they run from 1.
    """

    def __init__(self, memory_s: float = 1.0, reach: float = 0.35) -> None:
        self.memory_s = memory_s
        self.reach = reach
        self.count = 0
        self._tracks: list[_Track] = []

    def forget(self) -> None:
        """Start a new scene. Old ids are never given again."""
        self._tracks = []

    def follow(self, objects: list[Detection], time_s: float, shape: Shape) -> list[Detection]:
        """The next frame's objects, each with an `id` among its extras."""
        self._tracks = [
            track for track in self._tracks if track.misses <= FEWEST_MISSES or time_s - track.seen_s <= self.memory_s
        ]
        matches = self._match(objects, float(np.hypot(*shape)))
        for track in self._tracks:
            track.misses += 1
        followed = []
        for place, found in enumerate(objects):
            track = matches.get(place) or self._open(found, time_s)
            track.last, track.seen_s, track.misses = found, time_s, 0
            followed.append(replace(found, extra={**found.extra, "id": track.id}))
        return followed

    def _match(self, objects: list[Detection], diagonal: float) -> dict[int, _Track]:
        costs = np.array([[self._cost(track, found, diagonal) for track in self._tracks] for found in objects])
        if not costs.size:
            return {}
        pairs = zip(*linear_sum_assignment(np.minimum(costs, self.reach)), strict=True)
        return {int(row): self._tracks[column] for row, column in pairs if costs[row, column] < self.reach}

    def _cost(self, track: _Track, found: Detection, diagonal: float) -> float:
        if track.last.label != found.label:
            return np.inf
        corners = np.reshape([track.last.box, found.box], (2, 2, 2))
        centres, sides = corners.mean(1), np.sqrt(np.diff(corners, axis=1).clip(1).prod((1, 2)))
        moved = np.hypot(*(centres[1] - centres[0])) / diagonal
        return float(moved + SIZE_WEIGHT * abs(np.log(sides[1] / sides[0])))

    def _open(self, found: Detection, time_s: float) -> _Track:
        self.count += 1
        self._tracks.append(_Track(self.count, found, time_s))
        return self._tracks[-1]
