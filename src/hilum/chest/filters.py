"""3D filters made of OpenCV's 2D ones, which are many times faster than scipy's. Sizes are in voxels."""

from collections.abc import Iterable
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
