"""What several stages look at: a quiet copy of the CT, and its bright tubes."""

from typing import Any

import numpy as np

from hilum.chest.geometry.filters import smooth
from hilum.chest.survey import Survey
from hilum.chest.vessels.shapes import BrightShapes, find_bright_shapes, vessel_masks
from hilum.core.volume import Volume

MAX_PARENCHYMA_HU = -600
MAX_NOISE_HU = 24
MAX_BLURS = 3


def quiet_ct(survey: Survey) -> Volume:
    return survey.shared(_denoised, survey.ct, survey.lungs)


def _denoised(ct: Volume, lungs: Volume) -> Volume:
    """Blurs a sharp or low-dose scan until it is as quiet as the scans that the thresholds suit."""
    for _ in range(MAX_BLURS):
        rows = ct.array[::4, ::4]
        bends = np.diff(rows, 2)[((lungs.array[::4, ::4] > 0) & (rows < MAX_PARENCHYMA_HU))[..., 1:-1]]
        if not bends.size or 0.6 * np.median(np.abs(bends)) < MAX_NOISE_HU:  # The deviation, if noise were white.
            break
        ct = ct.with_array(smooth(ct.array, 0.5))
    return ct


def bright_work(survey: Survey) -> tuple[Any, ...]:
    return _bright_structures, quiet_ct(survey), survey.lungs


def _bright_structures(ct: Volume, lungs: Volume) -> tuple[Volume, BrightShapes]:
    blurred = ct.with_array(smooth(ct.array.astype(np.float32), 1.0))
    return blurred, find_bright_shapes(ct.array, blurred.array, lungs.array > 0)


def vessel_cues(shapes: BrightShapes, airways: Volume | None) -> tuple[np.ndarray, np.ndarray]:
    return vessel_masks(shapes, airways.array > 0 if airways else np.zeros_like(shapes.faint))
