"""Voxels that lie on a fissure: faint bright sheets whose neighbours face the same way."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hilum.chest.curvature import Curvature
from hilum.chest.skeleton import VoxelGraph
from hilum.core.volume import Volume

P = dict(t=2.5, k=1.5, c=0.985, n=60)


@dataclass(frozen=True)
class FissurePoints:
    """(N, 3) LPS points, their unit normals, and the voxel count of the patch that each belongs to."""

    points: np.ndarray
    normals: np.ndarray
    patch_sizes: np.ndarray

    def subset(self, kept: np.ndarray) -> FissurePoints:
        return FissurePoints(self.points[kept], self.normals[kept], self.patch_sizes[kept])


def find_fissure_points(blurred: Volume, searched: np.ndarray) -> FissurePoints:
    geometry = blurred.geometry
    voxels = np.flatnonzero(searched & (blurred.array < -500))
    kept, normals = [], []
    for part in np.array_split(voxels, len(voxels) // 50_000 + 1):
        curvature = Curvature.at(blurred.array, part)
        largest, middle, smallest = curvature.eigenvalues
        sheet = largest - P["k"] * np.maximum(np.abs(middle), np.abs(smallest)) > P["t"]
        kept.append(part[sheet])
        normals.append(curvature.subset(sheet).normals())
    mask = np.zeros_like(searched)
    mask.ravel()[np.concatenate(kept)] = True
    graph, facing = VoxelGraph.of(mask, geometry), np.concatenate(normals)
    alike = np.abs(np.einsum("ni,ni->n", facing[graph.first], facing[graph.second])) > P["c"]
    patches = graph.components(alike)
    sizes = np.bincount(patches)[patches]
    large = sizes >= P["n"]
    directions = geometry.affine[:3, :3] / geometry.spacing
    return FissurePoints(graph.subset(large).points, facing[large] @ directions.T, sizes[large])
