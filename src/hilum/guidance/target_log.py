"""When each target of a video was in view."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hilum.core.frame import Detection
from hilum.core.timeline import Timeline

MOST_TARGETS = 100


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
