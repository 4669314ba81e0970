"""The lumen of the airways, from the trachea outwards."""

from functools import reduce

import cc3d
import cv2
import numpy as np

from hilum.chest.geometry.filters import dilate, erode, largest_near
from hilum.chest.geometry.skeleton import STEPS, Skeleton, VoxelGraph
from hilum.core.errors import RefusedError
from hilum.core.volume import Volume

FAINTEST, LUMEN, BRONCHUS = 0.16, 0.59, 0.75
"""Probabilities: the least that may bridge a gap, that of lumen, and that which a branch must reach in its middle."""
SPUR_MM = 3.0
MIN_STRAIGHTNESS = 0.9
MAX_LUMEN_HU = -700
MAX_SECTION_MM2 = 1200
MAX_WIDTH_MM = 70
MIN_CORE_ML = 0.3
ABOVE_AIR_HU = (200, 150, 100, 60)
"""Thresholds to grow by, over the trachea's own value; the first that does not leak is taken."""
MAX_GROWTH_ML = 30
HU_PER_LEVEL = 4
CHUNK = 1 << 16

# The nine planes of a cube's symmetry each hold four of the steps, that is, eight rays.
PLANES = [np.flatnonzero(STEPS @ normal == 0) for normal in STEPS if np.abs(normal).sum() < 3]


def find_airways(ct: Volume, lungs: np.ndarray, marks: np.ndarray) -> Skeleton:
    """Follows the network's airway `marks`, 0 to 255, on a canonical grid of about 1 mm.

    Raises:
        RefusedError: If there is no trachea to start from.
    """
    core = find_wide_airways(ct, lungs)
    marks = np.where(dilate(core, 1), np.uint8(255), marks)
    parts = cc3d.connected_components(marks > int(255 * FAINTEST))
    graph = VoxelGraph.of(parts == parts.ravel()[core.argmax()], ct.geometry)
    graph = graph.subset(_worth_following(graph, _top(graph, core), marks))
    tree = Skeleton.trace(graph, _top(graph, core)).without_spurs(SPUR_MM)
    return tree.without(_leaks(tree, core, marks), keep_voxels=False).without_spurs(SPUR_MM)


def _top(graph: VoxelGraph, core: np.ndarray) -> np.ndarray:
    """The positions in the graph of the trachea's highest slice."""
    inside = np.flatnonzero(core.ravel()[graph.voxels])
    slices = graph.voxels[inside] // core[0].size
    return inside[slices == slices.max()]


def _worth_following(graph: VoxelGraph, roots: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """Voxels on paths whose sure stretches make up for the doubtful ones before them."""
    own, best = (values.ravel()[graph.voxels] / 255 for values in (marks, largest_near(marks, 1)))
    _, paths = graph.shortest_paths(roots, own**-2)
    gains = (own / LUMEN - 1) * np.where(own > LUMEN, 1, 1.5)
    # The marks are wider than a thin bronchus, and would join it to its neighbours. So their flanks only bridge.
    flanks = 1.06 - own > 2.5 * (1.06 - best)
    gains[flanks] = np.minimum(gains[flanks], -0.01)
    return paths.spread(paths.best_path(gains, credit=5) > 0, np.logical_and)


def _leaks(tree: Skeleton, core: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """Nodes from which on the tree is not what a bronchus is: clearly marked, straight, and narrowing."""
    forest, peaks = tree.forest, np.zeros(len(tree.points))
    np.maximum.at(peaks, tree.owners, marks.ravel()[tree.graph.voxels] / 255)
    wide = tree.node_means(core.ravel()[tree.graph.voxels]) > 0.1
    marked = np.maximum((peaks - BRONCHUS) / (1 - BRONCHUS), -1.5)
    behind, depths = forest.ancestors(8), forest.spread(tree.steps)
    straightness = np.linalg.norm(tree.points - tree.points[behind], axis=1) / np.maximum(depths - depths[behind], 1e-3)
    winding = 4 * np.maximum(MIN_STRAIGHTNESS - straightness, 0) * ~wide[behind]
    calibres = np.where(wide & (depths < 30), np.inf, np.maximum(tree.radii, tree.radii[forest.upstream]))
    widening = np.maximum(tree.radii - 1.2 * forest.spread(calibres, np.minimum).clip(1.3) - 0.6, 0)
    return forest.best_path(np.where(wide, 1, marked - winding - widening), credit=3) <= 0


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
    for index, plane in enumerate(ct.array[::2]):
        _, parts, statistics, _ = cv2.connectedComponentsWithStats((plane < MAX_LUMEN_HU).view(np.uint8))
        width, height, area = (statistics[:, 2:] * [pixel_mm, pixel_mm, pixel_mm**2]).T
        compact = (area < MAX_SECTION_MM2) & (area > width * height / 4) & (np.maximum(width, height) < MAX_WIDTH_MM)
        compact[0] = False
        pair = slice(2 * index, 2 * index + 2)
        islands[pair] = compact.take(parts) & (ct.array[pair] < MAX_LUMEN_HU)
    parts = cc3d.connected_components(erode(islands, 2))
    depth, height, width = parts.shape
    middle = np.s_[depth // 2 :, height // 8 : -height // 8, width // 8 : -width // 8]
    sizes = np.bincount(parts[middle][(parts[middle] > 0) & ~lungs[middle]], minlength=1)
    if sizes.max() * ct.geometry.voxel_ml < MIN_CORE_ML:
        raise RefusedError("the scan does not show the trachea")
    return parts == sizes.argmax()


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
