"""A narrow 3D network that marks airways, fissures and vessels in a CT of 1 mm voxels."""

from __future__ import annotations

from copy import deepcopy
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from hilum.core.specs import shipped_folder
from hilum.core.volume import Volume, bounding_box

STRIDE = 4
"""Each side of the input is a multiple of this."""


class Marks(NamedTuple):
    """Probabilities from 0 to 255, on the working grid."""

    airway: np.ndarray
    fissure: np.ndarray
    vessel: np.ndarray


class AnatomyNet(nn.Module):
    """From (N, 1, D, H, W) Hounsfield units to a map of logits for each of `Marks`.

    It folds every 2 x 2 x 2 voxels into channels and unfolds its answer, which loses no detail and spares it the full
    resolution. Each answer depends on about 40 mm of the scan.

    Args:
        fine, coarse: Channels at 2 mm and at 4 mm.
    """

    def __init__(self, fine: int = 24, coarse: int = 48) -> None:
        super().__init__()
        self.encode = nn.Sequential(*_layer(8, fine), *_layer(fine, fine))
        self.context = nn.Sequential(
            *_layer(fine, coarse, size=2, stride=2),
            *(part for _ in range(3) for part in _layer(coarse, coarse)),
            nn.ConvTranspose3d(coarse, fine, 2, stride=2),
        )
        self.decode = nn.Sequential(*_layer(fine, fine))
        self.head = nn.Conv3d(fine, 8 * len(Marks._fields), 1)
        nn.init.constant_(self.head.get_parameter("bias"), -4.0)

    @classmethod
    def shipped(cls) -> AnatomyNet:
        network, path = cls(), shipped_folder("monai_bundles") / "lung_ct_segmentation" / "models" / "anatomy.pt"
        network.load_state_dict(torch.load(path, weights_only=True))
        return network

    def forward(self, hounsfield: torch.Tensor) -> torch.Tensor:
        return _unfolded(self._folded_logits(hounsfield))

    @torch.inference_mode()
    def mark(self, ct: Volume, lungs: Volume) -> Marks:
        """Looks at the lungs' box alone."""
        fused, marks = deepcopy(self).eval(), np.zeros((len(Marks._fields), *ct.array.shape), np.uint8)
        for block in (fused.encode, fused.context, fused.decode):
            for index in range(0, len(block) - 1, 3):
                block[index], block[index + 1] = fuse_conv_bn_eval(*block[index : index + 2]), nn.Identity()
        box = bounding_box(lungs.array)
        if len(np.unique(lungs.array[::4, ::4, ::4])) < 3:  # The main bronchus of a lone lung lies beside it.
            box = *box[:2], slice(0, ct.array.shape[2])
        box = tuple(slice(part.start + (part.stop - part.start) % STRIDE, part.stop) for part in box)
        if ct.array[box].size:
            logits = fused._folded_logits(torch.from_numpy(ct.array[box])[None, None].to(self.head.weight.device))
            marks[:, *box] = _unfolded(logits.sigmoid_().mul_(255).byte())[0].cpu().numpy()
        return Marks(*marks)

    def _folded_logits(self, hounsfield: torch.Tensor) -> torch.Tensor:
        count, _, *shape = hounsfield.shape
        depth, height, width = (size // 2 for size in shape)
        cells = hounsfield.reshape(count, depth, 2, height, 2, width, 2).permute(0, 1, 3, 5, 2, 4, 6)
        cells = cells.reshape(count, depth, height, width, 8).movedim(-1, 1)  # Channels-last, which is faster.
        features = self.encode(cells.clamp(-1100, 200).float().add_(750).div_(300))
        features = self.context(features).add_(features)
        features = self.decode(features)
        return self.head(features)


def _unfolded(cells: torch.Tensor) -> torch.Tensor:
    count, _, *shape = cells.shape
    voxels = cells.unflatten(1, (-1, 2, 2, 2)).permute(0, 1, 5, 2, 6, 3, 7, 4)
    return voxels.reshape(count, -1, *(2 * size for size in shape))


def _layer(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> list[nn.Module]:
    convolution = nn.Conv3d(inputs, outputs, size, stride, (size - 1) // 2, bias=False)
    return [convolution, nn.BatchNorm3d(outputs), nn.ReLU(inplace=True)]
