"""Lung labels made by rules, to train on where a scan has none.

The rules know air, not disease: a mass or consolidation at the lung's edge is left out unless `Corrections` adds it.
"""

from dataclasses import dataclass, field

import cc3d
import numpy as np
from scipy import ndimage
from skimage.segmentation import watershed

from hilum.chest.lungs.coarse_grid import PLEURA_HU, resize
from hilum.chest.lungs.labelling import assign_sides
from hilum.core.errors import RefusedError
from hilum.core.scan import AIR_HU, SIDES
from hilum.core.volume import Volume, bounding_box

GRID_MM = 1.5
CORE_MM = 14.0
"""Deeper inside air than any point of the trachea."""
LUMEN_HU = (-700, -780, -840, -880, -920)
"""Tried in turn, until the trachea no longer leaks into the lung."""
TRACHEA_ML = 3.0
VESSEL_MM = 6.0
"""Radius of the ball that closes the lung over its vessels."""


@dataclass(frozen=True)
class Corrections:
    """What the rules get wrong in one scan. Positions are LPS millimetres.

    Attributes:
        masses: Ellipsoids (x, y, z and the three radii) that fill tumours.
        lung: Points (x, y, z) in lungs too thin to be found.
        gas: Ellipsoids around stomach or bowel whose gas seems to join the lung.
    """

    masses: list[list[float]] = field(default_factory=list)
    lung: list[list[float]] = field(default_factory=list)
    gas: list[list[float]] = field(default_factory=list)


def label_lungs(ct: Volume, corrections: Corrections) -> Volume:
    """Label the right (1) and left (2) lung on the grid of `ct`, which holds Hounsfield units."""
    source = ct.canonical()
    smooth = ndimage.gaussian_filter(np.maximum(source.array, AIR_HU), (0, 0.7, 0.7), output=np.float32)
    coarse = resize(source.with_array(smooth), source.geometry.respaced(GRID_MM).shape)
    found, bronchi = _aerated_lung(coarse, corrections)
    for mass in corrections.masses:
        found |= _ellipsoid(coarse, mass)
    sides = assign_sides(found, coarse)
    labels = np.zeros(source.array.shape, np.uint8)
    for value in SIDES.values():
        lung = _fill_holes(_close(sides == value, VESSEL_MM)) & ((sides == value) | ((sides == 0) & ~bronchi))
        share = resize(coarse.with_array(ndimage.gaussian_filter(lung, 0.8, output=np.float32)), labels.shape).array
        labels[(share > 0.62) | ((share > 0.25) & (smooth < PLEURA_HU) & (labels == 0))] = value
    return source.with_array(labels).oriented_like(ct.geometry)


def fill_contours(drawn: Volume, ct: Volume, corrections: Corrections) -> np.ndarray:
    """A drawn mask with the vessels and enclosed tumours that clinical contours leave out. Both are on one grid."""
    source = drawn.canonical()
    shape = source.geometry.respaced(GRID_MM).shape
    coarse, found = resize(ct.canonical(), shape), resize(source, shape).array > 0.5
    whole = found.copy()
    for mass in corrections.masses:
        whole |= _ellipsoid(coarse, mass)
    sides = assign_sides(whole, coarse)
    for value in SIDES.values():
        whole |= _fill_holes(_close(sides == value, VESSEL_MM))
    holes = _dilate(whole & ~found, 2 * GRID_MM) & whole
    added = resize(coarse.with_array(holes), source.array.shape).array > 0.6
    return source.with_array(source.array | added).oriented_like(ct.geometry).array


