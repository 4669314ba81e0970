"""The lumen of the airways, from the trachea outwards."""

import cc3d
import numpy as np

from hilum.chest.filters import dilate, erode, largest_near, smallest_near, without_specks
from hilum.chest.lumen import ring_contrast, wall_height
from hilum.chest.skeleton import Skeleton, VoxelGraph
from hilum.chest.trachea import find_wide_airways
from hilum.core.volume import Volume, bounding_box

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
