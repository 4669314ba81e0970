"""The stage that gives ground glass and consolidation."""

from dataclasses import dataclass

import cc3d
import numpy as np

from hilum.chest.lungs.baseline import UNIT_HU, USUAL_HU, fit_baseline
from hilum.chest.network import Marks
from hilum.chest.opacities.extent import NONE_FOUND
from hilum.chest.survey import Survey

MIN_VOXELS = 50
SURE = 230
EXHALED_HU = -800
LOWEST_TENTH = 0.8
DENSE_THROUGHOUT_HU = -740


@dataclass(frozen=True)
class OpacityStage:
    """Labels the lung that is denser than this patient's clear lung. Needs no other stage.

    Attributes:
        max_slice_mm: On slices further apart than this, vessels blur into ground glass, and no opacities are given.
    """

    max_slice_mm: float = 5.5

    def __call__(self, survey: Survey) -> None:
        if (slice_mm := survey.source_ct.geometry.spacing.max()) > self.max_slice_mm:
            return survey.add("opacities", None, f"slices {slice_mm:.3g} mm apart are too thick")
        level, downhill = fit_baseline(survey.ct.array, survey.lungs.array)
        clear_hu = level * UNIT_HU + USUAL_HU
        labels = survey.grid.restore(find_opacities(survey.marks, clear_hu, downhill))
        inside = survey.grid.cropped(labels).array
        inside *= survey.grid.cropped(survey.source_lungs).array > 0
        survey.add("opacities", labels, None if inside.any() else NONE_FOUND)
        if (middle_hu := np.median(clear_hu)) > DENSE_THROUGHOUT_HU:
            survey.notes.append(
                f"The clearest lung is near {round(middle_hu, -1):.0f} HU, from a shallow breath or diffuse disease."
                " The opacities may leave out ground glass that is even throughout."
            )


def find_opacities(marks: Marks, clear_hu: np.ndarray, downhill: np.ndarray) -> np.ndarray:
    """1 and 2 on the working grid, given the baseline of each coronal plane.

    Exhaled lung is hazy, and most so where it lies lowest. So there a piece needs firmer marks, or some consolidation.
    """
    opaque = marks.opacity > 127
    voxels = np.flatnonzero(opaque)
    pieces, rows = cc3d.connected_components(opaque).ravel()[voxels], voxels // opaque.shape[2] % opaque.shape[1]
    sizes, is_dense = np.bincount(pieces), marks.consolidation.ravel()[voxels] > 127
    sure, dense, around_hu, low = (
        np.bincount(pieces, values) / sizes.clip(1)
        for values in (marks.opacity.ravel()[voxels] > SURE, is_dense, clear_hu[rows], downhill[rows])
    )
    is_haze = (around_hu > EXHALED_HU) & (sure < np.where((low > LOWEST_TENTH) & (dense < 0.1), 0.5, 0.1))
    shows = np.maximum(marks.vessel.ravel()[voxels], marks.airway.ravel()[voxels]) > 127
    labels = np.zeros(opaque.shape, np.uint8)
    labels.ravel()[voxels] = ((sizes >= MIN_VOXELS) & ~is_haze)[pieces] * ~shows * (1 + is_dense)
    return labels
