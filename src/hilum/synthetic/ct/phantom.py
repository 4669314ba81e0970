"""A chest CT drawn from formulas, whose truth is known. Points are LPS millimetres from the carina."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from hilum.core.scan import AIR_HU
from hilum.core.vectors import unit
from hilum.core.volume import Box, Geometry, Volume

TRACHEA_TOP = (0, -10, 130)
# Node: its parent, the name of the bronchus that leads to it, its place, and that bronchus's radius.
_NODES = {
    "carina": ("", "trachea", (0, 0, 0), 8.5),
    "RMB": ("carina", "right main bronchus", (-20, 1, -16), 6.5),
    "RUL": ("RMB", "right upper lobe bronchus", (-39, 0, -9), 4.3),
    "R1": ("RUL", "right B1", (-45, 0, 13), 2.4),
    "R2": ("RUL", "right B2", (-52, 15, -1), 2.4),
    "R3": ("RUL", "right B3", (-52, -17, -10), 2.5),
    "BI": ("RMB", "bronchus intermedius", (-29, 3, -42), 5.0),
    "RML": ("BI", "right middle lobe bronchus", (-41, -12, -49), 3.2),
    "R4": ("RML", "right B4", (-60, -19, -54), 2.1),
    "R5": ("RML", "right B5", (-48, -31, -58), 2.1),
    "RLL": ("BI", "right lower lobe bronchus", (-33, 9, -52), 4.3),
    "R6": ("RLL", "right B6", (-40, 28, -47), 2.5),
    "R7-10": ("RLL", "right lower lobe bronchus", (-37, 12, -65), 3.8),
    "R7": ("R7-10", "right B7", (-32, 9, -86), 2.0),
    "R8-10": ("R7-10", "right lower lobe bronchus", (-43, 15, -73), 3.4),
    "R8": ("R8-10", "right B8", (-59, 4, -85), 2.3),
    "R9-10": ("R8-10", "right lower lobe bronchus", (-46, 21, -82), 3.0),
    "R9": ("R9-10", "right B9", (-63, 27, -95), 2.2),
    "R10": ("R9-10", "right B10", (-46, 37, -99), 2.4),
    "LMB": ("carina", "left main bronchus", (38, 6, -26), 5.6),
    "LUL": ("LMB", "left upper lobe bronchus", (53, 0, -24), 4.3),
    "L1-3": ("LUL", "left upper lobe bronchus", (57, 0, -12), 3.4),
    "L1+2": ("L1-3", "left B1+2", (58, 9, 8), 2.5),
    "L3": ("L1-3", "left B3", (64, -17, -5), 2.5),
    "L4-5": ("LUL", "left upper lobe bronchus", (64, -8, -33), 2.9),
    "L4": ("L4-5", "left B4", (79, -21, -36), 2.1),
    "L5": ("L4-5", "left B5", (77, -17, -51), 2.1),
    "LLL": ("LMB", "left lower lobe bronchus", (45, 15, -39), 4.4),
    "L6": ("LLL", "left B6", (50, 33, -33), 2.5),
    "L7-10": ("LLL", "left lower lobe bronchus", (51, 20, -57), 3.8),
    "L7+8": ("L7-10", "left B7+8", (68, 12, -73), 2.5),
    "L9-10": ("L7-10", "left lower lobe bronchus", (54, 27, -69), 3.1),
    "L9": ("L9-10", "left B9", (71, 32, -84), 2.2),
    "L10": ("L9-10", "left B10", (55, 43, -88), 2.4),
}
_SEGMENTS_OF_LOBE = {
    1: ("R1", "R2", "R3"),
    2: ("R4", "R5"),
    3: ("R6", "R7", "R8", "R9", "R10"),
    4: ("L1+2", "L3", "L4", "L5"),
    5: ("L6", "L7+8", "L9", "L10"),
}
_PULMONARY_TRUNK = np.array([8.0, -24, -14])
_LEFT_ATRIUM = np.array([2.0, -8, -62])
_VEIN_TRUNKS = {1: (-36, -24, -32), 2: (-32, -24, -66), 3: (-24, 26, -72), 4: (44, -22, -36), 5: (34, 22, -70)}
WALL_MM = 1.1
_BORDER_MM = 6
_FEWEST_POINTS = 6

NODULE_CENTRE = (-78.0, 38.0, 22.0)
NODULE_DIAMETER_MM = 14.0
ARTERY, VEIN = 1, 2
_EXTENT_MM = np.array([300, 256, 352])
_FIRST_CORNER = np.array([-176, -120, -185])
_AIR, _LUNG, _FISSURE, _FAT, _MUSCLE, _BLOOD, _BONE = -1000, -860, -690, -100, 45, 60, 600


class Tube(NamedTuple):
    name: str
    start: np.ndarray
    end: np.ndarray
    radius_mm: float


def grow_trees(lobe_points: dict[int, np.ndarray]) -> tuple[list[Tube], list[Tube]]:
    """Bronchi, and vessels named `artery` or `vein`, that fill lobes given as points spread through each."""
    bronchi = {
        node: Tube(name, np.array(_NODES[parent][2] if parent else TRACHEA_TOP, float), np.array(end, float), radius)
        for node, (parent, name, end, radius) in _NODES.items()
    }
    airways, vessels = list(bronchi.values()), []
    beside = {node: _artery_beside(tube) for node, tube in bronchi.items()}
    for node, (parent, _, _, radius) in _NODES.items():
        if parent:
            start = _PULMONARY_TRUNK if parent == "carina" else beside[parent]
            vessels.append(Tube("artery", start, beside[node], 1.1 * radius))
    for lobe, segments in _SEGMENTS_OF_LOBE.items():
        points = lobe_points[lobe]
        distances = np.stack([_distance_to_territory(points, bronchi[node]) for node in segments])
        for index, node in enumerate(segments):
            reached = {tuple(bronchi[node].end): beside[node]}
            for tube in _fill(bronchi[node], points[distances.argmin(axis=0) == index], generations=4):
                reached[tuple(tube.end)] = _artery_beside(tube)
                vessels.append(
                    Tube("artery", reached[tuple(tube.start)], reached[tuple(tube.end)], 1.1 * tube.radius_mm)
                )
                if tube.radius_mm > 1.1:
                    airways.append(tube)
        nearest = np.sort(distances, axis=0)
        trunk = Tube("vein", _LEFT_ATRIUM, np.array(_VEIN_TRUNKS[lobe], float), 2.6 + 0.5 * len(segments))
        vessels += [trunk, *_fill(trunk, points[nearest[1] - nearest[0] < _BORDER_MM], generations=5)]
    return airways, vessels


def distance_to_stretch(points: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """From points (..., 3) to the straight line between `start` and `end`."""
    along = end - start
    share = np.clip((points - start) @ along / (along @ along), 0, 1)
    return np.linalg.norm(points - start - share[..., None] * along, axis=-1)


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


def make_phantom(spacing: tuple[float, float, float] = (1.25, 1.0, 1.0)) -> Phantom:
    """A chest with five lobes, 18 segmental bronchi, arteries, veins and a nodule in the right upper lobe.

    Args:
        spacing: Millimetres between slices, rows and columns.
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
    ct += 20 * np.random.default_rng(0).standard_normal(ct.shape, np.float32)
    lungs = np.array([0, 1, 1, 1, 2, 2], np.uint8)[lobes]
    scan = Volume(ct.clip(AIR_HU).round().astype(np.int16), geometry)
    on_grid = scan.with_array
    return Phantom(scan, on_grid(lungs), on_grid(lobes), on_grid(airways), names, on_grid(vessels), on_grid(nodule))


