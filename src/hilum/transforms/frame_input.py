"""A picture as a network's input."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform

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
