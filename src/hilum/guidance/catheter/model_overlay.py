"""The patient's model, shaded and see-through, laid over a picture at a catheter's pose."""

import math
from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np

from hilum.core.frame import Pose
from hilum.core.vectors import unit
from hilum.core.volume import Surface

_DEPTH_LEVELS = 1 << 22
_SHADE_BITS = 8

SPRITE_PIXELS = 352
TILT_STEP = 0.025
"""Radians. A point 20 mm from the anchor is drawn at most a quarter of a millimetre from its place."""

KEPT_SPRITES = 48
LESION_OPACITY = 0.8
AMBIENT = 0.25
TOWARDS_HEAD = (0.0, 0.0, 1.0)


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


class ModelOverlay:
    """Draws surfaces in parallel projection, lit from the camera as an endoscope lights its scene.

    Seen so, the anchor, scale and Z rotation only move a flat picture. The mesh is rasterised again only for a new
    X rotation, and recent pictures are kept.

    Args:
        surfaces: In LPS millimetres. Those whose label has the property `lesion` show through the others.
        anchor: The point that sits on the catheter's tip; by default the middle of the organ's first end along `axis`.
        axis: The way the catheter runs from its tip; by default towards the head, as from a prostate's apex.
        opacity: Of the organ, from 0 to 1.
    """

    def __init__(
        self,
        surfaces: Sequence[Surface],
        anchor: Sequence[float] | None = None,
        axis: Sequence[float] | None = None,
        opacity: float = 0.55,
    ) -> None:
        self.surfaces = surfaces
        self.opacity = opacity
        self._to_view = _view_axes(np.array(TOWARDS_HEAD if axis is None else axis, float))
        self.axis = self._to_view[1]
        self._organ = [surface for surface in surfaces if not surface.label.properties.get("lesion")]
        self._lesions = [surface for surface in surfaces if surface.label.properties.get("lesion")]
        self.anchor = _first_end(self._organ or surfaces, self.axis) if anchor is None else np.array(anchor, float)
        vertices = np.concatenate([surface.vertices for surface in surfaces])
        self.centre = (vertices.min(axis=0) + vertices.max(axis=0)) / 2
        self.radius_mm = float(np.linalg.norm(vertices - self.centre, axis=1).max())
        self._pixels_per_mm = (SPRITE_PIXELS / 2 - 2) / self.radius_mm
        self._sprite = lru_cache(KEPT_SPRITES)(self._render)

    def draw(self, image: np.ndarray, pose: Pose, diameter_mm: float, in_front: np.ndarray | None = None) -> None:
        """Blends the model into an RGB picture, except where the boolean `in_front` is set."""
        sprite, anchor_in_sprite = self._sprite(round(pose.rotation_x / TILT_STEP))
        sine, cosine = pose.direction
        linear = pose.width / diameter_mm / self._pixels_per_mm * np.array([[cosine, sine], [-sine, cosine]])
        corners = (np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * sprite.shape[1::-1] - anchor_in_sprite) @ linear.T
        bounds = [np.floor(corners.min(axis=0) + pose.anchor), np.ceil(corners.max(axis=0) + pose.anchor)]
        (x0, y0), (x1, y1) = np.clip(bounds, 0, image.shape[1::-1]).astype(int).tolist()
        if x0 == x1 or y0 == y1:
            return
        # OpenCV counts from pixel centres.
        shift = linear @ (0.5 - anchor_in_sprite) + pose.anchor - (x0 + 0.5, y0 + 0.5)
        layer = cv2.warpAffine(sprite, np.column_stack([linear, shift]), (x1 - x0, y1 - y0))
        picture = image[y0:y1, x0:x1]
        clearness = cv2.cvtColor(cv2.bitwise_not(cv2.extractChannel(layer, 3)), cv2.COLOR_GRAY2RGB)
        blended = cv2.add(cv2.multiply(picture, clearness, scale=1 / 255), cv2.cvtColor(layer, cv2.COLOR_RGBA2RGB))
        cv2.copyTo(blended, None if in_front is None else (~in_front[y0:y1, x0:x1]).view(np.uint8), picture)

    def _render(self, tilt_steps: int) -> tuple[np.ndarray, np.ndarray]:
        """The model at one X rotation as premultiplied RGBA, cut to its outline, and the anchor's place in that."""
        sine, cosine = math.sin(tilt_steps * TILT_STEP), math.cos(tilt_steps * TILT_STEP)
        rotation = np.array([[1, 0, 0], [0, cosine, sine], [0, -sine, cosine]]) @ self._to_view
        sprite = self._layer(self._organ, rotation, self.opacity)
        if self._lesions:
            lesions = self._layer(self._lesions, rotation, max(LESION_OPACITY, self.opacity))
            sprite = cv2.add(lesions, cv2.multiply(sprite, cv2.merge([~lesions[..., 3]] * 4), scale=1 / 255))
        sprite = cv2.GaussianBlur(sprite, (3, 3), 0.6)
        x, y, width, height = cv2.boundingRect(cv2.extractChannel(sprite, 3))
        anchor = self._project(self.anchor, rotation)[:2] - (x, y)
        return sprite[y : y + max(height, 1), x : x + max(width, 1)].copy(), anchor

    def _layer(self, surfaces: Sequence[Surface], rotation: np.ndarray, opacity: float) -> np.ndarray:
        """Parts show through one another, the nearer more strongly, and together have `opacity`."""
        outlines = []
        sums = np.zeros((4, SPRITE_PIXELS**2), np.float32)
        for surface in surfaces:
            shades = AMBIENT + (1 - AMBIENT) * np.abs(surface.normals @ rotation[2])
            points = self._project(surface.vertices, rotation)
            covered, nearness, shade = rasterise(points, shades, _faces_in_sight(surface, points), SPRITE_PIXELS)
            weight = np.exp(6 * nearness)
            for channel, level in zip(sums, surface.label.colour, strict=False):
                channel[covered] += weight * shade * level
            sums[3][covered] += weight * 255
            outlines.append(_outline(covered))
        layer = sums * (255 * opacity / np.maximum(sums[3], 1))
        layer = cv2.merge(list(layer.astype(np.uint8).reshape(4, SPRITE_PIXELS, SPRITE_PIXELS)))
        for surface, outline in zip(surfaces, outlines, strict=True):
            cv2.polylines(layer, outline, True, (*surface.label.colour, 255))
        return layer

    def _project(self, points: np.ndarray, rotation: np.ndarray) -> np.ndarray:
        """LPS points to x and y in the uncut sprite, and nearness."""
        scale = np.array([self._pixels_per_mm, self._pixels_per_mm, -0.5 / self.radius_mm])
        return (points - self.centre) @ (rotation.T * scale) + (SPRITE_PIXELS / 2, SPRITE_PIXELS / 2, 0.5)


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


