"""How much each voxel looks like the inside of a bronchus: air with a wall all round it."""

from functools import reduce

import numpy as np
from scipy import ndimage

from hilum.chest.skeleton import STEPS, spokes
from hilum.core.volume import Volume

HU_PER_LEVEL = 4
CHUNK = 1 << 16

# The nine planes of a cube's symmetry each hold four of the steps, that is, eight rays.
PLANES = [np.flatnonzero(STEPS @ normal == 0) for normal in STEPS if np.abs(normal).sum() < 3]


def wall_height(hu: np.ndarray, radius: float) -> np.ndarray:
    """By how many HU each voxel is darker than the weakest part of the best ring around it.

    Eight rays of `radius` voxels leave each voxel in each of nine planes. A ring is as high as the lowest of its
    rays' peaks, so it needs a wall on every side: a gap between vessels scores nothing.
    """
    levels = (np.clip(hu, -1024, -4) // HU_PER_LEVEL + 256).astype(np.uint8).ravel()
    offsets = STEPS @ [hu.shape[1] * hu.shape[2], hu.shape[2], 1]
    counts = np.ceil(radius / np.linalg.norm(STEPS, axis=1)).astype(int)
    rays = [offset * np.arange(1, count + 1) for offset, count in zip(offsets, counts, strict=True)]
    margin = max(ray[-1] for ray in rays)
    padded = np.pad(levels, margin)
    rings = levels.copy()
    for start in range(0, len(levels), CHUNK):  # Pieces that stay in the cache are several times faster.
        ring = rings[start : start + CHUNK]
        peaks = [
            [
                reduce(np.maximum, [padded[at : at + len(ring)] for at in margin + start + side * ray])
                for side in (1, -1)
            ]
            for ray in rays
        ]
        walls = [np.minimum(*pair) for pair in peaks]
        for plane in PLANES:
            np.maximum(ring, reduce(np.minimum, [walls[index] for index in plane]), out=ring)
    return ((rings - levels).astype(np.int16) * HU_PER_LEVEL).reshape(hu.shape)


def ring_contrast(ct: Volume, points: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """`wall_height` made strict, for (N, 3) points of a centreline: the wall must be round about `directions`."""
    radii = np.array([0, 1.0, 1.7, 2.4, 3.1, 3.8, 4.6, 5.4])[:, None, None, None]
    along = np.array([-1.2, 0, 1.2])[:, None, None, None, None] * directions
    indices = ct.geometry.to_index(points + radii * spokes(directions) + along)
    hu = ndimage.map_coordinates(ct.array, np.moveaxis(indices, -1, 0), np.float32, order=1, mode="nearest").mean(
        axis=0
    )
    walls = np.maximum(hu[1:-1], hu[2:])
    return np.sort(walls, axis=1)[:, 1].max(axis=0) - hu[0, 0]
