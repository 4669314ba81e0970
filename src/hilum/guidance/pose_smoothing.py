"""Steadying a pose over time."""

import math

import numpy as np

from hilum.core.frame import Shape
from hilum.core.pose import Pose

SETTLING_S = 0.2

# Changes well under these are taken for noise and averaged; changes of this size are motion, and followed at once.
ANCHOR_MOTION = 0.007
"""Share of the picture's diagonal."""
LOG_WIDTH_MOTION = 0.3
ROTATION_X_MOTION = 0.4
ROTATION_Z_MOTION = 0.15

JUMP = 4
"""This many times `ANCHOR_MOTION` in one frame is another view, of which the past says nothing."""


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
