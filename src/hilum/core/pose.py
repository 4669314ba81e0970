"""Where a catheter is in a picture, and how it is turned."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from hilum.core.frame import Shape

FIELD_OF_VIEW_DEGREES = 80.0
"""Across the diagonal; usual for a laparoscope."""


@dataclass(frozen=True)
class Pose:
    """A catheter as seen along the line of sight through its tip. Its roll, about its own axis, cannot be seen.

    Attributes:
        anchor: x, y of the tip, in picture pixels.
        width: The catheter's diameter at the tip, in picture pixels.
        rotation_x: Radians; positive when the shaft runs from the tip towards the camera.
        rotation_z: Radians; 0 when the shaft runs straight down from the tip, positive when it swings to the right.
    """

    anchor: tuple[float, float]
    width: float
    rotation_x: float
    rotation_z: float

    @property
    def direction(self) -> np.ndarray:
        """The unit x, y along which the shaft runs from the tip."""
        return np.array([math.sin(self.rotation_z), math.cos(self.rotation_z)])

    def angle_to(self, other: Pose) -> float:
        """The geodesic distance between two rotations, 2 acos |q1 . q2|, in radians."""
        about_x, about_z = self.rotation_x - other.rotation_x, self.rotation_z - other.rotation_z
        return 2 * math.acos(abs(math.cos(about_x / 2) * math.cos(about_z / 2)))


def focal_length(shape: Shape, field_of_view_degrees: float = FIELD_OF_VIEW_DEGREES) -> float:
    """In pixels, for a picture of `shape` whose diagonal spans the field of view."""
    return math.hypot(*shape) / 2 / math.tan(math.radians(field_of_view_degrees) / 2)
