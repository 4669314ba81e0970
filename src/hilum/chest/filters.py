"""3D filters made of OpenCV's 2D ones, which are many times faster than scipy's. Sizes are in voxels."""

import cv2
import numpy as np


def smooth(array: np.ndarray, sigma: float) -> np.ndarray:
    """A Gaussian blur, in the array's own type."""
    kernel = cv2.getGaussianKernel(2 * int(np.ceil(2.5 * sigma)) + 1, sigma, cv2.CV_32F)
    planes = np.stack([cv2.sepFilter2D(plane, -1, kernel, kernel) for plane in array])
    return cv2.sepFilter2D(planes.reshape(len(planes), -1), -1, np.ones(1, np.float32), kernel).reshape(array.shape)


def largest_near(array: np.ndarray, radius: int) -> np.ndarray:
    """The maximum over an upright cylinder of `radius` and the same half height."""
    size = 2 * radius + 1
    disc = (np.hypot(*np.indices((size, size)) - radius) < radius + 0.5).astype(np.uint8)
    planes = np.stack([cv2.dilate(plane, disc) for plane in array])
    return cv2.dilate(planes.reshape(len(planes), -1), np.ones((size, 1), np.uint8)).reshape(array.shape)


def dilate(mask: np.ndarray, radius: int) -> np.ndarray:
    return largest_near(mask.view(np.uint8), radius).view(bool)


def erode(mask: np.ndarray, radius: int) -> np.ndarray:
    return ~dilate(~mask, radius)


def smallest_near(array: np.ndarray, radius: int) -> np.ndarray:
    return ~largest_near(~array, radius)
