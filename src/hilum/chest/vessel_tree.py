"""The vessels as trees, rooted at the hila, that keep to the bright middle of each vessel."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from hilum.chest.filters import dilate, erode, smooth
from hilum.chest.forest import Forest
from hilum.chest.grid import points_of
from hilum.chest.skeleton import Skeleton, VoxelGraph
from hilum.core.volume import Volume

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
