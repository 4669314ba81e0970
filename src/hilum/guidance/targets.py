"""From a frame's probabilities to its targets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hilum.core.errors import UsageError
from hilum.core.frame import Detection, Frame
from hilum.guidance.label_maps import enlarge_labels, find_objects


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
