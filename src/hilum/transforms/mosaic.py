"""Mosaic: each picture of a batch becomes a patchwork of four, with the boxes that stay in view."""

import torch
from torch import Tensor

_LEAST_SHARE_IN_VIEW = 0.25
_LEAST_SIDE_PIXELS = 3


def mosaic(images: Tensor, boxes: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Cut each picture at a random point, and fill its four parts from random windows of four pictures.

    Args:
        images: (batch, channels, height, width).
        boxes: (batch, slots, 4) as x0, y0, x1, y1 in pixels.
        labels: (batch, slots); 0 marks an empty slot.

    Returns:
        The same three, with four times the slots.
    """
    count, _, height, width = images.shape
    device = images.device
    size = torch.stack([torch.full((count, 1), side, device=device) for side in (width, height)], dim=-1)
    part = torch.arange(4, device=device)
    is_second = torch.stack([part % 2, part // 2], dim=-1).bool()  # right, lower
    cut = (size * (0.25 + 0.5 * torch.rand(count, 1, 2, device=device))).long()
    start, end = torch.where(is_second, cut, 0), torch.where(is_second, size, cut)
    shift = ((size - end + start) * torch.rand(count, 4, 2, device=device)).long() - start
    source = (torch.arange(count, device=device)[:, None] + part) % count

    x, y = torch.arange(width, device=device), torch.arange(height, device=device)[:, None]
    part_of_pixel = ((x >= cut[..., :1]) + 2 * (y >= cut[..., 1:])).flatten(1)
    offset = ((source * height + shift[..., 1]) * width + shift[..., 0]).gather(1, part_of_pixel)
    pixels = images.transpose(0, 1).flatten(1)[:, offset + (y * width + x).flatten()]

    moved = boxes[source] - shift.repeat(1, 1, 2)[:, :, None]
    clipped = moved.maximum(start.repeat(1, 1, 2)[:, :, None]).minimum(end.repeat(1, 1, 2)[:, :, None])
    sides, whole_sides = (corners[..., 2:] - corners[..., :2] for corners in (clipped, moved))
    share_across, share_down = (sides / whole_sides.clamp(min=1)).unbind(-1)
    kept = (share_across * share_down >= _LEAST_SHARE_IN_VIEW) & (sides.amin(-1) >= _LEAST_SIDE_PIXELS)
    patchworks = pixels.transpose(0, 1).unflatten(2, (height, width))
    return patchworks, clipped.flatten(1, 2), (labels[source] * kept).flatten(1)
