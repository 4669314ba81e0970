"""The video bundles' preprocessing and postprocessing."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform
from torch import Tensor
from torchvision.ops import batched_nms

from hilum.core.errors import UsageError
from hilum.formats.video.picture import shrink


class PrepareFramed(MapTransform):
    """Height x width x 3 RGB from 0 to 255, to a 3 x height x width tensor from 0 to 1.

    Args:
        keys: The pictures.
        size: Width and height to stretch to. With no padding, a network's output maps back by scale alone.
    """

    def __init__(self, keys: KeysCollection, size: Sequence[int]) -> None:
        super().__init__(keys)
        self.size = size

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        prepared = dict(data)
        for key in self.key_iterator(prepared):
            small = np.multiply(shrink(np.asarray(prepared[key]), self.size), 1 / 255, dtype=np.float32)
            prepared[key] = torch.from_numpy(small).permute(2, 0, 1)
        return prepared


_MOST_CANDIDATES = 3000


def best_boxes(dense: Tensor, least_score: float, most_overlap: float = 0.5, most_boxes: int = 100) -> Tensor:
    """Suppress weaker boxes of a class that overlap a stronger one.

    Args:
        dense: (4 + classes, cells), as the detector returns it for one picture.
        least_score: Boxes under it are dropped.
        most_overlap: The IoU above which the weaker box goes.

    Returns:
        (boxes, 6), best first: x0, y0, x1, y1, score, and the class counted from 1.
    """
    classes, cells = (dense[4:] >= least_score).nonzero().T
    scores, order = dense[4 + classes, cells].topk(min(len(cells), _MOST_CANDIDATES))
    boxes, classes = dense[:4, cells[order]].T, classes[order]
    kept = batched_nms(boxes, scores, classes, most_overlap)[:most_boxes]
    return torch.column_stack([boxes, scores, classes + 1])[kept]


class BestBoxesd(MapTransform):
    """`best_boxes` as a config's postprocessing."""

    def __init__(self, keys: KeysCollection, least_score: float, most_overlap: float = 0.5) -> None:
        super().__init__(keys)
        if not (0 < least_score <= 1 and 0 <= most_overlap <= 1):
            raise UsageError(f"a score and an overlap lie between 0 and 1; got {least_score} and {most_overlap}")
        self.least_score, self.most_overlap = least_score, most_overlap

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        kept = dict(data)
        for key in self.key_iterator(kept):
            kept[key] = best_boxes(kept[key], self.least_score, self.most_overlap)
        return kept
