"""The great vessels: chains of balls that start where they usually lie beside the bronchi, and settle in the blood."""

from dataclasses import dataclass, replace

import cc3d
import numpy as np
from scipy.spatial import KDTree

from hilum.chest.geometry.chain import Chain, box_around
from hilum.chest.geometry.filters import depths, dilate, largest_near, smallest_near, smooth, without_specks
from hilum.chest.geometry.forest import Forest
from hilum.chest.geometry.grid import points_of, resize_labels, values_at
from hilum.chest.geometry.skeleton import NamedTree
from hilum.core.specs import load_spec
from hilum.core.volume import Box, Volume

FAT_HU, DENSE_HU, ENHANCED_HU = -60, -400, 100
MIN_FILL, MAX_PLAIN_FILL = 0.33, 1.45
"""A ball is seen if its room is between these multiples of its usual radius; with contrast there is no upper one."""
WIDEST_MM = 9
LEAST_VEIN_MM = 4.0
"""A vein's thinner balls only draw it towards the lung, where they may end in an artery."""
EXPOSED_HU = 300
BY_BRONCHUS_MM, BY_VEIN_MM, BY_TUBE_MM = 17, 12, 3
"""How far from each a vessel may run on its way in from the lung."""
COMMON_RADIUS_MM, COMMON_LENGTH_MM = 5.5, 8


@dataclass(frozen=True)
class Hilum:
    """What lies between the lungs, in `box` of the working grid.

    Attributes:
        vessels: The trunk, the main and interlobar arteries and the four veins, as far as they are seen.
        atrium: The left atrium, which gets no label.
        blood: What may be a pulmonary vessel; `near` is where the lungs' vessels may run on their way in.
        depth: How far each voxel lies inside blood, in mm.
        arterial_hu: The density of the arteries' blood; likewise `venous_hu`.
    """

    box: Box
    vessels: Chain
    atrium: np.ndarray
    blood: np.ndarray
    near: np.ndarray
    depth: Volume
    arterial_hu: float
    venous_hu: float


def find_hilum(ct: Volume, airways: NamedTree, tubes: np.ndarray, opaque: np.ndarray) -> Hilum | None:
    """`tubes` are the vessels in the lungs, and `opaque` their opacities. None if the main bronchi were not found."""
    if not (moves := _landmark_moves(airways)):
        return None
    arteries, veins, neighbours = (_usual(kind, moves) for kind in ("artery", "vein", "neighbour"))
    box = box_around(ct, np.vstack([arteries.points, veins.points]), 30)
    ct = ct.crop(box)
    soft = ct.with_array(smooth(np.clip(ct.array, FAT_HU, 700), 1.3))
    valleys = smallest_near(largest_near(soft.array, 3), 3) - soft.array
    levels = [_level(soft, chain) for chain in (arteries, veins)]
    arterial, venous = (_depth(soft.array, valleys, level, level) for level in levels)

    arteries = _seen(arteries.settled(ct.with_array(arterial)), arteries, is_enhanced=levels[0] > ENHANCED_HU)
    off_artery = arteries.clearance(ct, 8)
    others = _neighbours(
        neighbours, ct.with_array(_depth(soft.array, valleys, 0.75 * min(levels), np.inf) * (off_artery > 2))
    )
    room = np.minimum(venous, np.where(off_artery < 8, off_artery + 1.5, np.inf)).clip(0) * ~others
    to_tubes = depths(~tubes[box])
    found, atrium = _veins(veins, ct.with_array(room), to_tubes, off_artery > 1)
    if levels[1] > ENHANCED_HU:
        found = _with_common_trunk(found, ct.with_array(room), atrium)

    depth, vessels = np.maximum(arterial, venous), arteries + found
    off_vessel = vessels.clearance(ct, 4)
    # The heart and masses are wider than any vessel that is still to be found.
    others |= _around((depth > WIDEST_MM) & (off_vessel > 0) & ~atrium, WIDEST_MM + 1)
    bronchi = airways.skeleton.points[(airways.served("lobe") > 0) & (airways.skeleton.radii > 1.5)]
    near = _near(ct, bronchi, BY_BRONCHUS_MM) | _near(ct, veins.points[~_in_atrium(veins)], BY_VEIN_MM)
    near |= (to_tubes < BY_TUBE_MM) | (off_vessel < 4) & (to_tubes < 15)
    blood = _small_vessels(ct.array, (soft.array > max(min(levels) / 2 - 10, 15)) & (valleys < 40), depth)
    blood &= ~others & ~opaque[box] & (near | (off_vessel < 4)) & ~dilate(airways.paint()[box] > 0, 1)
    blood = (blood | (off_vessel < 0.5)) & (ct.array > DENSE_HU) & ~atrium
    return Hilum(box, vessels, atrium, blood, near, ct.with_array(depth), *levels)


def _neighbours(usual: Chain, room: Volume) -> np.ndarray:
    """The aorta and the superior vena cava, drawn generously, as streaks break up their blood."""
    found = usual.settled(room)
    widened = replace(found, radii=np.maximum(found.radii, 0.8 * usual.radii))
    return widened.subset(found.radii > 0.4 * usual.radii).clearance(room, 3) < 2.5


def _veins(usual: Chain, room: Volume, to_tubes: np.ndarray, free: np.ndarray) -> tuple[Chain, np.ndarray]:
    """The four veins, each drawn by its tip towards the lungs' vessels; and the atrium, within what is `free`."""
    found = usual.settled(room, room.with_array((to_tubes / 4) ** 2))
    atrium = _atrium(found.subset(_in_atrium(usual)), room) & free
    kept = ~_in_atrium(usual) & ~values_at(room.with_array(atrium), found.points) & (usual.radii >= LEAST_VEIN_MM)
    return _seen(found, usual, is_enhanced=False, kept=kept), atrium


