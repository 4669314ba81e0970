"""Tell the right lung from the left."""

import cc3d
import numpy as np
from scipy import ndimage

from hilum.core.lung_mask import LEFT, RIGHT
from hilum.core.volume import Volume, bounding_box

TISSUE_HU = -300
JUNCTION_HU = -600
"""What the thin line between two touching lungs blurs to."""
SEAM_REACH_MM = 100.0
"""The farthest that the mediastinum, or a lung grown into the other's place, lies from the midline."""
SEAM_SLOPE = 3
"""Columns that the seam may move from one row to the next."""


def assign_sides(lung: np.ndarray, ct: Volume) -> np.ndarray:
    """Label each voxel of a lung mask 1 (right) or 2 (left).

    In every transverse slice a seam runs from front to back through as little lung, and as much tissue, as it can
    while keeping near the body's midline. So it follows the junction lines where the lungs touch, and passes around
    a single lung that has crossed the midline. Lungs may be in several pieces, cut off or missing.

    Args:
        lung: Boolean mask on the grid of `ct`.
        ct: Hounsfield units in canonical orientation.
    """
    labels = np.zeros(lung.shape, np.uint8)
    if not lung.any():
        return labels
    slices, rows, _ = bounding_box(lung)
    step_mm = ct.geometry.spacing[2]
    offset_mm = (np.arange(lung.shape[2]) - _midline(ct.array[slices])) * step_mm
    near = np.flatnonzero(np.abs(offset_mm) <= SEAM_REACH_MM)
    band = (slices, rows, slice(near[0], near[-1] + 1))
    darkness = np.clip((ct.array[band].astype(np.float32) - JUNCTION_HU) / (-950 - JUNCTION_HU), 0, 1)
    cost = ndimage.uniform_filter1d(lung[band] * (0.3 + darkness**2), 3, axis=0)
    cost += 0.25 * (offset_mm[near] / SEAM_REACH_MM).astype(np.float32) ** 2
    seam = near[0] + _cheapest_paths(cost)
    is_left = np.arange(lung.shape[2]) > seam[..., None]
    labels[slices, rows] = lung[slices, rows] * (np.uint8(RIGHT) + is_left)
    _return_strays(labels)
    return labels


def _midline(hounsfield: np.ndarray) -> float:
    """The column halfway between the flanks; unlike a centre of mass, a fluid-filled side does not pull it."""
    thickness = (hounsfield[::4] > TISSUE_HU).sum(axis=(0, 1))
    body = np.flatnonzero(thickness >= 0.4 * np.percentile(thickness, 75))
    return float(body[0] + body[-1]) / 2


def _cheapest_paths(cost: np.ndarray) -> np.ndarray:
    """For (slices, rows, columns) of costs, the column of each slice's cheapest path in each row."""
    count, rows, columns = cost.shape
    moves = np.arange(-SEAM_SLOPE, SEAM_SLOPE + 1)
    # A step pays for every voxel that it crosses, or it would jump over thin tongues of lung.
    price = np.hypot(1, moves)[:, None, None].astype(np.float32)
    total = np.full((count, columns + 2 * SEAM_SLOPE), np.inf, np.float32)
    inner = total[:, SEAM_SLOPE:-SEAM_SLOPE]
    inner[:] = 0
    shifted = np.lib.stride_tricks.sliding_window_view(total, columns, axis=1).transpose(1, 0, 2)
    came_by = np.empty((rows, count, columns), np.int8)
    for row in range(rows):
        options = shifted + price * cost[:, row]
        came_by[row] = options.argmin(axis=0)
        inner[:] = options.min(axis=0)
    paths = np.empty((count, rows), np.intp)
    column = inner.argmin(axis=1)
    for row in reversed(range(rows)):
        paths[:, row] = column
        column = column + moves[came_by[row, np.arange(count), column]]
    return paths


def _return_strays(labels: np.ndarray) -> None:
    """Give back, in place, the small pieces that the seam cut off a much larger lung on the other side."""
    box = bounding_box(labels)
    inside = labels[box]
    pieces = cc3d.connected_components(inside, connectivity=6)
    statistics = cc3d.statistics(pieces)
    sizes = statistics["voxel_counts"]
    largest = sizes[1:].max()
    for piece in np.flatnonzero(sizes[1:] < 0.05 * largest) + 1:
        around = tuple(slice(max(part.start - 1, 0), part.stop + 1) for part in statistics["bounding_boxes"][piece])
        stray = pieces[around] == piece
        neighbours = pieces[around][ndimage.binary_dilation(stray) & ~stray]
        if (sizes[neighbours[neighbours > 0]] >= 0.05 * largest).any():
            inside[around][stray] = RIGHT + LEFT - inside[around][stray][0]
