"""Fast 3D filters, and the Hessian that tells tubes from sheets. Sizes are in voxels."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import cc3d
import cv2
import numpy as np


def smooth(array: np.ndarray, sigma: float) -> np.ndarray:
    """A Gaussian blur, in the array's own type."""
    kernel = cv2.getGaussianKernel(2 * int(np.ceil(2.5 * sigma)) + 1, sigma, cv2.CV_32F)
    result = cv2.sepFilter2D(array.reshape(len(array), -1), -1, np.ones(1, np.float32), kernel).reshape(array.shape)
    for plane in result:
        plane[:] = cv2.sepFilter2D(plane, -1, kernel, kernel)
    return result


def largest_near(array: np.ndarray, radius: int) -> np.ndarray:
    """The maximum over an upright cylinder of `radius` and the same half height."""
    return _morph(array, radius, cv2.MORPH_DILATE)


def smallest_near(array: np.ndarray, radius: int) -> np.ndarray:
    return _morph(array, radius, cv2.MORPH_ERODE)


def dilate(mask: np.ndarray, radius: int) -> np.ndarray:
    return largest_near(mask.view(np.uint8), radius).view(bool)


def erode(mask: np.ndarray, radius: int) -> np.ndarray:
    return smallest_near(mask.view(np.uint8), radius).view(bool)


def resize_planes(
    planes: Iterable[np.ndarray],
    count: int,
    shape: tuple[int, ...],
    shrinking: int = cv2.INTER_LINEAR,
    growing: int = cv2.INTER_LINEAR,
) -> np.ndarray:
    """`count` planes, taken one at a time, as an array of `shape` over the same extent."""

    def resize(image: np.ndarray, height: int, width: int) -> np.ndarray:
        shrinks = height <= image.shape[0] and width <= image.shape[1]
        return cv2.resize(image, (width, height), interpolation=shrinking if shrinks else growing)

    resized = (resize(plane, *shape[1:]).ravel() for plane in planes)
    first = next(resized)
    columns = np.fromiter(chain([first], resized), (first.dtype, first.size), count)
    return resize(columns, shape[0], first.size).reshape(shape)


def without_specks(mask: np.ndarray, min_voxels: int) -> np.ndarray:
    """A sparse mask less its connected pieces of under `min_voxels`."""
    voxels = np.flatnonzero(mask)
    pieces = cc3d.connected_components(mask).ravel()[voxels]
    kept = np.zeros(mask.shape, bool)
    kept.ravel()[voxels] = np.bincount(pieces)[pieces] >= min_voxels
    return kept


def _morph(array: np.ndarray, radius: int, operation: int) -> np.ndarray:
    size = 2 * radius + 1
    disc = (np.hypot(*np.indices((size, size)) - radius) < radius + 0.5).astype(np.uint8)
    result = cv2.morphologyEx(array.reshape(len(array), -1), operation, np.ones((size, 1), np.uint8))
    result = result.reshape(array.shape)
    for plane in result:
        plane[:] = cv2.morphologyEx(plane, operation, disc)
    return result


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


def depths(mask: np.ndarray, limit: int = 15) -> np.ndarray:
    """How far each voxel lies from the nearest one outside the mask, up to `limit`, which is 15 at most."""
    squares = np.empty(mask.shape, np.uint8)
    for plane, square in zip(mask.view(np.uint8), squares, strict=True):
        square[:] = np.minimum(cv2.distanceTransform(plane, cv2.DIST_L2, cv2.DIST_MASK_5), limit) ** 2 + 0.5
    flat = squares.reshape(len(mask), -1)
    least = flat.copy()
    for step in range(1, min(limit, len(mask))):
        further = cv2.add(flat, np.full(1, step**2, float))
        np.minimum(least[step:], further[:-step], out=least[step:])
        np.minimum(least[:-step], further[step:], out=least[:-step])
    return cv2.LUT(least, np.sqrt(np.arange(256, dtype=np.float32))).reshape(mask.shape)
