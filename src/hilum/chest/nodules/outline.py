"""Outlines the nodule, solid or ground glass, at a point that the user gives."""

from collections.abc import Sequence

import cc3d
import numpy as np
from scipy import ndimage

from hilum.chest.geometry.filters import dilate, erode, smooth
from hilum.chest.geometry.grid import WorkingGrid, points_of, resize_field
from hilum.chest.nodules.texture import RIM_MM
from hilum.core.anatomy import Point
from hilum.core.errors import RefusedError
from hilum.core.specs import load_labels
from hilum.core.volume import Volume, bounding_box, resample

VIEWS_MM = ((32.0, 0.7), (80.0, 1.5))
"""Half the width of the cube that is searched, and its spacing; the second serves masses that fill the first."""
NOTCH_MM = 9.0
"""A nodule on the pleura may have been left out of the lung mask; notches of this radius count as lung."""
AIM_MM = 2.5
MIN_CONTRAST_HU = 60
EDGE_SHARE = 0.33
"""Of a nodule's height over the lung. Radiologists draw a little outside the half-way line."""
HALO_HU = (60, 110, 170, 250)
"""Heights over the lung at which ground glass around a denser part is tried; the one with the clearest edge is kept."""
MIN_HALO_EDGE_HU = 100
MIN_HALO_SHARE = 0.6
"""Of the nodule, for the faintest halo; one with a clearer edge may be that much smaller."""
MIN_RADIUS_MM = 1.2
MAX_ELONGATION = 4.5
MAX_LUNG_SHARE = 0.5


def outline_nodules(ct: Volume, lungs: Volume, points: Sequence[Point], known: np.ndarray) -> list[str]:
    """Adds the nodule at each point to the labels `known`, on the CT's grid, and says why any was not added.

    Raises:
        RefusedError: If a point is outside the lungs.
    """
    remarks = []
    labels = ct.with_array(known)
    for point in (one[:3] for one in points):
        if (found := _outline(ct, lungs, point)) is None:
            remarks.append(f"no nodule stands out from the lung and its vessels at {_text(point)}")
            continue
        grid, mask = found
        target = grid.cropped(labels).array
        if np.count_nonzero(target[mask]) > mask.sum() / 2:
            remarks.append(f"{_text(point)} lies in a nodule that was already pointed out")
            continue
        _check_count(int(known.max()) + 1)
        target[mask & (target == 0)] = known.max() + 1
    return remarks


def number_nodules(mask: Volume, lungs: Volume) -> np.ndarray:
    """The separate pieces of a user's mask as labels on the lungs' grid, largest first."""
    labels = resample(mask.with_array(mask.array > 0), lungs.geometry).array.astype(np.uint8)
    box = bounding_box(labels, 1)
    if not labels[box].any():
        raise RefusedError("the nodule mask marks nothing inside this scan")
    if np.count_nonzero(labels[box]) > MAX_LUNG_SHARE * np.count_nonzero(lungs.array):
        raise RefusedError(f"the nodule mask is too large: it marks over {MAX_LUNG_SHARE:.0%} of the lungs' volume")
    pieces, count = cc3d.connected_components(labels[box], return_N=True)
    _check_count(count)
    by_lungs = dilate(np.ascontiguousarray(lungs.array[box]) > 0, 1)
    for value, piece in enumerate(np.argsort(-np.bincount(pieces.ravel())[1:], kind="stable") + 1, start=1):
        own = pieces == piece
        if not (own & by_lungs).any():
            x, y, z = points_of(own, lungs.geometry.crop(box)).mean(axis=0)
            raise RefusedError(f"the nodule mask's piece at {_text((x, y, z))} lies outside the lungs")
        labels[box][own] = value
    return labels


def _check_count(count: int) -> None:
    if count > (limit := len(load_labels("nodules"))):
        raise RefusedError(f"more than the limit of {limit} nodules were given for one study")


def _text(point: Point) -> str:
    return f"({', '.join(f'{coordinate:.1f}' for coordinate in point)}) mm LPS"


