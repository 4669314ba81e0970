"""Open curves as (n, 2) arrays of x, y in pixels, with pixel centres at whole numbers."""

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d


def arc_lengths(points: np.ndarray) -> np.ndarray:
    """Distance along the curve from its first point to each point."""
    return np.concatenate([[0.0], np.linalg.norm(np.diff(points, axis=0), axis=1).cumsum()])


def resample(points: np.ndarray, count: int) -> np.ndarray:
    """`count` evenly spaced points from the first point to the last."""
    arcs = arc_lengths(points)
    wanted = np.linspace(0, arcs[-1], count)
    return np.stack([np.interp(wanted, arcs, points[:, axis]) for axis in range(2)], axis=1)


def densify(points: np.ndarray, step: float = 1.0) -> np.ndarray:
    """Evenly spaced points at most `step` pixels apart."""
    return resample(points, int(arc_lengths(points)[-1] / step) + 2)


def smooth(points: np.ndarray, sigma: float) -> np.ndarray:
    """Gaussian smoothing over `sigma` points. The two ends stay where they are."""
    pad = int(4 * sigma) + 1
    mirrored = np.pad(points.astype(np.float64), ((pad, pad), (0, 0)), mode="reflect", reflect_type="odd")
    return gaussian_filter1d(mirrored, sigma, axis=0)[pad:-pad]


def values_at(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The value of the pixel nearest each point in (..., 2)."""
    height, width = image.shape
    columns = np.rint(points[..., 0]).astype(np.int32).clip(0, width - 1)
    rows = np.rint(points[..., 1]).astype(np.int32).clip(0, height - 1)
    return image.ravel()[rows * width + columns]


def band(curves: list[np.ndarray], shape: tuple[int, ...], half_width: float) -> np.ndarray:
    """The pixels of a (height, width) picture within `half_width` of any of the curves."""
    canvas = np.zeros(shape, np.uint8)
    lines = [np.rint(curve).astype(np.int32) for curve in curves]
    cv2.polylines(canvas, lines, False, 1, max(1, round(2 * half_width)))
    return canvas.view(bool)
