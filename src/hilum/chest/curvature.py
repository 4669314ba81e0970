"""The Hessian of an image at chosen voxels only, which tells tubes from sheets."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Curvature:
    """Negated second derivatives in array axes, so that bright structures are positive; each is (N,)."""

    zz: np.ndarray
    yy: np.ndarray
    xx: np.ndarray
    zy: np.ndarray
    zx: np.ndarray
    yx: np.ndarray

    @classmethod
    def at(cls, image: np.ndarray, voxels: np.ndarray) -> Curvature:
        """Central differences of a smooth float32 image at flat indices."""
        z, y, x = image.shape[1] * image.shape[2], image.shape[2], 1

        def pair(offset: int) -> np.ndarray:
            return image.take(voxels + offset, mode="clip") + image.take(voxels - offset, mode="clip")

        centre = pair(0)
        straight = [centre - pair(axis) for axis in (z, y, x)]
        return cls(*straight, *[(pair(a - b) - pair(a + b)) / 4 for a, b in ((z, y), (z, x), (y, x))])

    def subset(self, kept: np.ndarray) -> Curvature:
        return Curvature(*(part[kept] for part in (self.zz, self.yy, self.xx, self.zy, self.zx, self.yx)))

    @cached_property
    def eigenvalues(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Largest first, by the trigonometric solution of the cubic."""
        mean = (self.zz + self.yy + self.xx) / 3
        zz, yy, xx, zy, zx, yx = self.zz - mean, self.yy - mean, self.xx - mean, self.zy, self.zx, self.yx
        spread = np.sqrt((zz**2 + yy**2 + xx**2 + 2 * (zy**2 + zx**2 + yx**2)) / 6) + 1e-6
        determinant = zz * (yy * xx - yx**2) - zy * (zy * xx - yx * zx) + zx * (zy * yx - yy * zx)
        angle = np.arccos(np.clip(determinant / (2 * spread * spread**2), -1, 1)) / 3
        largest = mean + 2 * spread * np.cos(angle)
        smallest = mean + 2 * spread * np.cos(angle + 2 * np.pi / 3)
        return largest, 3 * mean - largest - smallest, smallest

    def normals(self) -> np.ndarray:
        """(N, 3) unit eigenvectors of the largest eigenvalue: across a sheet."""
        _, middle, smallest = self.eigenvalues
        matrix = np.array([[self.zz, self.zy, self.zx], [self.zy, self.yy, self.yx], [self.zx, self.yx, self.xx]])
        identity = np.eye(3, dtype=np.float32)[..., None]
        # By Cayley-Hamilton, every column of this product lies along the remaining eigenvector.
        product = np.einsum("ijn,jkn->ikn", matrix - middle * identity, matrix - smallest * identity)
        vectors = product[:, np.einsum("iin->in", product).argmax(axis=0), np.arange(len(middle))].T
        return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)
