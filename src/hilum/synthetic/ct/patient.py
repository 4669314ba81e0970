"""Makes a new patient out of a real scan."""

import random
from collections.abc import Mapping

import numpy as np
import torch

from hilum.core.errors import UsageError
from hilum.synthetic.ct import around_lung, in_lung
from hilum.synthetic.ct.acquisition import Pair, deform, rescan
from hilum.synthetic.ct.around_lung import replace_with_head
from hilum.synthetic.ct.chest import Chest, chance

PAINTERS = {
    "emphysema": in_lung.paint_emphysema,
    "haze": in_lung.paint_haze,
    "fibrosis": in_lung.paint_fibrosis,
    "patches": in_lung.paint_patches,
    "dependent_consolidation": in_lung.paint_dependent_consolidation,
    "lobar_consolidation": in_lung.paint_lobar_consolidation,
    "airless_lobe": in_lung.paint_airless_lobe,
    "mass": in_lung.paint_mass,
    "second_mass": in_lung.paint_mass,
    "pneumothorax": around_lung.paint_pneumothorax,
    "effusion": around_lung.paint_effusion,
    "unfolded_aorta": around_lung.unfold_aorta,
    "raised_diaphragm": around_lung.raise_diaphragm,
    "distended_bowel": around_lung.distend_bowel,
}
"""In the order of painting: what is not lung covers what is."""
FINDINGS = (*PAINTERS, "missing_lung", "head", "cushions")


class PatientPainter:
    """Paints disease into a chest, deforms it and scans it anew.

    Args:
        findings: The probability of each of `FINDINGS`. Those left out never appear.
        shape: Voxels of the result.
    """

    def __init__(self, findings: Mapping[str, float], shape: tuple[int, ...] = (160, 144, 192)) -> None:
        if unknown := findings.keys() - set(FINDINGS):
            raise UsageError(f"no finding is called {min(unknown)!r}; choose from {', '.join(FINDINGS)}")
        self.findings, self.shape = findings, tuple(shape)

    def __call__(self, source: Chest, device: torch.device) -> Pair:
        centre = self._choose_centre(source)
        middle, reach = round(centre[0] / source.spacing_mm), round(0.7 * self.shape[0])
        start = max(0, middle - reach)
        chest = source.window(start, middle + reach, device)
        centre[0] -= start * source.spacing_mm
        for name, paint in PAINTERS.items():
            if chance(self.findings.get(name, 0)):
                paint(chest)
        missing_side = random.choice((-1, 1)) if chance(self.findings.get("missing_lung", 0)) else 0
        if missing_side:
            around_lung.remove_lung(chest, missing_side)
        if chance(self.findings.get("head", 0)):
            replace_with_head(chest, centre)
        if chance(self.findings.get("cushions", 0)):
            around_lung.add_cushions(chest)
        return rescan(*deform(chest, centre, self.shape, missing_side), chest.spacing_mm)

    def _choose_centre(self, chest: Chest) -> np.ndarray:
        """Mostly the middle of the lungs, but also the neck, abdomen and pelvis; never far beyond the scan's ends."""
        centre = (chest.lung_points.min(axis=0) + chest.lung_points.max(axis=0)) / 2 + np.random.normal(0, (25, 14, 14))
        length_mm = len(chest.depth) * chest.spacing_mm
        if chance(0.2):
            centre[0] = random.uniform(0, length_mm)
        margin_mm = min(0.4 * length_mm, 0.35 * self.shape[0] * chest.spacing_mm)
        centre[0] = np.clip(centre[0], margin_mm, length_mm - margin_mm)
        return centre
