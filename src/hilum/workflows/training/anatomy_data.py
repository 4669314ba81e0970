"""From a folder of CT scans and their label maps to what the anatomy network trains on."""

from pathlib import Path

import numpy as np
from skimage.morphology import skeletonize

from hilum.chest.anatomy import SPACING_MM
from hilum.chest.geometry.filters import dilate, largest_near, smooth
from hilum.chest.geometry.grid import WorkingGrid
from hilum.chest.lungs.coarse_grid import check_hounsfield
from hilum.chest.lungs.rules import Corrections, label_lungs
from hilum.core.errors import InputError, RefusedError
from hilum.core.volume import bounding_box
from hilum.formats.annotations.anatomy import UNSURE, AnatomyLabels, find_anatomy_labels
from hilum.formats.studies import read_scan
from hilum.transforms.datasets.anatomy_patches import CENTRELINE_WEIGHT, LabelledChest
from hilum.workflows.console import progress_bar, say

MIN_FISSURE_HU = 12
MAX_AIR_HU = -200
"""A quarter of the voxels of any real lung or airway label are darker than this."""


def read_labelled_chests(
    dataset_dir: str | Path, labels_dir: str | Path | None = None, exclude: str | Path | None = None
) -> list[LabelledChest]:
    """Each scan teaches whichever of airways, fissures and vessels it has labels for; see `find_anatomy_labels`."""
    scans, chests = sorted(find_anatomy_labels(dataset_dir, labels_dir, exclude), key=lambda one: one.study.case), []
    with progress_bar("Preparing scans", len(scans)) as bar:
        for scan in scans:
            try:
                chests.append(_prepare(scan))
            except RefusedError as error:
                raise InputError(scan.study.path or scan.study.case, str(error)) from error
            bar.advance()
    counts = sum((chest.targets.max(axis=(0, 1, 2)) > 0 for chest in chests), np.zeros(3, int))
    if not counts.any():
        raise InputError(dataset_dir, "no scan has labels of airways, vessels, or lobes with a fissure that shows")
    say("Scans with airways: {}; with fissures: {}; with vessels: {}.".format(*counts))
    return chests


def _prepare(scan: AnatomyLabels) -> LabelledChest:
    ct = read_scan(scan.study).volume
    check_hounsfield(ct)
    airways, lobes, vessels, lungs = (scan.read(name, ct) for name in ("airways", "lobes", "vessels", "lungs"))
    lungs = lungs or lobes or label_lungs(ct, Corrections())
    for name, labels in (("lung", lungs), ("airway", airways)):
        if labels is not None:
            inside = ct.array[(labels.array > 0) & (labels.array != UNSURE)]
            if not inside.size or np.percentile(inside, 25) > MAX_AIR_HU:
                raise RefusedError(f"its {name} labels are empty, or do not lie on the {name}s")
    grid = WorkingGrid.around(lungs, SPACING_MM)
    hounsfield, lung = grid.sample_ct(ct).array, grid.sample_labels(lungs).array > 0
    targets = np.zeros((*lung.shape, 3), np.int8)
    if airways:
        targets[..., 0] = _airway_targets(grid.sample_labels(airways).array)
    if lobes:
        targets[..., 1] = _fissure_targets(grid.sample_labels(lobes).array, hounsfield)
    if vessels:
        drawn = grid.sample_labels(vessels).array
        targets[..., 2] = np.where(drawn > 0, np.int8(1), np.int8(-1)) * (lung & (drawn != UNSURE))
    return LabelledChest(hounsfield, lung, targets, float(ct.geometry.spacing.max()))


def _airway_targets(labels: np.ndarray) -> np.ndarray:
    """A voxel weighs more the thinner its branch is, and most on the centreline."""
    lumen = (labels > 0) & (labels != UNSURE)
    box = bounding_box(lumen, 5)
    targets = np.where(labels == UNSURE, np.int8(0), np.int8(-1))
    if lumen.any():
        weights = np.rint(0.8 / smooth(lumen[box].astype(np.float32), 2).clip(0.2))
        targets[box] = np.where(skeletonize(lumen[box]), CENTRELINE_WEIGHT, np.where(lumen[box], weights, targets[box]))
    return targets


def _fissure_targets(lobes: np.ndarray, hounsfield: np.ndarray) -> np.ndarray:
    """A border between lobes is a fissure where it is brighter than the lung beside it; near the rest, nobody knows."""
    known = (lobes > 0) & (lobes != UNSURE)
    border = np.zeros(lobes.shape, bool)
    for side in ((1, 2, 3), (4, 5)):
        own = np.isin(lobes, side)
        border |= own & ((largest_near(lobes * own, 1) > lobes) | (largest_near(~lobes * own, 1) > ~lobes))
    lung = known & ~dilate((hounsfield > -550) | ~known, 1)

    def mean_near(mask: np.ndarray) -> np.ndarray:
        return smooth((hounsfield * mask).astype(np.float32), 3) / (smooth(mask.astype(np.float32), 3) + 1e-6)

    near = dilate(border, 1)
    seen = border & (mean_near(border & lung) - mean_near(dilate(border, 3) & ~near & lung) > MIN_FISSURE_HU)
    seen &= dilate(border & lung, 2)
    unsure = near | dilate(border & ~dilate(seen, 4), 8) | (lobes == UNSURE)
    return np.where(seen, np.int8(3), np.where(unsure, np.int8(0), np.int8(-1)))
