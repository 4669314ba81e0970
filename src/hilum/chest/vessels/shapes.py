"""The bright tubes in the lungs."""

from typing import NamedTuple

import numpy as np

from hilum.chest.geometry.filters import Curvature, dilate, erode, largest_near, smallest_near, smooth, without_specks
from hilum.chest.geometry.grid import resize_labels

BLOOD_HU = 50
DENSE_HU = -400
FAINT_HU, CLEAR_HU = 130, 260
"""How far a vessel must rise above the lung around it to be noticed, and to be followed."""
WIDEST_RADIUS = 5
"""Voxels. Anything wider is a mass or consolidation, unless it lies at the hilum."""
HILAR_VOXELS = 14
OPACITY_SHARE = 0.45
"""More soft tissue than this within a few voxels is more than vessels make, away from the hilum."""
OPAQUE_HU = -550


class BrightShapes(NamedTuple):
    """Masks of what stands out in the lungs, bronchial walls included.

    Attributes:
        faint: Tubes, down to the faintest twigs; `clear` are those that can be followed.
        dense: Soft tissue.
        rim: Dense voxels at over half the height of the nearest peak.
        opacities: Masses and consolidation, and also the great vessels.
    """

    faint: np.ndarray
    clear: np.ndarray
    dense: np.ndarray
    rim: np.ndarray
    opacities: np.ndarray


def find_bright_shapes(hu: np.ndarray, blurred: np.ndarray, lungs: np.ndarray) -> BrightShapes:
    hu = np.minimum(smooth(hu, 0.5), BLOOD_HU)
    background = largest_near(smallest_near(hu, WIDEST_RADIUS), WIDEST_RADIUS)
    height, aerated = hu - background, background < OPAQUE_HU
    peaks = (height > largest_near(height, 1) >> 1) & erode(lungs, 1)
    tubes = peaks & (height > FAINT_HU)
    voxels = np.flatnonzero(tubes)
    largest, middle, _ = Curvature.at(blurred, voxels).eigenvalues
    tubes.ravel()[voxels] = (middle > 12) & (middle > largest / 4)
    dense = (hu > DENSE_HU) & lungs
    opacities = dilate(smooth(dense.view(np.uint8) * np.uint8(255), 4) > 255 * OPACITY_SHARE, 3) | ~aerated
    return BrightShapes(tubes, tubes & (height > CLEAR_HU), dense, dense & peaks, opacities)


def vessel_masks(shapes: BrightShapes, airways: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The vessels that can be followed, and all vessels, given the lumen of the airways."""
    off_wall = ~dilate(airways, 1)
    well_off_wall = erode(off_wall, 1)
    halved = np.ascontiguousarray(erode(airways, 1)[::2, ::2, ::2])
    clear_lung = ~shapes.opacities | resize_labels(dilate(halved, HILAR_VOXELS // 2), airways.shape).view(bool)
    # The Hessian is flat inside wide vessels, so those are found by their bulk.
    core = (dilate(erode(shapes.dense & off_wall, 1), 1) | shapes.clear & well_off_wall) & clear_lung
    clear = without_specks(core | dilate(core, 1) & shapes.rim & off_wall, 40)
    return clear, without_specks(clear | shapes.faint & well_off_wall, 25)
