"""Measures an outlined nodule as radiologists do."""

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull, KDTree
from scipy.spatial.distance import cdist

from hilum.chest.geometry.filters import dilate, erode, without_specks
from hilum.chest.geometry.grid import points_of
from hilum.chest.nodules.texture import find_texture
from hilum.core.chest.nodules import Measures
from hilum.core.volume import Box, Geometry, Volume, bounding_box

CALCIUM_HU = 200
OVER_BLOOD_HU = 100
"""Where contrast medium brightens the vessels, calcium must be this much brighter still."""
LEAST_CALCIUM_ML = 0.002
DEPTHS_MM = (20.0, 70.0)
"""How far around a nodule the pleura is looked for, in turn."""
BRONCHUS_MM = 5.0
"""A gap of this radius in the lung mask is a bronchus or a vessel, and has no pleura."""


def measure_nodule(ct: Volume, lungs: Volume, nodule: Volume) -> Measures:
    """`nodule` is a mask on the grid of `ct`. `lungs` are 1 and 2, on the working grid or another of about 1 mm."""
    texture, solid = find_texture(ct, nodule)
    box = bounding_box(nodule.canonical().array, 3)
    own, hu = nodule.canonical().crop(box), ct.canonical().array[box]
    mask, grid = own.array > 0, own.geometry
    rim = points_of(mask & ~erode(np.pad(mask, 1), 1)[1:-1, 1:-1, 1:-1], grid)
    long_mm, short_mm = transverse_axes(own)
    diameter_mm = max(longest_chord(rim)[0], long_mm)
    solid_mm = min(max(longest_chord(solid)[0], 1), diameter_mm) if texture == "part-solid" else None
    x, y, z = points_of(mask, grid).mean(axis=0).round(1).tolist()
    return Measures(
        centre=(x, y, z),
        diameter_mm=round(diameter_mm, 1),
        long_axis_mm=round(long_mm, 1),
        short_axis_mm=round(short_mm, 1),
        mean_diameter_mm=round((long_mm + short_mm) / 2, 1),
        volume_ml=round(int(mask.sum()) * grid.voxel_ml, 3),
        mean_hu=round(float(hu[mask].mean()), 1),
        texture=texture,
        solid_diameter_mm=solid_mm and round(solid_mm, 1),
        consolidation_ratio=round(solid_mm / diameter_mm, 2) if solid_mm else float(texture == "solid"),
        calcified_percent=_calcified_percent(own.with_array(hu), mask, ct, lungs),
        pleura_distance_mm=round(_depth_mm(rim, lungs, float(grid.spacing.min())), 1),
    )


def transverse_axes(nodule: Volume) -> tuple[float, float]:
    """The longest diameter of a mask on any transverse slice, and its width across that one."""
    upright = nodule.canonical()
    pixel_mm, axes = upright.geometry.spacing[1:], []
    for plane in upright.array[bounding_box(upright.array)]:
        if len(points := np.argwhere(plane) * pixel_mm):
            length, (down, across) = longest_chord(points)
            axes.append((length, float(np.ptp(points @ (across, -down)))))
    # The outermost centres lie a quarter of a pixel inside the edge, on average.
    long_mm, short_mm = (float(mm + pixel_mm.mean() / 2) for mm in max(axes))
    return long_mm, short_mm


def box_around(grid: Geometry, points: np.ndarray, margin_mm: float) -> Box:
    """The part of a grid within a margin of some LPS points."""
    indices, reach = grid.to_index(np.atleast_2d(points)), margin_mm / grid.spacing
    low = np.clip(np.floor(indices.min(axis=0) - reach), 0, np.array(grid.shape) - 1).astype(int)
    return tuple(map(slice, low, np.clip(np.ceil(indices.max(axis=0) + reach) + 1, low + 1, grid.shape).astype(int)))


def longest_chord(points: np.ndarray) -> tuple[float, np.ndarray]:
    """Its length and direction."""
    if len(points) > 200:
        points = points[ConvexHull(points, qhull_options="QJ").vertices]
    gaps = cdist(points, points)
    first, second = np.unravel_index(gaps.argmax(), gaps.shape)
    return float(gaps.max()), (points[first] - points[second]) / max(gaps.max(), 1e-6)


def _calcified_percent(near: Volume, mask: np.ndarray, ct: Volume, lungs: Volume) -> float:
    hu = ndimage.gaussian_filter(near.array, 0.6 / near.geometry.spacing, output=np.float32)
    if not (hu[mask] > CALCIUM_HU).any():
        return 0.0
    inner = erode(np.ascontiguousarray(lungs.array[::2, ::2, ::2]) > 0, 2)
    points = points_of(inner, lungs.geometry.crop((slice(None, None, 2),) * 3))
    points = points[KDTree(points_of(mask, near.geometry)).query(points, distance_upper_bound=3)[0] > 3]
    indices = np.rint(ct.geometry.to_index(points)).astype(int)
    values = ct.array[*indices[((indices >= 0) & (indices < ct.geometry.shape)).all(axis=1)].T]
    vessels = values[values > -100]
    blood_hu = float(np.percentile(vessels, 85)) if len(vessels) > 50 else 0
    least_hu, voxels = max(CALCIUM_HU, blood_hu + OVER_BLOOD_HU), LEAST_CALCIUM_ML / near.geometry.voxel_ml
    return round(100 * float(without_specks(mask & (hu > least_hu), round(voxels)).sum() / mask.sum()), 1)


def _depth_mm(rim: np.ndarray, lungs: Volume, voxel_mm: float) -> float:
    step_mm, surface = float(lungs.geometry.spacing.mean()), KDTree(rim)
    for reach_mm in DEPTHS_MM:
        near, radius = (
            lungs.crop(box_around(lungs.geometry, rim, reach_mm + 2 * BRONCHUS_MM)),
            round(BRONCHUS_MM / step_mm),
        )
        lung = np.logical_or.reduce([erode(dilate(near.array == side, radius), radius) for side in (1, 2)])
        inside = np.rint(near.geometry.to_index(rim)).astype(int).clip(0, np.array(lung.shape) - 1)
        if not lung[*inside.T].all():
            return 0.0
        gaps = surface.query(points_of(dilate(lung, 1) & ~lung, near.geometry), distance_upper_bound=reach_mm)[0]
        if gaps.min(initial=np.inf) < reach_mm:
            return max(float(gaps.min()) - (voxel_mm + step_mm) / 2, 0.0)
    return DEPTHS_MM[-1]
