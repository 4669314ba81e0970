"""The detector applied to frames and to force charts."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from monai.inferers import Inferer
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from hilum.core.errors import UsageError
from hilum.core.frame import Detection, Frame
from hilum.core.puncture import NEEDLE
from hilum.guidance.force_chart import is_pattern
from hilum.guidance.puncture.needle import find_shaft, is_same_shaft
from hilum.inferers.frame_model import FrameModel
from hilum.inferers.frame_steps import Item
from hilum.networks.detector.model import Cells, Detector, grid_cells

_BRANCH_REACH = 2
"""Cells that a branch's two 3 x 3 convolutions see to each side."""
_BAND_ROWS = 8
"""Bands come in a few heights only, since every new shape has its kernels prepared afresh."""
_kept_grid_cells = lru_cache(maxsize=4)(grid_cells)


class LikelyBoxInferer(Inferer):
    """Gives the detector's own output, but only for the cells that reach `least_score`.

    The box branches, a sixth of the whole network, run only on the rows that hold such a cell.
    """

    def __init__(self, least_score: float) -> None:
        super().__init__()
        self.least_score = least_score

    def __call__(self, inputs: Tensor, network: Any, *args: Any, **kwargs: Any) -> Tensor:
        """(batch, 4 + classes, cells), padded with cells that score 0. Another network gives its own output."""
        if getattr(type(network), "forward", None) is not Detector.forward:
            return network(inputs)
        inputs = inputs.as_subclass(Tensor)
        levels, head = network.pyramid(inputs), network.head
        cells = _kept_grid_cells(inputs.shape[-2], inputs.shape[-1], inputs.device)
        pictures, rows, first_cell = [], [], 0
        for level, box_branch, class_branch in zip(levels, head.box_branches, head.class_branches, strict=True):
            scores = class_branch(level).flatten(2).float().sigmoid()
            picture, cell = (scores.amax(1) >= self.least_score).nonzero().T
            boxes = scores.new_zeros(0, 4)
            if len(cell):
                chosen = Cells(cells.centres[first_cell + cell], cells.strides[first_cell + cell])
                boxes = network.decoder(_side_logits(box_branch, level, picture, cell), chosen)
            pictures.append(picture)
            rows.append(torch.cat([boxes, scores[picture, :, cell]], dim=1))
            first_cell += scores.shape[-1]
        owners, found = torch.cat(pictures), torch.cat(rows)
        return pad_sequence([found[owners == index] for index in range(len(inputs))], batch_first=True).mT


def _side_logits(box_branch: nn.Module, level: Tensor, picture: Tensor, cell: Tensor) -> Tensor:
    row, column = cell // level.shape[-1], cell % level.shape[-1]
    top = max(int(row.min()) - _BRANCH_REACH, 0)
    height = -(-(int(row.max()) + _BRANCH_REACH + 1 - top) // _BAND_ROWS) * _BAND_ROWS
    top = max(min(top, level.shape[-2] - height), 0)
    return box_branch(level[:, :, top : top + height])[picture, :, row - top, column]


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
        size: Width and height of the network's input, checked before any work.
        least_score: From which a find is sure.
    """

    def __init__(self, model: FrameModel, labels: Mapping[str, int], size: list[int], least_score: float) -> None:
        if not 0 < least_score <= 1:
            raise UsageError(f"min_score must be above 0 and at most 1, got {least_score}")
        if len(size) != 2 or any(side < 32 or side % 32 for side in size):
            raise UsageError(f"size must be a width and a height that are multiples of 32, got {size}")
        self.model, self.labels, self.least_score = model, labels, least_score
        self._names = {value: name for name, value in labels.items()}

    def in_frames(self, frames: Iterable[Frame], live: bool = False) -> Iterator[tuple[Frame, Finds]]:
        stream = self.model.stream(frames, live, self._frame_finds, skip_unfamiliar=True)
        return ((frame, finds or Finds([])) for frame, finds in stream)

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

    def detections(self, frame: Frame, item: Item) -> list[Detection]:
        """Every box, whichever kind of picture its label belongs on."""
        if getattr(rows := item["pred"], "shape", ())[1:] != (6,):
            raise UsageError("postprocessing must leave `pred` rows of x0, y0, x1, y1, score and label value")
        extent = np.tile(frame.shape[::-1], 2)
        boxes = (rows[:, :4].numpy() * extent / np.tile(item["image"].shape[:0:-1], 2)).clip(0, extent).tolist()
        scored = zip(rows[:, 5].tolist(), rows[:, 4].tolist(), boxes, strict=True)
        return [Detection(self._names[int(value)], score, tuple(box)) for value, score, box in scored]

    def _frame_finds(self, frame: Frame, item: Item) -> Finds:
        objects = [found for found in self.detections(frame, item) if not is_pattern(found.label)]
        needles = [found for found in objects if found.label.casefold() == NEEDLE and found.score >= self.least_score]
        shafts: list[np.ndarray] = []
        for found in needles[:_MOST_NEEDLES]:
            shaft = find_shaft(frame.image, found.box)
            if shaft is not None and not any(is_same_shaft(shaft, surer, frame.shape) for surer in shafts):
                shafts.append(shaft)
        return Finds(objects, shafts)
