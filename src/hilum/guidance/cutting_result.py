"""What cutting guidance keeps about one frame, for drawing and scoring."""

from dataclasses import dataclass

import numpy as np

from hilum.guidance.cutting_path import CuttingPlan
from hilum.guidance.instance_masks import FoundInstances


@dataclass(frozen=True, eq=False)
class Segmentation:
    """What the network saw in one frame.

    Attributes:
        maps: (classes + 1, height, width) at the network's resolution: class probabilities, then curve evidence.
        mask: The label map at the picture's size.
        instances: Every object, however low its score.
    """

    maps: np.ndarray
    mask: np.ndarray
    instances: FoundInstances


@dataclass(frozen=True, eq=False)
class Guidance:
    """A frame's `detail`.

    Attributes:
        seconds: How long the frame was waited for, reading it included.
    """

    seen: Segmentation
    plan: CuttingPlan
    seconds: float
