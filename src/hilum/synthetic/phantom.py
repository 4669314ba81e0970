"""A chest CT drawn from formulas, whose truth is known. Points are LPS millimetres from the carina."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from hilum.core.volume import Box, Geometry, Volume
from hilum.synthetic.phantom_trees import WALL_MM, Tube, distance_to_stretch, grow_trees

NODULE_CENTRE = (-78.0, 38.0, 22.0)
NODULE_DIAMETER_MM = 14.0
ARTERY, VEIN = 1, 2
_EXTENT_MM = np.array([300, 256, 352])
_FIRST_CORNER = np.array([-176, -120, -185])
_AIR, _LUNG, _FISSURE, _FAT, _MUSCLE, _BLOOD, _BONE = -1000, -860, -690, -100, 45, 60, 600


@dataclass(frozen=True)
class Phantom:
    """A scan and its truth, all on one canonical grid.

    Attributes:
        lungs: 1 right, 2 left.
        lobes: 1 to 5, as in lobes.nii.gz.
        airways: The lumen; value n is `airway_names[n - 1]`.
        vessels: `ARTERY` or `VEIN`.
    """

    ct: Volume
    lungs: Volume
    lobes: Volume
    airways: Volume
    airway_names: tuple[str, ...]
    vessels: Volume
    nodule: Volume


def make_phantom(spacing: tuple[float, float, float] = (1.25, 1.0, 1.0), seed: int = 0) -> Phantom:
    """A chest with five lobes, 18 segmental bronchi, arteries, veins and a nodule in the right upper lobe.

    Args:
        spacing: Millimetres between slices, rows and columns.
        seed: Of the noise.
    """
    geometry = Geometry.axial(tuple(int(size) for size in _EXTENT_MM // spacing), spacing, _FIRST_CORNER)
    ct, lobes = np.empty(geometry.shape, np.float32), np.empty(geometry.shape, np.uint8)
    x, y = (_FIRST_CORNER[2 - axis] + spacing[axis] * np.arange(geometry.shape[axis]) for axis in (2, 1))
    for index in range(geometry.shape[0]):
        z = float(_FIRST_CORNER[2] + spacing[0] * index)
        ct[index], lobes[index] = _draw_slice(x[None].astype(np.float32), y[:, None].astype(np.float32), z)
    bronchi, blood_vessels = grow_trees(_points_of_lobes(Volume(lobes, geometry)))
    names = tuple(dict.fromkeys(tube.name for tube in bronchi))
    airways, vessels, nodule = (np.zeros_like(lobes) for _ in range(3))

    for tube, box, depth in _depths(blood_vessels, geometry):
        _blend(ct[box], _BLOOD, depth)
        vessels[box][depth > 0] = ARTERY if tube.name == "artery" else VEIN
    centre = np.array(NODULE_CENTRE)
    for _, box, depth in _depths([Tube("nodule", centre, centre + 0.01, NODULE_DIAMETER_MM / 2)], geometry):
        _blend(ct[box], 30, depth)
        nodule[box], vessels[box] = depth > 0, np.where(depth > 0, 0, vessels[box])
    tubes = list(_depths(bronchi, geometry))
    for _, box, depth in tubes:
        _blend(ct[box], 0, depth + WALL_MM)
        vessels[box][depth + WALL_MM > 0] = 0
    for tube, box, depth in reversed(tubes):
        _blend(ct[box], _AIR, depth)
        airways[box][depth > 0] = names.index(tube.name) + 1
        if tube.radius_mm > 5:
            lobes[box][depth + WALL_MM > 0] = 0

    ct = ndimage.gaussian_filter(ct, 0.5 / np.array(spacing), radius=1)
    ct += 20 * np.random.default_rng(seed).standard_normal(ct.shape, np.float32)
    lungs = np.array([0, 1, 1, 1, 2, 2], np.uint8)[lobes]
    scan = Volume(ct.clip(-1024).round().astype(np.int16), geometry)
    on_grid = scan.with_array
    return Phantom(scan, on_grid(lungs), on_grid(lobes), on_grid(airways), names, on_grid(vessels), on_grid(nodule))


def _draw_slice(x: np.ndarray, y: np.ndarray, z: float) -> tuple[np.ndarray, np.ndarray]:
    def oval(centre_x: float, centre_y: float, half_x: float, half_y: float, power: float = 2) -> np.ndarray:
        return np.abs((x - centre_x) / half_x) ** power + np.abs((y - centre_y) / half_y) ** power

    # The rib cage narrows to the apex of the lungs, 95 mm above the carina.
    fullness = float(np.sqrt(max(1 - (max(z + 90, 0) / 185) ** 2.8, 1e-6)))
    cage = np.minimum(
        *(oval(side * (38 + 18 * fullness), 16 - 8 * fullness, 80 * fullness, 88 * fullness, 2.3) for side in (-1, 1))
    )
    heart = oval(12, -38, 54, 44) + ((z + 78) / 52) ** 2
    spine = oval(0, 60, 18, 17)
    mediastinum = np.abs(x) < 4 + 21 * np.exp(-(((y + 2) / 52) ** 4)) + 14 * np.exp(-(((y - 75) / 30) ** 2))
    dome = np.where(x < 0, -108, -118) - 52 * (((np.abs(x) - 55) / 85) ** 2 + ((y + 12) / 105) ** 2)
    aorta = oval(21, 36, 12, 12) + max(z - 15, 0) ** 2 / 150
    lung = (cage < 1) & (fullness > 0.01) & (z > dome) & ~mediastinum & (heart > 1.06) & (spine > 1.5) & (aorta > 1.3)

    body = oval(0, 8, 166, 114, 2.6)
    picture = np.where(body < 0.8, _MUSCLE, np.where(body < 1, _FAT, _AIR)).astype(np.float32)
    picture[(cage < 1) & (mediastinum | (heart < 1.06)) & (z > dome)] = _FAT / 2
    picture[(heart < 0.85) | (aorta < 1)] = _BLOOD  # Without its coat of fat, the heart passes for a lung mass.
    picture[(cage > 1.06) & (cage < 1.06 + 0.2 / max(fullness, 0.3)) & ((z - 0.45 * y) % 27 < 11) & (abs(x) > 20)] = (
        _BONE
    )
    picture[spine < 1] = 250 if z % 25 > 5 else 90
    arch = (abs(oval(0, 84, 12, 10) - 0.8) < 0.5) | (oval(0, 100, 3, 9) < 1)
    picture[arch | ((spine > 0.7) & (spine < 1) & (z % 25 > 5)) | ((oval(0, -84, 14, 5) < 1) & (-90 < z < 55))] = _BONE

    above_oblique = (z + 48 - 0.95 * y + 0.1 * (np.abs(x) - 40)) / 1.38
    above_horizontal = z + 37 + 0.0015 * ((x + 70) ** 2 + (y + 20) ** 2)
    right_lobes = np.where(above_oblique < 0, 3, np.where(above_horizontal < 0, 2, 1))
    lobes = np.where(x < 0, right_lobes, np.where(above_oblique < 0, 5, 4)) * lung
    to_fissure = np.minimum(abs(above_oblique), np.where((x < 0) & (above_oblique > 0), abs(above_horizontal), 9))
    parenchyma = _LUNG + 0.15 * y + (_FISSURE - _LUNG) * np.clip(1.2 - to_fissure, 0, 1)
    return np.where(lung, parenchyma, picture), lobes


def _points_of_lobes(lobes: Volume) -> dict[int, np.ndarray]:
    sparse = lobes.crop(tuple(slice(None, None, max(round(5 / step), 1)) for step in lobes.geometry.spacing))
    return {
        lobe: sparse.geometry.to_patient(np.argwhere(ndimage.binary_erosion(sparse.array == lobe)))
        for lobe in range(1, 6)
    }


def _depths(tubes: list[Tube], geometry: Geometry) -> Iterator[tuple[Tube, Box, np.ndarray]]:
    """For each tube, a box around it and how far inside the tube each voxel of that box lies."""
    for tube in tubes:
        ends = geometry.to_index([tube.start, tube.end])
        margin = (tube.radius_mm + WALL_MM + 1) / geometry.spacing
        low, high = np.maximum(ends.min(axis=0) - margin, 0).astype(int), (ends.max(axis=0) + margin + 1).astype(int)
        box = tuple(map(slice, low, high))
        part = geometry.crop(box)
        points = part.to_patient(np.moveaxis(np.indices(part.shape), 0, -1))
        yield tube, box, tube.radius_mm - distance_to_stretch(points, tube.start, tube.end)


def _blend(picture: np.ndarray, value: float, depth_mm: np.ndarray) -> None:
    picture += (value - picture) * np.clip(depth_mm + 0.5, 0, 1)
