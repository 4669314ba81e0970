"""Triangles to pixels with a depth buffer, in NumPy alone."""

import numpy as np

DEPTH_LEVELS = 1 << 22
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
    vertices = np.column_stack([points, shades]).astype(np.float32)
    by_height = np.take_along_axis(faces, vertices[faces, 1].argsort(axis=1), axis=1)
    top, middle, bottom = (vertices[corner] for corner in by_height.T)

    # Each triangle is cut into rows, and each row into pixels.
    face, row = _centres_between(top[:, 1], bottom[:, 1], size)
    top, middle, bottom = top[face], middle[face], bottom[face]
    upper = (row + 0.5 < middle[:, 1])[:, None]
    long_side = _at_row(top, bottom, row)
    short_side = _at_row(np.where(upper, top, middle), np.where(upper, middle, bottom), row)
    leftmost = (long_side[:, 0] < short_side[:, 0])[:, None]
    left, right = np.where(leftmost, long_side, short_side), np.where(leftmost, short_side, long_side)
    span, column = _centres_between(left[:, 0], right[:, 0], size)
    slope = (right - left) / np.maximum(right[:, :1] - left[:, :1], 1e-6)
    run = column.astype(np.float32) + 0.5 - left[span, 0]
    nearness, shade = ((left[span, part] + run * slope[span, part]).clip(0, 1) for part in (2, 3))

    # With the shade in the low bits, one maximum both tests depth and keeps the winner's shade.
    packed = (nearness * (DEPTH_LEVELS - 1) + 1).astype(np.int32) << _SHADE_BITS | (shade * 255).astype(np.int32)
    buffer = np.zeros(size * size, np.int32)
    np.maximum.at(buffer, row[span] * size + column, packed)
    covered = np.flatnonzero(buffer)
    winners = buffer[covered]
    return covered, (winners >> _SHADE_BITS).astype(np.float32) / DEPTH_LEVELS, (winners & 255).astype(np.float32) / 255


def _centres_between(low: np.ndarray, high: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel whose centre lies in each interval: the interval's index, and the pixel's."""
    first, beyond = (np.ceil(edge - 0.5).clip(0, size).astype(np.intp) for edge in (low, high))
    counts = beyond - first
    interval = np.repeat(np.arange(len(counts)), counts)
    return interval, np.arange(len(interval)) + (first + counts - counts.cumsum())[interval]


def _at_row(start: np.ndarray, end: np.ndarray, row: np.ndarray) -> np.ndarray:
    share = (row.astype(np.float32) + 0.5 - start[:, 1]) / np.maximum(end[:, 1] - start[:, 1], 1e-6)
    return start + share[:, None] * (end - start)
