"""The lumen of the airways, from the trachea outwards."""

from functools import reduce

import cc3d
import cv2
import numpy as np
from scipy import ndimage

from hilum.chest.geometry.filters import dilate, erode, largest_near, smallest_near, without_specks
from hilum.chest.geometry.skeleton import STEPS, Skeleton, VoxelGraph, spokes
from hilum.core.errors import RefusedError
from hilum.core.volume import Volume, bounding_box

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


LUMEN_HU = -500
MIN_WALL_HU = 60
NOISE_PERCENTILE = 98.5
"""A wall counts if it is higher than this share of what the lung's own texture scores."""
SPUR_MM = 3.0
MEDIUM_BRONCHI_VOXELS = 20
FAINTEST_LUMEN = 0.7
BRIDGE_HU, BRIDGE_STRENGTH = -450, 0.45
MIN_STRAIGHTNESS = 0.9


def find_airways(ct: Volume, lungs: np.ndarray, walls: np.ndarray) -> Skeleton:
    """Follows the airways on a canonical grid of about 1 mm, given each voxel's `wall_height`.

    Raises:
        RefusedError: If there is no trachea to start from.
    """
    core = find_wide_airways(ct, lungs)
    inner = erode(lungs, 4)
    texture = walls[::2, ::2, ::2][inner[::2, ::2, ::2]]
    noise = max(float(np.percentile(texture, NOISE_PERCENTILE)) if texture.size else 0, MIN_WALL_HU)
    graph, strengths = _candidates(ct, core, inner, walls, noise)
    graph = graph.subset(_worth_following(graph, _top(graph, core), strengths))
    tree = Skeleton.trace(graph, _top(graph, core)).without_spurs(SPUR_MM)
    return tree.without(_leaks(tree, ct, core, noise), keep_voxels=False).without_spurs(SPUR_MM)


def _candidates(
    ct: Volume, core: np.ndarray, inner: np.ndarray, walls: np.ndarray, noise: float
) -> tuple[VoxelGraph, np.ndarray]:
    """Voxels that may be lumen or may bridge a gap in it, and their walls' height as a multiple of `noise`."""
    hu = ct.array
    walls, wide, bridgeable = walls.copy(), core.copy(), inner.copy()
    box = bounding_box(core, MEDIUM_BRONCHI_VOXELS)
    wide[box] |= dilate(core[box], 2) & (hu[box] < -700) & (hu[box] < smallest_near(hu[box], 2) + 300)
    bridgeable[box] = ~dilate(core[box], 5)  # Next to a wide airway, a gap is its wall.
    # Long rays span the middling bronchi, but also pockets of lung at the hilum; those are less dark.
    walls[box] = np.maximum(walls[box], (wall_height(hu[box], 8) - 200) * (hu[box] < np.median(hu[core]) + 80))
    walls[wide] = np.maximum(walls[wide], 400)
    # Keeping to the darker half of each lumen keeps the tree off its walls, and out of the lung beyond them.
    lumen = (walls > int(FAINTEST_LUMEN * noise)) & (hu < LUMEN_HU) & (walls > largest_near(walls, 2) * 9 // 20)
    lumen = without_specks(lumen | wide, 8)
    bridges = dilate(lumen & (walls > int(noise)), 1) & (hu < BRIDGE_HU) & bridgeable
    parts = cc3d.connected_components(lumen | bridges)
    graph = VoxelGraph.of(parts == parts.ravel()[core.argmax()], ct.geometry)
    return graph, np.where(lumen.ravel()[graph.voxels], walls.ravel()[graph.voxels] / noise, BRIDGE_STRENGTH)


def _top(graph: VoxelGraph, core: np.ndarray) -> np.ndarray:
    """The positions in the graph of the trachea's highest slice."""
    inside = np.flatnonzero(core.ravel()[graph.voxels])
    slices = graph.voxels[inside] // core[0].size
    return inside[slices == slices.max()]


def _worth_following(graph: VoxelGraph, roots: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    """Voxels on paths whose strong stretches make up for the weak ones before them."""
    _, paths = graph.shortest_paths(roots, 1 / np.minimum(strengths, 1.5))
    gains = np.where(strengths > 1, np.minimum(strengths - 1, 1), 3 * (strengths - 1))
    return paths.spread(paths.best_path(gains, credit=7) > 0, np.logical_and)


def _leaks(tree: Skeleton, ct: Volume, core: np.ndarray, noise: float) -> np.ndarray:
    """Nodes from which on the tree is not what a bronchus is: walled all round, straight, and narrowing."""
    forest = tree.forest
    wide = tree.node_means(core.ravel()[tree.graph.voxels]) > 0.1
    contrast = np.maximum(ring_contrast(ct, tree.points, tree.directions()), 1)
    walled = np.clip(np.log2(contrast / noise), -1.5, 1)
    behind, depths = forest.ancestors(8), forest.spread(tree.steps)
    straightness = np.linalg.norm(tree.points - tree.points[behind], axis=1) / np.maximum(depths - depths[behind], 1e-3)
    winding = 8 * np.maximum(MIN_STRAIGHTNESS - straightness, 0) * ~wide[behind]
    calibres = np.where(wide & (depths < 30), np.inf, np.maximum(tree.radii, tree.radii[forest.upstream]))
    widening = 2 * np.maximum(tree.radii - 1.2 * forest.spread(calibres, np.minimum).clip(1.3) - 0.6, 0)
    return forest.best_path(np.where(wide, 1, walled - winding - widening), credit=5) <= 0
