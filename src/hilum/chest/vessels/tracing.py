"""The vessels' voxels, and their trees, which are rooted at the hila."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from hilum.chest.geometry.filters import Curvature, dilate, erode, largest_near, smallest_near, smooth, without_specks
from hilum.chest.geometry.forest import Forest
from hilum.chest.geometry.grid import points_of, resize_labels
from hilum.chest.geometry.skeleton import Skeleton, VoxelGraph
from hilum.core.volume import Volume

BLOOD_HU = 50
DENSE_HU = -400
FAINT_HU, CLEAR_HU = 130, 260
"""How far a vessel must rise above the lung around it to be noticed, and to be followed."""
WIDEST_RADIUS = 5
"""Voxels. Anything wider is a mass or consolidation, unless it lies at the hilum."""
HILAR_VOXELS = 14
OPACITY_SHARE = 0.45
"""More soft tissue than this within a few voxels is more than vessels make, away from the hilum."""
OPAQUE_HU = -550


class BrightShapes(NamedTuple):
    """Masks of what stands out in the lungs, bronchial walls included.

    Attributes:
        faint: Tubes, down to the faintest twigs; `clear` are those that can be followed.
        dense: Soft tissue.
        rim: Dense voxels at over half the height of the nearest peak.
        opacities: Masses and consolidation, and also the great vessels.
    """

    faint: np.ndarray
    clear: np.ndarray
    dense: np.ndarray
    rim: np.ndarray
    opacities: np.ndarray


def find_bright_shapes(hu: np.ndarray, blurred: np.ndarray, lungs: np.ndarray) -> BrightShapes:
    hu = np.minimum(smooth(hu, 0.5), BLOOD_HU)
    background = largest_near(smallest_near(hu, WIDEST_RADIUS), WIDEST_RADIUS)
    height, aerated = hu - background, background < OPAQUE_HU
    peaks = (height > largest_near(height, 1) >> 1) & erode(lungs, 1)
    tubes = peaks & (height > FAINT_HU)
    voxels = np.flatnonzero(tubes)
    largest, middle, _ = Curvature.at(blurred, voxels).eigenvalues
    tubes.ravel()[voxels] = (middle > 12) & (middle > largest / 4)
    dense = (hu > DENSE_HU) & lungs
    opacities = dilate(smooth(dense.view(np.uint8) * np.uint8(255), 4) > 255 * OPACITY_SHARE, 3) | ~aerated
    return BrightShapes(tubes, tubes & (height > CLEAR_HU), dense, dense & peaks, opacities)


def vessel_masks(shapes: BrightShapes, airways: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The vessels that can be followed, and all vessels, given the lumen of the airways."""
    off_wall = ~dilate(airways, 1)
    well_off_wall = erode(off_wall, 1)
    halved = np.ascontiguousarray(erode(airways, 1)[::2, ::2, ::2])
    clear_lung = ~shapes.opacities | resize_labels(dilate(halved, HILAR_VOXELS // 2), airways.shape).view(bool)
    # The Hessian is flat inside wide vessels, so those are found by their bulk.
    core = (dilate(erode(shapes.dense & off_wall, 1), 1) | shapes.clear & well_off_wall) & clear_lung
    clear = without_specks(core | dilate(core, 1) & shapes.rim & off_wall, 40)
    return clear, without_specks(clear | shapes.faint & well_off_wall, 25)


HILUM_MM = 35.0
ROOTS_APART_MM = 3.0
CALIBRE_POWER = 8
"""So high that a path would rather go far round than through the neck where two vessels touch."""


class VesselTree(NamedTuple):
    """The centrelines, and for each node a `calibre` from 0 to 1 that grows with width and brightness."""

    skeleton: Skeleton
    calibres: np.ndarray


def trace_vessels(mask: np.ndarray, blurred: Volume, lungs: np.ndarray, hila: np.ndarray) -> VesselTree:
    """Traces a mask that is not empty; `hila` are (N, 3) points near which the vessels enter the lungs."""
    graph = VoxelGraph.of(mask, blurred.geometry)
    bulk = smooth(mask.view(np.uint8) * np.uint8(255), 1.8).ravel()[graph.voxels] / 255
    brightness = blurred.array.ravel()[graph.voxels] + 950
    calibres = np.clip(brightness / np.percentile(brightness, 97), 0.05, 1) * (0.5 + bulk) / 1.5
    at_edge = ~erode(lungs, 2).ravel()[graph.voxels]
    _, paths = graph.shortest_paths(_roots(graph, calibres, at_edge, hila), calibres**-CALIBRE_POWER)

    # Paths that end within a vessel's own width only fill it; the others are its centreline.
    long = paths.best_path(np.ones(len(paths))) >= 3 + 6 * bulk
    central = paths.gather(long | (paths.parents < 0), np.logical_or)
    owners = paths.inherit(np.cumsum(central) * central) - 1
    parents = paths.parents[central]
    points = graph.points[central]
    outside = KDTree(points_of(dilate(mask, 1) & ~mask, graph.geometry), balanced_tree=False)
    radii = outside.query(points, k=3)[0].mean(axis=1) - 0.25 * graph.geometry.spacing.mean()
    forest = Forest(np.where(parents < 0, -1, owners[np.maximum(parents, 0)]))
    return VesselTree(Skeleton(forest, points, radii, graph, owners), calibres[central])


def _roots(graph: VoxelGraph, calibres: np.ndarray, at_edge: np.ndarray, hila: np.ndarray) -> np.ndarray:
    """Where wide vessels cross the lung's edge at the hilum, and for every other piece its most central voxel."""
    hilar = KDTree(hila)
    entries = np.flatnonzero(at_edge & (calibres > 0.7))
    entries = entries[hilar.query(graph.points[entries])[0] < HILUM_MM]
    first, second = entries[KDTree(graph.points[entries]).query_pairs(ROOTS_APART_MM, output_type="ndarray")].T
    entries = np.setdiff1d(entries, np.where(calibres[first] < calibres[second], first, second))
    pieces = graph.components()
    loose = np.flatnonzero(~np.isin(pieces, pieces[entries]))
    loose = loose[np.argsort(hilar.query(graph.points[loose])[0] - 30 * calibres[loose])]
    return np.concatenate([entries, loose[np.unique(pieces[loose], return_index=True)[1]]])
