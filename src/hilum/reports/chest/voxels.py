"""The CT and the label maps, packed for the page's planes."""

import base64
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from isal import isal_zlib
from numpy.typing import ArrayLike

from hilum.core.volume import Geometry, Volume, bounding_box
from hilum.reports.page import picture_uri

_AROUND_LUNGS_MM = 18
_MOST_VOXELS = 11_000_000
_MOST_PICTURE_BYTES = 2_800_000
_MOST_DETAIL_VOXELS = 900_000
# One byte serves both windows: most of its steps go to lung and soft tissue, and few to bone.
_GREY_SCALE = {"hu": (-1024, -200, 300, 1500), "grey": (0, 110, 225, 255)}
_JPEG_BLOCK = 8


def packed(array: np.ndarray) -> str:
    """Whole numbers for the page's `unpack`. Wide ones deflate better as differences, byte by byte."""
    values = np.ascontiguousarray(array).ravel()
    if values.itemsize > 1:
        steps = np.diff(values, prepend=values.dtype.type(0))
        values = np.ascontiguousarray(steps.view(np.uint8).reshape(-1, values.itemsize).T)
    return base64.b64encode(isal_zlib.compress(values.data, 2)).decode()


def pack_overview(ct: Volume, lungs: Volume) -> dict[str, Any]:
    """The CT around the lungs, reduced if need be, as one JPEG of tiled slices."""
    corners = lungs.geometry.crop(bounding_box(lungs.array, _AROUND_LUNGS_MM / lungs.geometry.spacing)).corners
    ct = around(ct, corners).canonical()
    cube_mm = (1000 * ct.geometry.voxel_ml * ct.array.size / _MOST_VOXELS) ** (1 / 3)
    ct = ct.crop((slice(None, None, max(round(cube_mm / ct.geometry.spacing[0]), 1)), slice(None), slice(None)))
    depth, scale = len(ct.array), min((_MOST_VOXELS / ct.array.size) ** 0.5, 1)
    height, width = (max(round(size * scale), 1) for size in ct.array.shape[1:])
    every_hu = np.arange(2**16, dtype=np.uint16).view(np.int16)
    to_grey = np.interp(every_hu, _GREY_SCALE["hu"], _GREY_SCALE["grey"]).round().astype(np.uint8)
    # Tiles of whole JPEG blocks, so that neighbours do not bleed into each other.
    columns, tile = int(np.ceil(depth**0.5)), [size + -size % _JPEG_BLOCK for size in (height, width)]
    sheet = np.zeros((-(-depth // columns), tile[0], columns, tile[1]), np.uint8)
    for index, plane in enumerate(ct.array):
        reduced = cv2.resize(np.ascontiguousarray(plane, np.int16), (width, height))
        sheet[index // columns, :height, index % columns, :width] = to_grey[reduced.view(np.uint16)]
    pictures = (picture_uri(sheet.reshape(-1, columns * tile[1]), quality=quality) for quality in (80, 70, 45, 10))
    return _grid(ct.geometry.resized((depth, height, width))) | {
        "picture": next(picture for picture in pictures if len(picture) < _MOST_PICTURE_BYTES),
        "tile": tile,
        "huOfGrey": np.interp(range(256), _GREY_SCALE["grey"], _GREY_SCALE["hu"]).round().tolist(),
        "bounds": [ct.geometry.corners.min(axis=0).tolist(), ct.geometry.corners.max(axis=0).tolist()],
    }


def pack_details(ct: Volume, cubes: Sequence[tuple[ArrayLike, float]]) -> list[dict[str, Any]]:
    """The scan's own voxels in cubes of these centres and half widths. All shrink alike if they would not fit."""
    voxels = sum((2 * reach_mm) ** 3 for _, reach_mm in cubes) / (1000 * ct.geometry.voxel_ml)
    scale = min(_MOST_DETAIL_VOXELS / max(voxels, 1), 1) ** (1 / 3)
    signs = np.indices((2, 2, 2)).reshape(3, -1).T * 2 - 1
    crops = (around(ct, np.asarray(centre) + signs * reach_mm * scale) for centre, reach_mm in cubes)
    return [_grid(crop.geometry) | {"values": packed(crop.array.astype("<i2"))} for crop in crops]


def pack_labels(labels: Volume) -> dict[str, Any]:
    """A label map as runs of one value, less its empty borders, and thinned if it is far finer than a millimetre."""
    steps = np.maximum(np.round(1.1 / labels.geometry.spacing), 1).astype(int)
    labels = labels.crop(tuple(slice(None, None, int(step)) for step in steps))
    labels = labels.crop(bounding_box(labels.array, 1))
    values = labels.array.astype(np.uint8, copy=False).ravel()
    starts = np.flatnonzero(np.r_[True, values[1:] != values[:-1]][: len(values)])
    return _grid(labels.geometry) | {"values": packed(values[starts]), "starts": packed(starts.astype("<i4"))}


def around(volume: Volume, points: np.ndarray, margin_mm: float = 0) -> Volume:
    """The least part of a volume that holds these LPS points, with a margin."""
    indices, extra = volume.geometry.to_index(points), margin_mm / volume.geometry.spacing
    first, last = np.floor(indices.min(axis=0) - extra), np.ceil(indices.max(axis=0) + extra)
    return volume.crop(tuple(slice(int(max(a, 0)), int(max(b + 1, 0))) for a, b in zip(first, last, strict=True)))


def _grid(geometry: Geometry) -> dict[str, Any]:
    to_index = np.linalg.inv(geometry.affine)
    return {"shape": geometry.shape, "toPatient": geometry.affine[:3].tolist(), "toIndex": to_index[:3].tolist()}
