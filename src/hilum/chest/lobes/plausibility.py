"""Whether a lobe lies in its lung as real ones do, and whether one that has no bronchus is there at all."""

import cc3d
import numpy as np
from scipy.spatial import KDTree

from hilum.chest.airways.plan import SECTORS
from hilum.chest.geometry.grid import points_of
from hilum.core.vectors import unit
from hilum.core.volume import Volume

REAL_RANGES = {
    1: ((0.27, 0.06, 0.66, 0.44, 0.94), (0.53, 0.17, 0.84, 0.72, 0.97)),
    2: ((0.1, 0.01, 0.23, 0.03, 0.32), (0.3, 0.06, 0.49, 0.38, 0.67)),
    3: ((0.3, 0.18, 0.93, 0.03, 0.49), (0.58, 0.62, 0.97, 0.08, 0.68)),
    4: ((0.34, 0.03, 0.37, 0.16, 0.92), (0.65, 0.06, 0.79, 0.49, 0.96)),
    5: ((0.35, 0.21, 0.92, 0.03, 0.52), (0.66, 0.61, 0.96, 0.07, 0.85)),
}
"""The least and the greatest `place_of` each lobe, in the annotations of Tang et al. (ISBI 2019)."""
MARGINS = (0.05, 0.1, 0.1, 0.1, 0.1)
SEEN_SIZE_MARGIN = 0.12
"""Disease shrinks a lobe, and its neighbours grow; a clear fissure may show that."""
FAULTS = (
    ("too small", "too large"),
    ("too far forward", "too far back"),
    ("too far forward", "too far back"),
    ("too low", "too high"),
    ("too low", "too high"),
)
SERVED_DEGREES = 30.0
MIN_REACH_MM = 18.0
AIRLESS_HU = -300
MIN_COLLAPSED_ML = 20.0
AT_HILUM_MM = 35.0


def place_of(lobe: np.ndarray, lung: np.ndarray) -> np.ndarray:
    """From (N, 3) points: the lobe's share of the lung, and the shares of it before and under the lobe's two ends."""
    ends = np.quantile(lobe[:, 1:], [0.1, 0.9], axis=0).T
    shares = [np.mean(lung[:, axis] < end) for axis in (1, 2) for end in ends[axis - 1]]
    return np.array([len(lobe) / len(lung), *shares])


def oddity(value: int, lobe: np.ndarray, lung: np.ndarray, *, well_seen: bool = False) -> str | None:
    """In what way lobe number `value` is unlike all real ones, if it is."""
    margins = (SEEN_SIZE_MARGIN, *MARGINS[1:]) if well_seen else MARGINS
    if not len(lobe):
        return FAULTS[0][0]
    for place, least, most, margin, fault in zip(
        place_of(lobe, lung), *REAL_RANGES[value], margins, FAULTS, strict=True
    ):
        if not least - margin <= place <= most + margin:
            return fault[int(place > most)]
    return None


def unserved_share(value: int, lung: np.ndarray, bronchi: np.ndarray, hilum: np.ndarray) -> float:
    """The share of a lung's (N, 3) points that lie where a lobe belongs, and that none of `bronchi` heads for."""
    offsets = bronchi[np.linalg.norm(bronchi - hilum, axis=1) > MIN_REACH_MM] - hilum
    if not len(offsets) or not len(lung):
        return 1.0
    chords, _ = KDTree(unit(offsets)).query(unit(lung - hilum))
    return float(np.mean((chords > 2 * np.sin(np.radians(SERVED_DEGREES) / 2)) & _in_sector(value, lung - hilum)))


def collapsed_lobe(value: int, ct: Volume, lung: np.ndarray, hilum: np.ndarray) -> np.ndarray:
    """On a coarse grid, the airless piece of `lung` that runs from the hilum to where the lobe belongs, if any."""
    piece = cc3d.largest_k(lung & (ct.array > AIRLESS_HU), 1, connectivity=6) > 0
    offsets = points_of(piece, ct.geometry) - hilum
    large = len(offsets) * ct.geometry.voxel_ml > MIN_COLLAPSED_ML
    fits = large and np.linalg.norm(offsets, axis=1).min() < AT_HILUM_MM and _in_sector(value, offsets).mean() > 0.5
    return piece & fits


def _in_sector(value: int, offsets: np.ndarray) -> np.ndarray:
    middle, half = np.radians(SECTORS[value])
    return np.abs(np.angle(offsets[:, 1:] @ [1, 1j] * np.exp(-1j * middle))) < half
