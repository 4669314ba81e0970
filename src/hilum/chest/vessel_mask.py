"""Which voxels of the lungs are blood vessels."""

from typing import NamedTuple

import cc3d
import numpy as np

from hilum.chest.curvature import Curvature
from hilum.chest.filters import dilate, erode, largest_near, smallest_near, smooth

P = dict(t=260)


class VesselMasks(NamedTuple):
    """`clear` vessels can be followed; `faint` adds the twigs, which only show where the lung is not bare."""

    clear: np.ndarray
    faint: np.ndarray


def find_vessels(hu: np.ndarray, blurred: np.ndarray, lungs: np.ndarray, airways: np.ndarray) -> VesselMasks:
    hu = np.minimum(smooth(hu, 0.5), 50)
    height = hu - largest_near(smallest_near(hu, 5), 5)
    half_peak = largest_near(height, 1) // 2
    free = lungs & ~dilate(airways, 1)
    dense = (hu > -400) & free
    thick = dilate(erode(dense, 1), 1) & ((height > 300) | dilate(airways, 10))
    tubes = erode(free, 1) & (height > 130) & (height > half_peak)
    voxels = np.flatnonzero(tubes)
    largest, middle, _ = Curvature.at(blurred, voxels).eigenvalues
    tubes.ravel()[voxels] = (middle > 12) & (middle > 0.25 * largest)
    core = thick | tubes & (height > P["t"])
    clear = cc3d.dust(core | dilate(core, 1) & dense & (height > half_peak) & erode(lungs, 1), 40)
    return VesselMasks(clear, clear | cc3d.dust(tubes | thick, 25))
