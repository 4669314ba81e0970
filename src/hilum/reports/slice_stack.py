"""A CT and its label maps, packed so that a page can scroll through all three planes."""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np
from isal import isal_zlib

from hilum.core.resample import resample
from hilum.core.scan import AIR_HU
from hilum.core.volume import Geometry, Volume, bounding_box
from hilum.reports.page import picture_uri

LUNG_WINDOW_HU = (-1150, 300)
_MARGIN_MM = 18
_MOST_VOXELS = 11_000_000
_FINEST_MM = 0.8
_MOST_PICTURE_BYTES = 4_000_000


def packed(array: np.ndarray) -> str:
    """Deflated and in base64, for the page's `unpack`."""
    return base64.b64encode(isal_zlib.compress(np.ascontiguousarray(array).data, 2)).decode()


def pack_slices(ct: Volume, layers: Mapping[str, Volume]) -> dict[str, Any]:
    """Everything on one upright, isotropic grid around the layer `lungs`; the CT as one JPEG of tiled slices."""
    grid = _upright_grid(layers["lungs"])
    low, high = LUNG_WINDOW_HU
    to_grey = np.interp(np.arange(2**16, dtype=np.uint16).view(np.int16), (low, high), (0, 255)).astype(np.uint8)
    grey = to_grey[resample(_thinned(ct, grid), grid, linear=True, outside=AIR_HU).array.view(np.uint16)]
    depth, height, width = grid.shape
    columns = int(np.ceil(np.sqrt(depth)))
    tiles = np.pad(grey, [(0, -depth % columns), (0, 0), (0, 0)]).reshape(-1, columns, height, width)
    sheet = tiles.transpose(0, 2, 1, 3).reshape(-1, columns * width)
    pictures = (picture_uri(sheet, quality=quality) for quality in (85, 70, 45, 15))
    return {
        "shape": grid.shape,
        "spacing": float(grid.spacing[0]),
        "origin": grid.affine[:3, 3].tolist(),
        "columns": columns,
        "ct": next(picture for picture in pictures if len(picture) < _MOST_PICTURE_BYTES),
        "layers": {name: packed(resample(_thinned(labels, grid), grid).array) for name, labels in layers.items()},
    }


def _thinned(volume: Volume, grid: Geometry) -> Volume:
    """Resampling copies its source, so leave out voxels that lie far closer together than the page's."""
    steps = np.maximum(grid.spacing.min() // volume.geometry.spacing, 1).astype(int)
    return volume.crop(tuple(slice(None, None, int(step)) for step in steps))


def _upright_grid(lungs: Volume) -> Geometry:
    corners = lungs.geometry.crop(bounding_box(lungs.array, _MARGIN_MM / lungs.geometry.spacing)).corners
    extent = np.maximum(np.ptp(corners, axis=0)[::-1], 1)
    spacing = max(float(extent.prod() / _MOST_VOXELS) ** (1 / 3), _FINEST_MM)
    # Whole JPEG blocks, so that neighbouring tiles do not bleed into each other.
    block = np.array([1, 8, 8])
    shape = np.ceil(extent / spacing / block).astype(int) * block
    return Geometry.axial(tuple(shape.tolist()), (spacing,) * 3, corners.min(axis=0))
