"""Runs the detector without placing the boxes that would be dropped anyway."""

from typing import Any

import torch
from monai.inferers import Inferer
from torch import Tensor

from hilum.networks.detector.head import Cells, grid_cells


class LikelyBoxInferer(Inferer):
    """Gives the detector's own output, but only for the cells that reach `least_score`.

    A level with no such cell skips its box branch, which on the finest level is a tenth of the whole network.
    """

    def __init__(self, least_score: float) -> None:
        super().__init__()
        self.least_score = least_score

    def __call__(self, inputs: Tensor, network: Any, *args: Any, **kwargs: Any) -> list[Tensor]:
        """For each picture, (4 + classes, cells)."""
        if not hasattr(network, "pyramid"):  # Another `network_def` with the same output.
            return list(network(inputs))
        levels, head = network.pyramid(inputs), network.head
        cells = grid_cells(inputs.shape[-2], inputs.shape[-1], inputs.device)
        pictures, rows, first_cell = [], [], 0
        for level, box_branch, class_branch in zip(levels, head.box_branches, head.class_branches, strict=True):
            scores = class_branch(level).flatten(2).float().sigmoid()
            picture, cell = (scores.amax(1) >= self.least_score).nonzero().T
            boxes = scores.new_zeros(0, 4)
            if len(cell):
                chosen = Cells(cells.centres[first_cell + cell], cells.strides[first_cell + cell])
                boxes = network.decoder(box_branch(level).flatten(2)[picture, :, cell], chosen)
            pictures.append(picture)
            rows.append(torch.cat([boxes, scores[picture, :, cell]], dim=1))
            first_cell += scores.shape[-1]
        owners, found = torch.cat(pictures), torch.cat(rows)
        return [found[owners == index].T for index in range(len(inputs))]