def _faces_in_sight(surface: Surface, points: np.ndarray) -> np.ndarray:
    """A closed surface hides its own far side, which halves the work."""
    if not surface.label.properties.get("closed"):
        return surface.faces
    x, y = (points[:, axis][surface.faces.T] for axis in (0, 1))
    return surface.faces[(x[1] - x[0]) * (y[2] - y[0]) < (x[2] - x[0]) * (y[1] - y[0])]


def _outline(covered: np.ndarray) -> Sequence[np.ndarray]:
    inside = np.zeros(SPRITE_PIXELS**2, np.uint8)
    inside[covered] = 1
    return cv2.findContours(inside.reshape(SPRITE_PIXELS, -1), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]


def _view_axes(axis: np.ndarray) -> np.ndarray:
    """Rows: right, down and away from the camera at zero rotation. The patient's front faces the camera if it can."""
    down = unit(axis)
    behind = np.array([0.0, 1, 0] if abs(down[1]) < 0.95 else [0.0, 0, -np.sign(down[1])])
    right = unit(np.cross(down, behind))
    return np.array([right, down, np.cross(right, down)])


def _first_end(surfaces: Sequence[Surface], axis: np.ndarray) -> np.ndarray:
    vertices = np.concatenate([surface.vertices for surface in surfaces])
    along = vertices @ axis
    end = vertices[along <= along.min() + 0.1 * np.ptp(along)]
    middle = (end.min(axis=0) + end.max(axis=0)) / 2
    return middle + (along.min() - middle @ axis) * axis