def _outline(ct: Volume, lungs: Volume, point: Point) -> tuple[WorkingGrid, np.ndarray] | None:
    """A box of the scan and the nodule's mask in it, at the scan's own spacing."""
    upright = ct.canonical().geometry
    index = upright.to_index(point)
    if not ((index >= -0.5) & (index <= np.array(upright.shape) - 0.5)).all():
        raise RefusedError(f"the nodule point {_text(point)} lies outside the scan; is it RAS, or in voxels?")
    for reach_mm, spacing_mm in VIEWS_MM:
        low, high = index - reach_mm / upright.spacing, index + reach_mm / upright.spacing + 1
        grid = WorkingGrid.over(ct, tuple(map(slice, np.maximum(low, 0).astype(int), high.astype(int))), spacing_mm)
        notch = round(NOTCH_MM / spacing_mm)
        sides = grid.sample_labels(lungs).array
        lung = np.logical_or.reduce([erode(dilate(sides == side, notch), notch) for side in (1, 2)])
        seed = tuple(np.rint(grid.geometry.to_index(point)).astype(int).clip(0, np.array(lung.shape) - 1))
        if not lung[seed]:
            raise RefusedError(f"the nodule point {_text(point)} lies outside the lungs; is it RAS?")
        hu = smooth(grid.sample_ct(ct).array.astype(np.float32), 0.6 / spacing_mm)
        mask = _grow(hu, lung, seed, spacing_mm)
        if not mask.any():
            return None
        if all(part.stop - part.start < 1.3 * reach_mm / spacing_mm for part in bounding_box(mask)):
            break
    shares = resize_field(smooth(mask.astype(np.float32), 0.7), grid.cropped(ct).array.shape)
    return grid, shares >= min(0.5, 0.8 * shares.max())


def _grow(hu: np.ndarray, lung: np.ndarray, seed: tuple[int, ...], spacing_mm: float) -> np.ndarray:
    """The blob at `seed`: at part of its height over the lung around it, or lower if it has a ground-glass halo."""
    offsets = np.ogrid[tuple(slice(-at, size - at) for at, size in zip(seed, hu.shape, strict=True))]
    from_seed = np.sqrt(sum(offset.astype(np.float32) ** 2 for offset in offsets)) * spacing_mm
    aimed = (from_seed <= AIM_MM) & lung
    background = min(float(np.percentile(hu[lung], 35)), -600)
    contrast = min(float(np.percentile(hu[aimed], 80)), 50) - background
    if contrast < MIN_CONTRAST_HU:
        return np.zeros_like(lung)
    body = _blob(lung & (hu > background + EDGE_SHARE * contrast), aimed, spacing_mm)
    solid = hu > background + max(contrast / 2, 400)
    clear = lung & ~dilate(solid, int(RIM_MM / spacing_mm))
    halos = [
        _blob(lung & (hu > background + height), aimed, spacing_mm) | body
        for height in HALO_HU
        if height < EDGE_SHARE * contrast
    ]
    edges = [_halo_edge(hu, halo, body, clear, spacing_mm) for halo in halos]
    return halos[int(np.argmax(edges))] if max(edges, default=0) > MIN_HALO_EDGE_HU else body


def _halo_edge(hu: np.ndarray, blob: np.ndarray, body: np.ndarray, clear: np.ndarray, spacing_mm: float) -> float:
    """How far the ground glass that `blob` adds to `body` stands above the lung just outside; 0 if there is little."""
    inside, outside = blob & clear & ~body, dilate(blob, round(3 / spacing_mm)) & ~blob & clear
    if not (inside.any() and outside.any()):
        return 0
    edge = float(np.median(hu[inside]) - np.median(hu[outside]))
    return edge if edge * inside.sum() > MIN_HALO_EDGE_HU * MIN_HALO_SHARE * blob.sum() else 0


def _blob(dense: np.ndarray, aimed: np.ndarray, spacing_mm: float) -> np.ndarray:
    """The part of `dense` at the aim, without the vessels and strands that are much thinner; empty if it is one."""
    parts = cc3d.connected_components(dense, connectivity=6)
    piece = dense & (parts == np.bincount(parts[aimed & dense], minlength=1).argmax())
    blob, box = np.zeros_like(dense), bounding_box(piece, 2)
    if not piece.any():
        return blob
    filled = ndimage.binary_fill_holes(piece[box])
    depths = ndimage.distance_transform_edt(np.pad(filled, 1), spacing_mm)[1:-1, 1:-1, 1:-1]
    deepest = np.unravel_index(np.where(dilate(aimed[box], 3), depths, 0).argmax(), depths.shape)
    cores = cc3d.connected_components(depths > depths[deepest] / 2)
    from_core = ndimage.distance_transform_edt(cores != cores[deepest], spacing_mm)
    opened = filled & (from_core <= depths[deepest] / 2 + max(spacing_mm, depths[deepest] / 8))
    length_mm = spacing_mm * max(part.stop - part.start for part in bounding_box(opened))
    blob[box] = opened & (depths[deepest] >= max(MIN_RADIUS_MM, length_mm / 2 / MAX_ELONGATION))
    return blob
