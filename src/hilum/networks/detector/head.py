"""The decoupled, anchor-free head, and how its outputs become boxes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from hilum.networks.detector.blocks import ConvUnit

STRIDES = (8, 16, 32)
BINS = 16
"""Each side of a box is a distribution over this many distances from its cell, one stride apart."""


class Cells(NamedTuple):
    """The output cells of all levels, finest level first."""

    centres: Tensor
    """(cells, 2): x and y in input pixels."""
    strides: Tensor
    """(cells, 1)."""


def grid_cells(height: int, width: int, device: torch.device) -> Cells:
    """Lay out the cells for an input of this size in pixels."""
    centres, strides = [], []
    for stride in STRIDES:
        rows, columns = (torch.arange(side // stride, device=device) for side in (height, width))
        level = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=-1).flatten(0, 1)
        centres.append((level + 0.5) * stride)
        strides.append(torch.full_like(centres[-1][:, :1], stride))
    return Cells(torch.cat(centres), torch.cat(strides))


class BoxDecoder(nn.Module):
    """Takes the expected distance to each side of a box."""

    def __init__(self) -> None:
        super().__init__()
        self.bin_distances = nn.Parameter(torch.arange(float(BINS)), requires_grad=False)

    def forward(self, side_logits: Tensor, cells: Cells) -> Tensor:
        """Turn (..., cells, 4 * BINS) logits into (..., cells, 4) boxes as x0, y0, x1, y1 in input pixels."""
        shares = side_logits.float().unflatten(-1, (4, BINS)).softmax(-1)
        distances = (shares * self.bin_distances).sum(-1) * cells.strides
        return torch.cat([cells.centres - distances[..., :2], cells.centres + distances[..., 2:]], dim=-1)


class Head(nn.Module):
    """A box branch and a class branch on each level."""

    def __init__(self, level_channels: Sequence[int], classes: int) -> None:
        super().__init__()
        box_width = max(4 * BINS, level_channels[0] // 4)
        class_width = max(level_channels[0], min(classes, 100))
        self.box_branches = nn.ModuleList(_branch(channels, box_width, 4 * BINS, 1.0) for channels in level_channels)
        self.class_branches = nn.ModuleList(
            # Starts out expecting five objects in a picture of 640 pixels, so the background does not swamp the loss.
            _branch(channels, class_width, classes, math.log(5 / classes / (640 / stride) ** 2))
            for channels, stride in zip(level_channels, STRIDES, strict=True)
        )

    def forward(self, levels: Sequence[Tensor]) -> Tensor:
        """Return logits of shape (batch, cells, 4 * BINS + classes)."""
        outputs = [
            torch.cat([box_branch(level), class_branch(level)], dim=1).permute(0, 2, 3, 1).flatten(1, 2)
            for level, box_branch, class_branch in zip(levels, self.box_branches, self.class_branches, strict=True)
        ]
        return torch.cat(outputs, dim=1)


def _branch(in_channels: int, width: int, out_channels: int, bias: float) -> nn.Sequential:
    output = nn.Conv2d(width, out_channels, 1)
    nn.init.constant_(output.bias, bias)  # type: ignore[arg-type]
    return nn.Sequential(ConvUnit(in_channels, width, 3), ConvUnit(width, width, 3), output)
