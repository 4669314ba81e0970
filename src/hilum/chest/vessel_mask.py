"""Which voxels of the lungs are blood vessels."""

from typing import NamedTuple

import numpy as np

from hilum.chest.curvature import Curvature
from hilum.chest.filters import dilate, erode, largest_near, smallest_near, smooth, without_specks

BLOOD_HU = 50
DENSE_HU = -400
FAINT_HU, CLEAR_HU = 130, 260
"""How far a vessel must rise above the lung around it to be noticed, and to be followed."""
WIDEST_RADIUS = 5
"""Voxels. Anything wider is a mass or consolidation, unless it lies at the hilum."""
HILAR_VOXELS = 10


class BrightShapes(NamedTuple):
    """Masks of what stands out in the lungs, bronchial walls included.

    Attributes:
        faint: Tubes, down to the faintest twigs; `clear` are those that can be followed.
        dense: Soft tissue; `slender` is the part of it that is no wider than a vessel.
        rim: Dense voxels at over half the height of the nearest peak.
    """

    faint: np.ndarray
    clear: np.ndarray
    dense: np.ndarray
    slender: np.ndarray
    rim: np.ndarray


def find_bright_shapes(hu: np.ndarray, blurred: np.ndarray, lungs: np.ndarray) -> BrightShapes:
    hu = np.minimum(smooth(hu, 0.5), BLOOD_HU)
    height = hu - largest_near(smallest_near(hu, WIDEST_RADIUS), WIDEST_RADIUS)
    peaks = (height > largest_near(height, 1) >> 1) & erode(lungs, 1)
    tubes = peaks & (height > FAINT_HU)
    voxels = np.flatnonzero(tubes)
    largest, middle, _ = Curvature.at(blurred, voxels).eigenvalues
    tubes.ravel()[voxels] = (middle > 12) & (middle > largest / 4)
    dense = (hu > DENSE_HU) & lungs
    return BrightShapes(tubes, tubes & (height > CLEAR_HU), dense, dense & (height > 300), dense & peaks)


def vessel_masks(shapes: BrightShapes, airways: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The vessels that can be followed, and all vessels, given the lumen of the airways."""
    off_wall = ~dilate(airways, 1)
    # The Hessian is flat inside wide vessels, so those are found by their bulk.
    wide = dilate(erode(shapes.dense & off_wall, 1), 1) & (shapes.slender | dilate(airways, HILAR_VOXELS))
    well_off_wall = erode(off_wall, 1)
    core = wide | shapes.clear & well_off_wall
    clear = without_specks(core | dilate(core, 1) & shapes.rim & off_wall, 40)
    return clear, without_specks(clear | shapes.faint & well_off_wall, 25)
