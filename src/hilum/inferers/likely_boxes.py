"""Runs the detector without placing the boxes that would be dropped anyway."""

from functools import lru_cache
from typing import Any

import torch
from monai.inferers import Inferer
from torch import Tensor, nn

from hilum.networks.detector.head import Cells, grid_cells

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

    def __call__(self, inputs: Tensor, network: Any, *args: Any, **kwargs: Any) -> list[Tensor]:
        """For each picture, (4 + classes, cells)."""
        if not hasattr(network, "pyramid"):  # Another `network_def` with the same output.
            return list(network(inputs))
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
        return [found[owners == index].T for index in range(len(inputs))]


def _side_logits(box_branch: nn.Module, level: Tensor, picture: Tensor, cell: Tensor) -> Tensor:
    row, column = cell // level.shape[-1], cell % level.shape[-1]
    top = max(int(row.min()) - _BRANCH_REACH, 0)
    height = -(-(int(row.max()) + _BRANCH_REACH + 1 - top) // _BAND_ROWS) * _BAND_ROWS
    top = max(min(top, level.shape[-2] - height), 0)
    return box_branch(level[:, :, top : top + height])[picture, :, row - top, column]