def _artery_beside(bronchus: Tube) -> np.ndarray:
    """A point that touches the wall at the bronchus's end, above and to the outside of it."""
    along = unit(bronchus.end - bronchus.start)
    aside = np.array([np.sign(bronchus.end[0]), -0.3, 0.8])
    aside -= along * (aside @ along)
    return bronchus.end + unit(aside) * (2.1 * bronchus.radius_mm + WALL_MM)


def _distance_to_territory(points: np.ndarray, bronchus: Tube) -> np.ndarray:
    return distance_to_stretch(points, bronchus.end, bronchus.end + 2 * (bronchus.end - bronchus.start))


def _fill(parent: Tube, points: np.ndarray, generations: int) -> Iterator[Tube]:
    """Halves the points across their longest direction, and grows a branch part of the way into each half."""
    if not generations or len(points) < _FEWEST_POINTS:
        return
    along = unit(parent.end - parent.start)
    offsets = points - points.mean(axis=0)
    offsets -= 0.8 * np.outer(offsets @ along, along)
    sides = offsets @ np.linalg.eigh(offsets.T @ offsets)[1][:, -1] > 0
    for half in (points[sides], points[~sides]):
        reach = 0.45 if generations > 1 else 0.9
        child = Tube(
            parent.name, parent.end, parent.end + reach * (half.mean(axis=0) - parent.end), 0.76 * parent.radius_mm
        )
        yield child
        yield from _fill(child, half, generations - 1)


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
