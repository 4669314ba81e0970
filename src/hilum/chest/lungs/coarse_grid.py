"""Between a scan's own grid and the coarse one on which the lungs are found, one slice at a time."""

import cv2
import numpy as np
from scipy import ndimage

from hilum.chest.geometry.filters import largest_near, resize_planes
from hilum.core.errors import RefusedError
from hilum.core.scan import AIR_HU, HIGHEST_HU, LEFT, RIGHT
from hilum.core.volume import Box, Geometry, Volume, bounding_box

BODY_HU = -500
BODY_MARGIN_MM = 10.0
PLEURA_HU = -400
"""Halfway between lung and chest wall, so the edge of a blurred lung stays where it is."""
BORDER_HU = (-350, -200)
"""At the border, a darker voxel is lung and a denser one is wall. Clinicians draw it here, a little beyond halfway."""
SNAP_MM = 0.8
MAX_EXTENT_MM = (2500, 900, 900)
MIN_EXTENT_MM = (10, 60, 60)
_STRIDE = 4


def check_hounsfield(ct: Volume) -> None:
    """Refuse values that do not show a body in Hounsfield units: air near -1000 and soft tissue near 0."""
    sample = ct.array[::_STRIDE, ::_STRIDE, ::_STRIDE]
    if not np.isfinite(sample).all():
        raise RefusedError("the values are not Hounsfield units: some are not finite numbers")
    low, high = np.percentile(sample, (0.5, 99.5))
    soft_tissue = np.count_nonzero(np.abs(sample) < 200)
    has_air, has_body = low < -700, soft_tissue > max(0.01 * sample.size, 0.35 * np.count_nonzero(sample > -400))
    if not (has_air and has_body):
        missing = "soft tissue near 0" if has_air else "air near -1000"
        span = f"{sample.min():.4g} to {sample.max():.4g}" if low == high else f"{low:.4g} to {high:.4g}"
        raise RefusedError(f"the values are not Hounsfield units: they run from {span}, with no {missing}")


def shrink_to_body(ct: Volume, spacing_mm: float) -> Volume:
    """The body alone, in canonical orientation, as float32 Hounsfield units about `spacing_mm` apart."""
    ct = ct.canonical()
    _check_extent(ct.geometry)
    body = ct.crop(_body_box(ct))
    return resize(body, body.geometry.respaced(spacing_mm).shape)


def resize(volume: Volume, shape: tuple[int, ...]) -> Volume:
    """Float32 over the same extent, within the range of CT: averaged where it shrinks, interpolated where it grows."""
    planes = (np.clip(np.ascontiguousarray(plane, np.float32), AIR_HU, HIGHEST_HU) for plane in volume.array)
    return Volume(
        resize_planes(planes, len(volume.array), shape, shrinking=cv2.INTER_AREA), volume.geometry.resized(shape)
    )


