"""The phantom's bronchi, arteries and veins as tubes. Points are LPS millimetres from the carina."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hilum.core.vectors import unit


class Tube(NamedTuple):
    name: str
    start: np.ndarray
    end: np.ndarray
    radius_mm: float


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


def _artery_beside(bronchus: Tube) -> np.ndarray:
    """A point that touches the wall at the bronchus's end, above and to the outside of it."""
    along = unit(bronchus.end - bronchus.start)
    aside = np.array([np.sign(bronchus.end[0]), -0.3, 0.8])
    aside -= along * (aside @ along)
    return bronchus.end + unit(aside) * (2.1 * bronchus.radius_mm + WALL_MM)


def _distance_to_territory(points: np.ndarray, bronchus: Tube) -> np.ndarray:
    return distance_to_stretch(points, bronchus.end, bronchus.end + 2 * (bronchus.end - bronchus.start))


def distance_to_stretch(points: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """From points (..., 3) to the straight line between `start` and `end`."""
    along = end - start
    share = np.clip((points - start) @ along / (along @ along), 0, 1)
    return np.linalg.norm(points - start - share[..., None] * along, axis=-1)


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
