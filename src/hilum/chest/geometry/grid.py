"""The working grid: the lungs' box, canonical and all but isotropic, on which the anatomy is found."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from hilum.chest.geometry.filters import largest_near, resize_planes
from hilum.core.scan import SIDES
from hilum.core.volume import Box, Geometry, Volume, bounding_box

MARGIN_MM = 10.0
LONE_LUNG_MARGIN_MM = 70.0
"""Sideways, to take in the trachea, which is drawn towards a missing lung."""
HOUNSFIELD_RANGE = (-1024, 1000)


@dataclass(frozen=True)
class WorkingGrid:
    """The way from a scan's own grid to the working grid and back.

    Attributes:
        source: The scan's grid as it was given.
        box: The part of the canonical scan that is worked on.
        geometry: The working grid itself.
    """

    source: Geometry
    box: Box
    geometry: Geometry

    @classmethod
    def over(cls, volume: Volume, box: Box, spacing_mm: float) -> WorkingGrid:
        """A grid over `box` of the canonical `volume`."""
        cropped = volume.canonical().geometry.crop(box)
        return cls(volume.geometry, box, cropped.respaced(spacing_mm))

    @classmethod
    def around(cls, lungs: Volume, spacing_mm: float) -> WorkingGrid:
        upright = lungs.canonical()
        margins = np.full(3, MARGIN_MM)
        if np.count_nonzero(np.bincount(upright.array[::2, ::4, ::4].ravel())[1:]) < len(SIDES):
            margins[2] = LONE_LUNG_MARGIN_MM
        return cls.over(lungs, bounding_box(upright.array, margins / upright.geometry.spacing), spacing_mm)

    def cropped(self, volume: Volume) -> Volume:
        """The working box of a volume on the source grid, canonical but not resampled."""
        return volume.canonical().crop(self.box)

    def sample_ct(self, ct: Volume) -> Volume:
        """Hounsfield units on the working grid, as int16."""
        slices = self.cropped(ct).array
        planes = (np.clip(plane, *HOUNSFIELD_RANGE).astype(np.int16) for plane in slices)
        array = resize_planes(planes, len(slices), self.geometry.shape, cv2.INTER_AREA, cv2.INTER_CUBIC)
        return Volume(array, self.geometry)

    def sample_labels(self, labels: Volume) -> Volume:
        return Volume(resize_labels(self.cropped(labels).array, self.geometry.shape), self.geometry)

    def restore(self, labels: np.ndarray) -> Volume:
        """Working labels on the source grid."""
        restored = Volume(np.zeros(self.source.shape, np.uint8), self.source)
        target = self.cropped(restored).array
        target[...] = resize_labels(labels, target.shape)
        return restored

    def restore_parts(self, labels: np.ndarray, lungs: np.ndarray, source_lungs: Volume) -> Volume:
        """Like `restore`, for labels that share out `lungs`: they end exactly where `source_lungs` do."""
        restored = Volume(np.zeros(self.source.shape, np.uint8), self.source)
        target, sides = self.cropped(restored).array, self.cropped(source_lungs).array
        slices = _nearest_slices(len(labels), len(target))
        for side in SIDES.values():
            inside = lungs == side
            own = labels * inside
            widened = own + largest_near(own, 2) * ~inside
            for plane, lung, index in zip(target, sides, slices, strict=True):  # A plane stays in the cache.
                plane += _resize_plane(widened[index], plane.shape) * (lung == side)
        return restored


def values_at(volume: Volume, points: np.ndarray) -> np.ndarray:
    """The voxels nearest to LPS points (..., 3)."""
    indices = np.moveaxis(np.rint(volume.geometry.to_index(points)).astype(int), -1, 0)
    return volume.array.ravel()[np.ravel_multi_index(tuple(indices), volume.array.shape, mode="clip")]


def points_of(mask: np.ndarray, geometry: Geometry) -> np.ndarray:
    """(N, 3) LPS points of a mask's voxels."""
    return geometry.to_patient(np.transpose(np.unravel_index(np.flatnonzero(mask), mask.shape)))


def resize_labels(labels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Nearest-neighbour labels on a grid of another shape over the same extent, as uint8."""
    return np.stack([_resize_plane(labels[index], shape[1:]) for index in _nearest_slices(len(labels), shape[0])])


def _nearest_slices(count: int, new_count: int) -> np.ndarray:
    return ((np.arange(new_count) + 0.5) * count / new_count).astype(int)


def _resize_plane(labels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return cv2.resize(labels.astype(np.uint8, order="C"), shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)


def resize_field(field: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A smooth field on a grid of another shape over the same extent."""
    return resize_planes(field, len(field), shape)
