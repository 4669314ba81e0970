"""The noise of a scan, from the air in its trachea: the one even region that every chest has."""

import cv2
import numpy as np

from hilum.core.volume import Volume, bounding_box

_AIR_BELOW_HU = -800
_TRACHEA_MM2 = (80, 900)
_CLEAR_OF_THE_WALL_MM = 2.5
_APART_MM = 1.8  # Nearer pixels share their noise, and farther ones differ by streaks and shading too.
_SLICES, _FEWEST_SLICES, _FEWEST_PAIRS = 16, 3, 10


def tracheal_noise_hu(ct: Volume, lungs: Volume) -> float | None:
    """The standard deviation of the air in the trachea; None if it is not found between the upper lungs."""
    ct, sides = ct.canonical(), lungs.canonical().array
    heights, rows, columns = bounding_box(sides[:, ::4, ::4])
    fifth = 4 * (columns.stop - columns.start) // 5
    middle = np.s_[4 * rows.start : 4 * rows.stop, 4 * columns.start + fifth : 4 * columns.stop - fifth]
    upper = np.linspace(0.65, 0.97, _SLICES) * (heights.stop - heights.start) + heights.start
    pixel_mm = float(np.sqrt(ct.geometry.spacing[1:].prod()))
    planes = np.unique(upper.astype(int)) if fifth else ()
    found = [_noise_hu(ct.array[at][middle].astype(np.float32), sides[at][middle], pixel_mm) for at in planes]
    measured = [value for value in found if value is not None]
    return round(float(np.median(measured)), 1) if len(measured) >= _FEWEST_SLICES else None


def _noise_hu(plane: np.ndarray, lungs: np.ndarray, pixel_mm: float) -> float | None:
    """Well inside the widest enclosed hole that has the size of a trachea and is not lung."""
    is_air = (cv2.GaussianBlur(plane, (0, 0), 1.5 / pixel_mm) < _AIR_BELOW_HU) & (lungs == 0)
    _, holes, boxes, _ = cv2.connectedComponentsWithStats(is_air.view(np.uint8), connectivity=4)
    areas_mm2 = boxes[:, cv2.CC_STAT_AREA] * pixel_mm**2
    fits = (areas_mm2 > _TRACHEA_MM2[0]) & (areas_mm2 < _TRACHEA_MM2[1])
    fits[np.r_[holes[0], holes[-1], holes[:, 0], holes[:, -1]]] = False
    depths_mm = cv2.distanceTransform(is_air.view(np.uint8), cv2.DIST_L2, 3) * fits[holes] * pixel_mm
    core = (holes == holes.flat[depths_mm.argmax()]) & (depths_mm > _CLEAR_OF_THE_WALL_MM)
    lag = max(round(_APART_MM / pixel_mm), 1)
    pairs = ((plane, core), (plane.T, core.T))
    differences = np.concatenate([(hu[lag:] - hu[:-lag])[inside[lag:] & inside[:-lag]] for hu, inside in pairs])
    return float(np.sqrt(np.mean(differences**2) / 2)) if len(differences) >= _FEWEST_PAIRS else None
