"""The working grid: the lungs' box, canonical and all but isotropic, on which the anatomy is found."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage

from hilum.core.volume import Box, Geometry, Volume, bounding_box

MARGIN_MM = 10.0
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
    def around(cls, lungs: Volume, spacing_mm: float) -> WorkingGrid:
        upright = lungs.canonical()
        box = bounding_box(upright.array, MARGIN_MM / upright.geometry.spacing)
        cropped = upright.geometry.crop(box)
        shape = np.maximum(np.round(cropped.shape * cropped.spacing / spacing_mm), 1)
        return cls(lungs.geometry, box, cropped.resized(tuple(int(size) for size in shape)))

    def cropped(self, volume: Volume) -> Volume:
        """The working box of a volume on the source grid, canonical but not resampled."""
        return volume.canonical().crop(self.box)

    def sample_ct(self, ct: Volume) -> Volume:
        """Hounsfield units on the working grid, as int16."""
        depth, height, width = self.geometry.shape
        slices = self.cropped(ct).array
        planes = np.stack([_resize(np.clip(one, *HOUNSFIELD_RANGE).astype(np.int16), height, width) for one in slices])
        array = _resize(planes.reshape(len(planes), -1), depth, height * width)
        return Volume(array.reshape(self.geometry.shape), self.geometry)

    def sample_labels(self, labels: Volume) -> Volume:
        return Volume(resize_labels(self.cropped(labels).array, self.geometry.shape), self.geometry)

    def restore(self, labels: np.ndarray, within: Volume | None = None) -> Volume:
        """Working labels on the source grid, cleared outside `within`."""
        restored = Volume(np.zeros(self.source.shape, np.uint8), self.source)
        target = self.cropped(restored).array
        resized = resize_labels(labels, target.shape)
        target[...] = resized if within is None else resized * (self.cropped(within).array > 0)
        return restored


def _resize(image: np.ndarray, height: int, width: int) -> np.ndarray:
    shrinking = height * width < image.size
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_CUBIC)


def resize_labels(labels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Nearest-neighbour labels on a grid of another shape over the same extent, as uint8."""
    slices = ((np.arange(shape[0]) + 0.5) * len(labels) / shape[0]).astype(int)
    size = (shape[2], shape[1])
    planes = [labels[index].astype(np.uint8, order="C") for index in slices]
    return np.stack([cv2.resize(plane, size, interpolation=cv2.INTER_NEAREST_EXACT) for plane in planes])


def resize_field(field: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A smooth field on a grid of another shape over the same extent."""
    planes = np.stack([cv2.resize(plane, (shape[2], shape[1])) for plane in field])
    return cv2.resize(planes.reshape(len(planes), -1), (shape[1] * shape[2], shape[0])).reshape(shape)


def resample_labels(labels: Volume, geometry: Geometry) -> Volume:
    """Nearest-neighbour labels on any other grid; 0 where the two do not overlap."""
    turned = labels.oriented_like(geometry)
    if turned.geometry.matches(geometry):
        return Volume(turned.array, geometry)
    to_labels = np.linalg.inv(labels.geometry.affine) @ geometry.affine
    array = ndimage.affine_transform(labels.array, to_labels, output_shape=geometry.shape, order=0, mode="grid-constant")
    return Volume(array, geometry)