def _in_atrium(veins: Chain) -> np.ndarray:
    return np.char.endswith(veins.names, "atrium")


def _small_vessels(hu: np.ndarray, bright: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """Blood, and what blur may have dimmed: anything narrow that stands out into the lung, and the rim of the rest."""
    tissue = np.minimum(hu, 0)
    blood = (tissue - largest_near(smallest_near(tissue, 4), 4) > EXPOSED_HU) | dilate((depth > 1.2) | bright, 1)
    return blood | dilate(blood & (depth > 0), 2) & dilate(hu <= DENSE_HU, 1)


def _landmark_moves(airways: NamedTree) -> dict[tuple[float, ...], np.ndarray]:
    """From the usual end of each large airway to this chest's; none for a trachea alone."""
    tree, moves = airways.skeleton, {}
    along = tree.forest.spread(tree.steps)
    for name, usual in load_spec("anatomy/great_vessels")["landmarks"].items():
        if (own := airways.labels == airways.spec[name].value).any():
            moves[tuple(usual)] = tree.points[own][along[own].argmax()] - usual
    return moves if len(moves) > 1 else {}


def _usual(kind: str, moves: dict[tuple[float, ...], np.ndarray]) -> Chain:
    """With a ball between each two of the spec's, so that no wall fits between them."""
    balls: list[np.ndarray] = []
    parents, names, ends = [], [], {None: -1}
    for vessel in load_spec("anatomy/great_vessels")[kind]:
        last = ends[vessel["parent"]]
        for ball in np.array(vessel["balls"], float):
            for one in [ball] if last < 0 else [(balls[last] + ball) / 2, ball]:
                balls.append(one)
                parents.append(last)
                names.append(vessel["name"])
                last = len(balls) - 1
        ends[vessel["name"]] = last
    points, radii = np.array(balls)[:, :3], np.array(balls)[:, 3]
    weights = (np.linalg.norm(points[:, None] - list(moves), axis=2) + 5) ** -4
    points = points + weights @ list(moves.values()) / weights.sum(axis=1, keepdims=True)
    return Chain(Forest(np.array(parents)), np.array(names), points, radii)


def _level(soft: Volume, chain: Chain) -> float:
    """The Hounsfield units of the blood in the widest balls."""
    offsets = np.indices((5, 5, 5)).reshape(3, -1).T * 4 - 8
    values = values_at(soft, chain.points[chain.radii >= 9, None] + offsets)
    return float(np.percentile(np.append(values[values > 0], 30), 65))


def _depth(soft: np.ndarray, valleys: np.ndarray, dimmest: float, brightest: float) -> np.ndarray:
    """How far each voxel lies inside such blood. A thin plane of fat shows only as a valley."""
    spread = max(28, 0.45 * (dimmest - 30))
    wall = (soft < dimmest - spread) | (soft > brightest + 30 + 1.5 * spread) | (valleys > 4 + 0.4 * spread)
    return depths(~without_specks(wall, 60))


def _seen(found: Chain, usual: Chain, *, is_enhanced: bool, kept: np.ndarray | bool = True) -> Chain:
    """The balls that fit. Without contrast, one that finds no wall may lie in a mass or in a neighbour."""
    fills = found.radii / usual.radii
    fills = (fills + np.maximum(fills, fills[found.forest.upstream])) / 2
    radii = usual.radii * np.minimum(fills, 1.5 if is_enhanced else 1.2)
    return replace(found, radii=radii).subset(kept & (fills > MIN_FILL) & (is_enhanced | (fills < MAX_PLAIN_FILL)))


def _atrium(balls: Chain, room: Volume) -> np.ndarray:
    """The deep blood around the atrium's balls. It errs on the large side, so that the veins stop short of it."""
    least = float(np.clip(0.72 * balls.radii.max(), 8, 10.5))
    distances = replace(balls, radii=0 * balls.radii).clearance(room, 16)
    core = (distances < 2) | (distances < 16) & (room.array >= least)
    return _around(core, round(least) + 1) & dilate(room.array > 0, 2)


def _with_common_trunk(veins: Chain, room: Volume, atrium: np.ndarray) -> Chain:
    """Joins the left veins if one wide channel still holds both of them well outside the atrium."""
    pair = [np.flatnonzero(veins.names == f"left {one} pulmonary vein") for one in ("superior", "inferior")]
    channels = cc3d.connected_components((room.array > COMMON_RADIUS_MM) & ~_around(atrium, COMMON_LENGTH_MM))
    held = values_at(room.with_array(channels), veins.points)
    if not np.intersect1d(held[pair[0]], held[pair[1]]).any():
        return veins
    parents, names = veins.forest.parents.copy(), veins.names.copy()
    parents[pair[1][0]], names[pair[0][0]] = pair[0][0], "left common pulmonary vein"
    return replace(veins, forest=Forest(parents), names=names)


def _around(mask: np.ndarray, radius: int) -> np.ndarray:
    return depths(~mask, radius + 1) <= radius


def _near(grid: Volume, points: np.ndarray, reach_mm: float) -> np.ndarray:
    coarse = grid.geometry.respaced(4)
    distances = KDTree(points).query(points_of(np.ones(coarse.shape, bool), coarse), distance_upper_bound=reach_mm)[0]
    return resize_labels(distances.reshape(coarse.shape) < reach_mm, grid.array.shape).view(bool)
