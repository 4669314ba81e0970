"""Triangles to pixels with a depth buffer, in NumPy alone."""

import numpy as np

_DEPTH_LEVELS = 1 << 22
_SHADE_BITS = 8


def rasterise(
    points: np.ndarray, shades: np.ndarray, faces: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The nearest surface at each pixel centre that a mesh covers, whichever way its faces are wound.

    Args:
        points: For each vertex x and y in pixels, and nearness from 0 to 1.
        shades: For each vertex, from 0 to 1; interpolated over each face.
        faces: Three vertex indices each.
        size: Pixels along each side of the picture.

    Returns:
        The flat indices of the covered pixels, and their nearness and shade.
    """
    corners = np.take_along_axis(faces, points[faces, 1].argsort(axis=1), axis=1).T  # Top, middle, bottom.
    x, y, nearness, shade = (values.astype(np.float32)[corners] for values in (*points.T, shades))

    # Each triangle is cut into rows, and each row into pixels.
    rows_of_face, row = _centres_between(y[0], y[2], size)

    def at_rows(of_faces: np.ndarray) -> np.ndarray:
        return np.repeat(of_faces, rows_of_face)

    def edge(start: int, end: int) -> np.ndarray:
        slope = (x[end] - x[start]) / np.maximum(y[end] - y[start], 1e-6)
        return at_rows(x[start]) + (row - at_rows(y[start])) * at_rows(slope)

    long_side, short_side = edge(0, 2), np.where(row < at_rows(y[1]), edge(0, 1), edge(1, 2))
    pixels_of_row, column = _centres_between(np.minimum(long_side, short_side), np.maximum(long_side, short_side), size)
    run = column - np.repeat(at_rows(x[0]), pixels_of_row)

    def levels(values: np.ndarray, count: int) -> np.ndarray:
        along_x, along_y = _gradient(x, y, values)
        base = at_rows(values[0]) + (row - at_rows(y[0])) * at_rows(along_y)
        exact = np.repeat(base, pixels_of_row) + run * np.repeat(at_rows(along_x), pixels_of_row)
        return (exact.clip(0, 1) * (count - 1)).astype(np.int32)

    # With the shade in the low bits, one maximum both tests depth and keeps the winner's shade.
    packed = (levels(nearness, _DEPTH_LEVELS) + 1) << _SHADE_BITS | levels(shade, 1 << _SHADE_BITS)
    buffer = np.zeros(size * size, np.int32)
    np.maximum.at(buffer, np.repeat(row.astype(np.intp) * size, pixels_of_row) + column.astype(np.intp), packed)
    covered = np.flatnonzero(buffer)
    winners = buffer[covered]
    depth_levels, shade_levels = (part.astype(np.float32) for part in (winners >> _SHADE_BITS, winners & 255))
    return covered, depth_levels / _DEPTH_LEVELS, shade_levels / 255


def _centres_between(low: np.ndarray, high: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """How many pixel centres lie in each interval, and all those centres."""
    first, beyond = (np.ceil(edge - 0.5).clip(0, size).astype(np.int32) for edge in (low, high))
    counts = beyond - first
    pixels = np.arange(counts.sum(), dtype=np.int32) + np.repeat(beyond - counts.cumsum(dtype=np.int32), counts)
    return counts, pixels.astype(np.float32) + 0.5


def _gradient(x: np.ndarray, y: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How values given at each triangle's corners (3, n) change along x and along y."""
    dx, dy, change = x[1:] - x[0], y[1:] - y[0], values[1:] - values[0]
    area = dx[0] * dy[1] - dx[1] * dy[0]
    area[np.abs(area) < 1e-9] = np.inf
    return (change[0] * dy[1] - change[1] * dy[0]) / area, (change[1] * dx[0] - change[0] * dx[1]) / area
