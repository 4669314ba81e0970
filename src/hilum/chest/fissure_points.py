"""Voxels that lie on a fissure: faint bright sheets whose neighbours face the same way."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hilum.chest.curvature import Curvature
from hilum.chest.skeleton import VoxelGraph
from hilum.core.volume import Volume

MAX_HU = -500
MIN_SHEETNESS = 2.5
"""HU a square voxel by which the curvature across a sheet must exceed one and a half times that along it."""
MIN_COSINE = 0.985
MIN_PATCH_VOXELS = 60
CHUNK = 50_000


@dataclass(frozen=True)
class FissurePoints:
    """(N, 3) LPS points, their unit normals, and the voxel count of the patch that each belongs to."""

    points: np.ndarray
    normals: np.ndarray
    patch_sizes: np.ndarray

    def subset(self, kept: np.ndarray) -> FissurePoints:
        return FissurePoints(self.points[kept], self.normals[kept], self.patch_sizes[kept])


def find_fissure_points(blurred: Volume, searched: np.ndarray) -> FissurePoints:
    """Searches a CT that was blurred by about a voxel, where `searched` is true."""
    voxels = np.flatnonzero(searched & (blurred.array < MAX_HU))
    sheets, normals = np.zeros(searched.shape, bool), []
    for part in np.array_split(voxels, len(voxels) // CHUNK + 1):  # Pieces that stay in the cache are faster.
        curvature = Curvature.at(blurred.array, part)
        largest, middle, smallest = curvature.eigenvalues
        flat = largest - 1.5 * np.maximum(np.abs(middle), np.abs(smallest)) > MIN_SHEETNESS
        sheets.ravel()[part] = flat
        normals.append(curvature.subset(flat).normals())
    graph, facing = VoxelGraph.of(sheets, blurred.geometry), np.concatenate(normals)
    patches = graph.components(np.abs(np.einsum("ni,ni->n", facing[graph.first], facing[graph.second])) > MIN_COSINE)
    sizes = np.bincount(patches)[patches]
    large = sizes >= MIN_PATCH_VOXELS
    directions = blurred.geometry.affine[:3, :3] / blurred.geometry.spacing
    return FissurePoints(graph.subset(large).points, facing[large] @ directions.T, sizes[large])
