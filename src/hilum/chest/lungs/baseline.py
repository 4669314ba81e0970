"""How dense a patient's clear lung is: it changes with the breath, and rises from the top to the side lain on."""

import cv2
import numpy as np

from hilum.chest.geometry.filters import resize_planes

BLOCK = 4
"""Voxels are averaged over cubes this wide, so that noise does not count."""
CLEAR_PERCENTILE = 25
MIN_BLOCKS = 20
WIDEST_RISE_HU = 230
"""Of clear lung, above the darkest twentieth of both lungs."""
USUAL_HU, UNIT_HU = -850, 100
LIMITS_HU = (-900, -550)
"""Lung that is darker is emphysema or trapped air, and lung that is denser is not clear."""


def fit_baseline(hounsfield: np.ndarray, lungs: np.ndarray) -> np.ndarray:
    """(2, H) for the coronal planes of a canonical grid of about 1 mm.

    The first row is the density of clear lung, in `UNIT_HU` above `USUAL_HU`: a Theil-Sen line through the darker
    quarter of each plane. The second runs from -1 to 1 across the lungs, towards their denser side.
    """
    shape = tuple(max(size // BLOCK, 1) for size in lungs.shape)
    blocks, inside = (
        resize_planes(planes, len(lungs), shape, cv2.INTER_AREA)
        for planes in (hounsfield, (np.uint8(255) * (plane > 0) for plane in lungs))
    )
    inside, height = inside > 250, lungs.shape[1]
    rows = np.flatnonzero(inside.sum(axis=(0, 2)) >= MIN_BLOCKS)
    if len(rows) < 2:
        return np.zeros((2, height), np.float32)
    densest = max(np.percentile(blocks[inside], 5), LIMITS_HU[0]) + WIDEST_RISE_HU
    levels = np.array([_clear_level(blocks[:, row][inside[:, row]], densest) for row in rows])
    ends, is_clear = rows[[0, -1]], levels < densest
    if is_clear.sum() >= 2:
        rows, levels = rows[is_clear], levels[is_clear]
    first, second = np.triu_indices(len(rows), 1)
    slope = np.median((levels[second] - levels[first]) / (rows[second] - rows[first]))
    places = (np.arange(height) + 0.5) * shape[1] / height - 0.5
    line = np.clip(np.median(levels - slope * rows) + slope * places, *LIMITS_HU)
    across = np.interp(places, ends, (-1, 1))
    is_prone = slope * np.ptp(ends) < -20  # Most patients lie on their back, so a level line counts as that.
    return np.stack([(line - USUAL_HU) / UNIT_HU, -across if is_prone else across], dtype=np.float32)


def _clear_level(blocks: np.ndarray, densest: float) -> float:
    """Where disease fills most of a plane, its darker quarter is diseased too, and only what is spared counts."""
    level, spared = np.percentile(blocks, CLEAR_PERCENTILE), blocks[blocks < densest]
    return float(np.median(spared) if level >= densest and len(spared) >= MIN_BLOCKS else level)
