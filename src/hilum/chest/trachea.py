"""The wide airways, which plain thresholds find: the trachea, and the bronchi as far as they hold pure air."""

import cc3d
import cv2
import numpy as np

from hilum.chest.filters import erode
from hilum.core.errors import RefusedError
from hilum.core.volume import Volume

MAX_LUMEN_HU = -700
MAX_SECTION_MM2 = 1200
MAX_WIDTH_MM = 70
MIN_CORE_ML = 0.3
ABOVE_AIR_HU = (200, 150, 100, 60)
"""Thresholds to grow by, over the trachea's own value; the first that does not leak is taken."""
MAX_GROWTH_ML = 30


def find_wide_airways(ct: Volume, lungs: np.ndarray) -> np.ndarray:
    """The core of their lumen, a voxel or two short of the wall."""
    trachea = _trachea(ct, lungs)
    seed = np.flatnonzero(trachea)[0]
    air = np.median(ct.array[trachea])
    for excess in ABOVE_AIR_HU:
        parts = cc3d.connected_components(erode(ct.array < int(air + excess), 1) | trachea, connectivity=6)
        grown = parts == parts.ravel()[seed]
        if np.count_nonzero(grown & ~trachea) * ct.geometry.voxel_ml < MAX_GROWTH_ML:
            return grown
    return trachea


def _trachea(ct: Volume, lungs: np.ndarray) -> np.ndarray:
    """The largest stack of small, compact islands of air beside the lungs, in the upper middle of the chest."""
    pixel_mm = ct.geometry.spacing[1:].mean()
    islands = np.zeros(ct.array.shape, bool)
    for index, plane in enumerate(ct.array):
        _, parts, statistics, _ = cv2.connectedComponentsWithStats((plane < MAX_LUMEN_HU).view(np.uint8))
        width, height, area = (statistics[:, 2:] * [pixel_mm, pixel_mm, pixel_mm**2]).T
        compact = (area < MAX_SECTION_MM2) & (area > width * height / 4) & (np.maximum(width, height) < MAX_WIDTH_MM)
        compact[0] = False
        islands[index] = compact.take(parts)
    parts = cc3d.connected_components(erode(islands, 2))
    depth, height, width = parts.shape
    middle = np.s_[depth // 2 :, height // 8 : -height // 8, width // 8 : -width // 8]
    sizes = np.bincount(parts[middle][(parts[middle] > 0) & ~lungs[middle]], minlength=1)
    if sizes.max() * ct.geometry.voxel_ml < MIN_CORE_ML:
        raise RefusedError("the scan does not show the trachea")
    return parts == sizes.argmax()
