"""How far a catheter's pose is from a reference, and how much it shakes."""

import math
from collections import deque
from collections.abc import Mapping

import numpy as np

from hilum.core.frame import FIELD_OF_VIEW_DEGREES, Pose
from hilum.evaluators.frames import Prediction
from hilum.formats.annotations.records import Annotation, LabelledFrame
from hilum.formats.video.picture import crop_labels
from hilum.guidance.catheter.pose import PoseFinder

PAPER_SIZE = (608, 416)
"""Distances are scaled to a frame of this width and height."""

ERRORS = ("anchor distance px", "rotation distance rad")


class Jitter:
    """The mean distance of a pose from halfway between its two neighbours, which is zero for any steady motion."""

    def __init__(self) -> None:
        self._recent: deque[Pose] = deque(maxlen=3)
        self._sums = np.zeros(2)
        self._count = 0

    def add(self, pose: Pose | None) -> None:
        """Takes the next frame's pose; None breaks the run."""
        if pose is None:
            self._recent.clear()
            return
        self._recent.append(pose)
        if len(self._recent) == 3:
            before, now, after = self._recent
            halfway = Pose(
                tuple(np.add(before.anchor, after.anchor) / 2),
                now.width,
                (before.rotation_x + after.rotation_x) / 2,
                before.rotation_z + math.remainder(after.rotation_z - before.rotation_z, math.tau) / 2,
            )
            self._sums += math.dist(now.anchor, halfway.anchor), now.angle_to(halfway)
            self._count += 1

    def summary(self) -> dict[str, float]:
        """NaN until three frames in a row have had a pose."""
        anchor, rotation = (self._sums / self._count).tolist() if self._count else (math.nan, math.nan)
        return {"anchor_jitter_px": anchor, "rotation_jitter_rad": rotation}


class PoseMetric:
    """Compares the overlay task's pose with the pose from the reference mask, on the frames that have both.

    Args:
        labels: Name to mask value.
        field_of_view_degrees: As given to the task.
    """

    def __init__(self, labels: Mapping[str, int], field_of_view_degrees: float = FIELD_OF_VIEW_DEGREES) -> None:
        self.find_pose = PoseFinder(labels, field_of_view_degrees)
        self._errors: list[tuple[float, float]] = []
        self._missed = self._invented = 0
        self._jitter = Jitter()
        self._video: str | None = None

    def update(self, prediction: Prediction, truth: Annotation, frame: LabelledFrame) -> dict[str, float]:
        result = prediction.extra["result"]
        pose, area = result.detail, result.frame.area
        if frame.video != self._video:
            self._jitter.add(None)
            self._video = frame.video
        self._jitter.add(pose)
        reference = self.find_pose(crop_labels(truth.mask, area), area.visible)
        if pose is None or not isinstance(reference, Pose):
            self._missed += isinstance(reference, Pose)
            self._invented += pose is not None
            return {}
        offset = area.to_source(pose.anchor) - area.to_source(reference.anchor)
        distance = float(np.linalg.norm(offset * PAPER_SIZE / area.source_shape[::-1]))
        self._errors.append((distance, pose.angle_to(reference)))
        return dict(zip(ERRORS, self._errors[-1], strict=True))

    def summary(self) -> dict[str, float]:
        if self.find_pose.name is None:
            return {}
        columns = np.transpose(self._errors or [(math.nan, math.nan)])
        return {
            **{name: float(errors.mean()) for name, errors in zip(ERRORS, columns, strict=True)},
            **{f"median {name}": float(np.median(errors)) for name, errors in zip(ERRORS, columns, strict=True)},
            "poses compared": len(self._errors),
            "poses missed": self._missed,
            "poses without a reference": self._invented,
            **{name.replace("_", " "): value for name, value in self._jitter.summary().items()},
        }