def enlarge_labels(probability: np.ndarray, sides: Volume, target: Geometry) -> Volume:
    """Labels on `target`, cut at 0.5 after interpolating, which is far smoother than enlarging the labels.

    Args:
        probability: Of lung, on the grid of `sides`. It is ignored away from the labelled voxels.
        sides: 1 (right) and 2 (left) in canonical orientation.
        target: A grid with the same axes as that of `sides`, in any order and direction.
    """
    slices_last = np.argmax(np.abs(target.affine[2, :3]) / target.spacing) == 2  # Each slice is written in one piece.
    result = Volume(np.zeros(target.shape, np.uint8, order="F" if slices_last else "C"), target)
    box = bounding_box(sides.array, 2)
    coarse = sides.crop(box)
    shares = _shares_of_sides(probability[box], coarse.array)
    fine = result.oriented_like(coarse.geometry)
    corners = fine.geometry.to_index(coarse.geometry.to_patient([[-0.5] * 3, np.array(coarse.array.shape) - 0.5]))
    fine = fine.crop(tuple(slice(max(int(np.ceil(low)), 0), int(high) + 1) for low, high in corners.T))
    to_coarse = np.linalg.inv(coarse.geometry.affine) @ fine.geometry.affine
    size, flags = fine.array.shape[:0:-1], cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    for index, plane in enumerate(fine.array):
        step = to_coarse @ np.array([[0, 0, index], [0, 1, 0], [1, 0, 0], [0, 0, 1]])
        level = np.clip(step[0, 2], 0, len(shares) - 1)
        below, weight = int(level), level % 1
        blend = cv2.addWeighted(shares[below], 1 - weight, shares[min(below + 1, len(shares) - 1)], weight, 0)
        right, left = (
            cv2.warpAffine(side, step[[2, 1]], size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
            for side in cv2.split(blend)
        )
        plane[:] = (cv2.add(right, left) > 127) * (np.uint8(RIGHT) + (left > right))
    return result


def snap_to_pleura(labels: Volume, ct: Volume) -> None:
    """Move the border of aerated lung, in place and by about a millimetre at most, to where the scan shows it.

    The network works on a coarser grid than the scan. Where dense lung meets the wall there is no edge to go by, and
    nothing changes. Both volumes are on one grid.
    """
    labels, ct = labels.canonical(), ct.canonical()
    height, width = (2 * int(SNAP_MM / step + 0.5) + 1 for step in labels.geometry.spacing[1:])
    near = np.ones((height, width), np.uint8)
    box = bounding_box(labels.array, (0, height, width))
    for plane, hounsfield in zip(labels.array[box], ct.array[box], strict=True):
        old = np.ascontiguousarray(plane)
        smooth = cv2.GaussianBlur(np.ascontiguousarray(hounsfield, np.float32), (3, 3), 0.6)
        dark, dense = (smooth < BORDER_HU[0]).view(np.uint8), (smooth > BORDER_HU[1]).view(np.uint8)
        is_wall = cv2.dilate(dark, near, iterations=2) & dense & (cv2.erode(old, near) == 0)
        plane[:] = cv2.copyTo(cv2.dilate(old, near), dark & (old == 0), old * (is_wall ^ 1))


def _shares_of_sides(probability: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Probability as 0 to 255, in a last axis of right and left. The rim of each lung keeps its values below a half."""
    levels = (probability * 255 + 0.5).astype(np.uint8)
    levels = np.where(sides > 0, np.where(levels > 127, levels, 255), np.minimum(levels, 127)).astype(np.uint8)
    nearest = np.where(sides > 0, sides, largest_near(sides, 1))
    return np.stack([levels * (nearest == side) for side in (RIGHT, LEFT)], axis=-1)


def _check_extent(geometry: Geometry) -> None:
    # No scanner spreads its 512 pixels over 512 mm: this is what a library writes when it is told nothing.
    if (geometry.spacing == 1).all() and geometry.shape.count(512) >= 2 and not geometry.corners.any(axis=1).all():
        raise RefusedError("the header has lost its spacing (voxels of 1 mm from the origin): convert the scan again")
    extent_mm = geometry.spacing * geometry.shape
    size = f"the scan measures {' x '.join(f'{length:.4g}' for length in extent_mm)} mm (length, depth, width)"
    if (extent_mm > MAX_EXTENT_MM).any():
        raise RefusedError(f"{size}, more than the limit of {' x '.join(map(str, MAX_EXTENT_MM))}: check its spacing")
    if (extent_mm < MIN_EXTENT_MM).any():
        raise RefusedError(f"{size}, too little to find lungs in")


def _body_box(ct: Volume) -> Box:
    """Without the air beside the patient, the thin shells of the table, and blank slices that pad the ends."""
    tissue = (ct.array[::2, ::2, ::2] > BODY_HU).any(axis=0)
    step_mm = 2 * ct.geometry.spacing[1:]
    body = ndimage.binary_opening(tissue, np.ones(np.ceil(12 / step_mm).astype(int), bool))
    if not body.any():
        raise RefusedError("the scan shows no body")
    _, rows, columns = bounding_box(body[None], (0, *BODY_MARGIN_MM / step_mm))
    slices, _, _ = bounding_box(ct.array[:, ::_STRIDE, ::_STRIDE] > BODY_HU)
    return slices, slice(2 * rows.start, 2 * rows.stop), slice(2 * columns.start, 2 * columns.stop)
