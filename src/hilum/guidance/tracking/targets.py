"""Targets: found in a frame's probabilities, given an id that they keep, and logged while in view."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from hilum.core.errors import UsageError
from hilum.core.frame import Detection, Frame, Shape
from hilum.core.timeline import Timeline
from hilum.guidance.drawing.label_maps import enlarge_labels, find_objects

SIZE_WEIGHT = 0.1
"""A target that has grown e times as wide costs as much as one that has moved by this share of the diagonal."""
FEWEST_MISSES = 3
"""However slow the video, a target is remembered for this many frames."""

MOST_TARGETS = 100


class Targets(NamedTuple):
    """A label map at the picture's size, and its regions."""

    mask: np.ndarray
    objects: list[Detection]


@dataclass(frozen=True)
class TargetFinder:
    """Keeps the regions that are large and sure enough.

    Attributes:
        labels: Name to channel.
        min_probability: A pixel is a target's if it is this likely to be so rather than background.
        min_score: The lowest mean probability of a region.
        min_side_px: A region smaller than a square of this side, in a picture of `reference_size`, is removed. The
            area scales with the picture, so that small video keeps its true targets.
        reference_size: Width and height.
    """

    labels: Mapping[str, int]
    min_probability: float = 0.5
    min_score: float = 0.5
    min_side_px: float = 50
    reference_size: Sequence[int] = (1920, 1080)

    def __post_init__(self) -> None:
        if not 0 < self.min_probability < 1:
            raise UsageError(f"min_probability must be between 0 and 1, got {self.min_probability}")
        if not 0 <= self.min_score <= 1:
            raise UsageError(f"min_score must be from 0 to 1, got {self.min_score}")
        if not 0 <= self.min_side_px <= min(self.reference_size):
            raise UsageError(f"min_side_px must be from 0 to {min(self.reference_size)}, got {self.min_side_px}")

    @property
    def least_share(self) -> float:
        """Of the picture's area."""
        return self.min_side_px**2 / (self.reference_size[0] * self.reference_size[1])

    def __call__(self, frame: Frame, probabilities: np.ndarray) -> Targets:
        """`probabilities` are (classes, height, width) over the whole picture, at any size."""
        weighed = probabilities * (1 - self.min_probability)
        weighed[0] = probabilities[0] * self.min_probability
        mask = enlarge_labels(weighed, frame.shape)
        if frame.area.visible is not None:
            mask &= frame.area.visible
        return Targets(mask, find_objects(mask, probabilities, self.labels, self.least_share, self.min_score))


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


def target_name(found: Detection) -> str:
    """As the overlay and the report call a followed object."""
    return f"{found.label} #{found.extra['id']}"


@dataclass
class _Sightings:
    id: int
    label: str
    score_sum: float = 0.0
    best_score: float = 0.0
    best_frame: str = ""


class TargetLog:
    """Keeps the `MOST_TARGETS` targets that were seen in most frames, so that hours of video need no more memory.

    Attributes:
        timeline: By `target_name`.
    """

    def __init__(self) -> None:
        self.timeline = Timeline()
        self._targets: dict[str, _Sightings] = {}

    def add(self, frame_name: str, time_s: float, objects: list[Detection]) -> None:
        """Note the next frame's followed objects."""
        self.timeline.add(time_s, map(target_name, objects))
        for found in objects:
            target = self._targets.setdefault(target_name(found), _Sightings(found.extra["id"], found.label))
            target.score_sum += found.score
            if found.score > target.best_score:
                target.best_score, target.best_frame = found.score, frame_name
        if (surplus := len(self._targets) - MOST_TARGETS) > 0:
            out_of_view = [name for name in self._targets if name not in self.timeline.present]
            for name in sorted(out_of_view, key=self.timeline.frames.__getitem__)[:surplus]:
                del self._targets[name], self.timeline.frames[name], self.timeline.spans[name]

    def rows(self) -> list[dict[str, Any]]:
        """Plain values for each target, in order of appearance."""
        return [
            {
                "id": target.id,
                "label": target.label,
                "frames": self.timeline.frames[name],
                "spans_s": np.round(self.timeline.spans[name], 3).tolist(),
                "mean_score": round(target.score_sum / self.timeline.frames[name], 3),
                "best_frame": target.best_frame,
            }
            for name, target in self._targets.items()
        ]
