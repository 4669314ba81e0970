"""The detector applied to frames and to force charts."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from hilum.core.errors import UsageError
from hilum.core.frame import Detection, Frame
from hilum.core.puncture import NEEDLE
from hilum.guidance.force_chart import is_pattern
from hilum.guidance.needle_tip import find_shaft, is_same_shaft
from hilum.inferers.frame_model import FrameModel
from hilum.runtime.fused_convolutions import fuse_activations

_MOST_NEEDLES = 3


class Finds(NamedTuple):
    """What one frame holds, in picture pixels.

    Attributes:
        objects: Best first, doubtful ones included.
        shafts: The two ends, in either order, of each line that may be the needle; the surest first.
    """

    objects: list[Detection]
    shafts: Sequence[np.ndarray] = ()


class BoxFinder:
    """Names the detector's boxes, and keeps patterns out of frames and anatomy out of charts.

    Args:
        model: Its postprocessing gives rows of x0, y0, x1, y1, score and label value.
        labels: Name to value, from the weights.
        size: Width and height of the network's input.
        least_score: From which a find is sure.
    """

    def __init__(self, model: FrameModel, labels: Mapping[str, int], size: list[int], least_score: float) -> None:
        if not 0 < least_score <= 1:
            raise UsageError(f"min_score must be above 0 and at most 1, got {least_score}")
        if len(size) != 2 or any(side < 32 or side % 32 for side in size):
            raise UsageError(f"size must be a width and a height that are multiples of 32, got {size}")
        fuse_activations(model.network, model.compute)
        self.model, self.labels, self.size, self.least_score = model, labels, size, least_score
        self._names = {value: name for name, value in labels.items()}

    def in_frames(self, frames: Iterable[Frame], live: bool = False) -> Iterator[tuple[Frame, Finds]]:
        return self.model.stream(frames, live, then=self._frame_finds)

    def in_chart(self, image: np.ndarray) -> list[Detection]:
        """The sure patterns on a force chart; of those that claim one stretch of time, the surest."""
        [(_, objects)] = self.model.stream([Frame.from_image(image)], live=True, then=self.detections)
        patterns: list[Detection] = []
        for found in objects:
            middle = (found.box[0] + found.box[2]) / 2
            is_taken = any(surer.box[0] <= middle <= surer.box[2] for surer in patterns)
            if is_pattern(found.label) and found.score >= self.least_score and not is_taken:
                patterns.append(found)
        return patterns

    def detections(self, frame: Frame, rows: Tensor) -> list[Detection]:
        """Every box, whichever kind of picture its label belongs on."""
        extent = np.tile(frame.shape[::-1], 2)
        boxes = (rows[:, :4].numpy() * extent / np.tile(self.size, 2)).clip(0, extent).tolist()
        scored = zip(rows[:, 5].tolist(), rows[:, 4].tolist(), boxes, strict=True)
        return [Detection(self._names[int(value)], score, tuple(box)) for value, score, box in scored]

    def _frame_finds(self, frame: Frame, rows: Tensor) -> Finds:
        objects = [found for found in self.detections(frame, rows) if not is_pattern(found.label)]
        needles = [found for found in objects if found.label.casefold() == NEEDLE and found.score >= self.least_score]
        shafts: list[np.ndarray] = []
        for found in needles[:_MOST_NEEDLES]:
            shaft = find_shaft(frame.image, found.box)
            if shaft is not None and not any(is_same_shaft(shaft, surer, frame.shape) for surer in shafts):
                shafts.append(shaft)
        return Finds(objects, shafts)