def _aerated_lung(ct: Volume, corrections: Corrections) -> tuple[np.ndarray, np.ndarray]:
    """Air inside the body, shared out along the walls that part them: lung, and the wide airways with their walls."""
    tissue = ct.array > PLEURA_HU
    air = _fill_slices(cc3d.largest_k(ndimage.binary_opening(tissue), 1, connectivity=6) > 0) & ~tissue
    for bowel in corrections.gas:
        air &= ~_ellipsoid(ct, bowel)
    box = bounding_box(air, 2)
    inner, air = ct.crop(box), air[box]
    depth = ndimage.distance_transform_edt(_close(air, 3.0), GRID_MM) if air.any() else np.zeros(air.shape)
    lung = (cc3d.dust(depth > CORE_MM, 500) & air) | _points(inner, corrections.lung)
    if not lung.any():
        raise RefusedError("the rules find no lungs to label")
    airway = _central_airways(inner, air, depth, lung)
    # Textured, moderately dark voxels of the same air space are lung too; without them the airway's basin floods it.
    spaces = cc3d.connected_components(air, connectivity=6)
    joined = np.isin(spaces, np.unique(spaces[lung & air])) & air
    near_airway = _dilate(airway, 9.0)
    lung |= joined & (depth > 4.0) & ~near_airway & _dilate(lung, 20.0)
    basins = watershed(inner.array, np.where(airway, 2, lung.astype(np.int32)), mask=joined)
    aerated, bronchi = np.zeros((2, *ct.array.shape), bool)
    bronchi[box] = _dilate(ndimage.binary_erosion(airway), 6.0)
    aerated[box] = (basins == 1) | ((basins == 2) & ~near_airway)
    return cc3d.dust(aerated, 1000, connectivity=6), bronchi


def _central_airways(ct: Volume, air: np.ndarray, depth: np.ndarray, lung: np.ndarray) -> np.ndarray:
    """The lumen of the trachea and main bronchi: the largest tube of nearly pure air that is nowhere deep in lung."""
    level = np.argwhere(lung)[:, 0].mean()
    middle = np.flatnonzero(air.any(axis=(0, 1))).mean()
    for threshold in LUMEN_HU:
        lumen = ndimage.binary_erosion(air & (ct.array < threshold))
        tubes = cc3d.connected_components(lumen, connectivity=18)
        statistics = cc3d.statistics(tubes)
        heights, _, columns = statistics["centroids"].T
        sizes = statistics["voxel_counts"] * ((heights > level) & (np.abs(columns - middle) * GRID_MM < 30))
        sizes[[0, *np.unique(tubes[depth > CORE_MM])]] = 0
        if sizes.max() * ct.geometry.voxel_ml > TRACHEA_ML:
            return np.asarray(tubes == sizes.argmax())
    return np.zeros_like(air)


def _ellipsoid(grid: Volume, ellipsoid: list[float]) -> np.ndarray:
    centre, radii = grid.geometry.to_index(ellipsoid[:3]), np.array(ellipsoid[:2:-1]) / GRID_MM
    axes = np.ogrid[tuple(slice(size) for size in grid.array.shape)]
    return np.asarray(
        sum(((axis - at) / radius) ** 2 for axis, at, radius in zip(axes, centre, radii, strict=True)) < 1
    )


def _points(grid: Volume, points: list[list[float]]) -> np.ndarray:
    marked = np.zeros(grid.array.shape, bool)
    for point in points:
        marked |= _ellipsoid(grid, [*point, 2.5, 2.5, 2.5])
    return marked


def _dilate(mask: np.ndarray, radius_mm: float) -> np.ndarray:
    grown = np.zeros_like(mask)
    if mask.any():
        box = bounding_box(mask, radius_mm / GRID_MM + 1)
        grown[box] = ndimage.distance_transform_edt(~mask[box], GRID_MM) <= radius_mm
    return grown


def _close(mask: np.ndarray, radius_mm: float) -> np.ndarray:
    closed = mask.copy()
    if mask.any():
        box, margin = bounding_box(mask), int(radius_mm / GRID_MM) + 2
        grown = _dilate(np.pad(mask[box], margin), radius_mm)
        closed[box] |= (ndimage.distance_transform_edt(grown, GRID_MM) > radius_mm)[(slice(margin, -margin),) * 3]
    return closed


def _fill_holes(mask: np.ndarray) -> np.ndarray:
    """Fill cavities in 3D only: a hole in a transverse slice may be the dome of the diaphragm."""
    return ~cc3d.dust(~mask, 50_000, connectivity=6)


def _fill_slices(mask: np.ndarray) -> np.ndarray:
    """Fill the holes of each transverse slice."""
    in_plane = ndimage.generate_binary_structure(3, 1) * np.array([False, True, False])[:, None, None]
    outside, _ = ndimage.label(np.pad(~mask, ((0, 0), (1, 1), (1, 1)), constant_values=True), in_plane)
    return (outside != outside[:, :1, :1])[:, 1:-1, 1:-1]
