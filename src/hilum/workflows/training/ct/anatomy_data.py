"""From a folder of CT scans and their label maps to what the anatomy network trains on."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

import numpy as np
from skimage.morphology import skeletonize

from hilum.chest.anatomy import SPACING_MM
from hilum.chest.geometry.filters import dilate, largest_near, smooth
from hilum.chest.geometry.grid import WorkingGrid
from hilum.chest.lungs.baseline import fit_baseline
from hilum.chest.lungs.coarse_grid import check_hounsfield
from hilum.chest.lungs.rules import Corrections, label_lungs
from hilum.chest.network import STRIDE, AnatomyNet, Marks
from hilum.core.errors import InputError, RefusedError
from hilum.core.volume import Volume, bounding_box
from hilum.formats.annotations.label_maps import UNNAMED, UNSURE
from hilum.formats.annotations.scans import LabelledScan, find_labelled_scans
from hilum.formats.studies import read_scan
from hilum.runtime.compute import Compute
from hilum.runtime.weights import load_weights
from hilum.transforms.datasets.anatomy_patches import (
    AIRWAY,
    CENTRELINE_WEIGHT,
    CONSOLIDATION,
    CONSOLIDATION_HU,
    FISSURE,
    OPACITY,
    VESSEL,
    LabelledChest,
)
from hilum.workflows.console import progress_bar, say

STRUCTURES = ("airways", "lobes", "vessels", "opacities")
MIN_FISSURE_HU = 12
TEACHER_DOUBTS = (90, 165)
"""Nothing is learnt from a mark between these."""
MAX_AIR_HU = -200
"""A quarter of the voxels of any real lung or airway label are darker than this."""


class NoAnatomyLabelsError(InputError):
    """No scan has anything to teach the anatomy network."""


def read_labelled_chests(
    dataset_dir: str | Path,
    labels_dir: str | Path | None = None,
    exclude: str | Path | None = None,
    weights: str | Path | None = None,
    lung_values: Sequence[int] | None = None,
) -> list[LabelledChest]:
    """Each scan teaches whichever of `Marks` it has labels for, and is left out if it has none.

    Args:
        labels_dir: See `find_labelled_scans`.
        exclude: The run's folder. It is not input, and keeps the scans out of memory while they are in use.
        weights: Their marks stand in for a scan's missing labels, so that the network forgets nothing.
        lung_values: Those that mean lung in a label volume.
    """
    scans = sorted(find_labelled_scans(dataset_dir, labels_dir, exclude=exclude), key=lambda one: one.study.case)
    teacher = load_weights(AnatomyNet(), weights, Compute("cpu")) if weights else None
    chests, counts = [], np.zeros(len(Marks._fields), int)
    with progress_bar("Preparing scans", len(scans)) as bar:
        for scan in scans:
            try:
                labelled = _read(scan, lung_values)
            except RefusedError as error:
                raise InputError(scan.study.path or scan.study.case, str(error)) from error
            if labelled and labelled.targets:
                counts[list(labelled.targets)] += 1
                chests.append(_chest(labelled, teacher, exclude))
            bar.advance()
    if not chests:
        cause = "no scan has labels of airways, vessels, opacities, or lobes with a fissure that shows"
        raise NoAnatomyLabelsError(dataset_dir, cause)
    taught = "Scans with airways: {}; with fissures: {}; with vessels: {}; with opacities: {}".format(*counts)
    say(f"{taught}; with none, and left out: {len(scans) - len(chests)}.")
    return chests


class _Labelled(NamedTuple):
    """A scan on the working grid, with the `targets` that its own labels give, by channel."""

    ct: Volume
    lungs: Volume
    targets: dict[int, np.ndarray]
    slice_mm: float


def _read(scan: LabelledScan, lung_values: Sequence[int] | None) -> _Labelled | None:
    if not scan.anatomy_files:
        return None
    source = read_scan(scan.study)
    check_hounsfield(ct := source.volume)
    maps = airways, lobes, vessels, opacities = [*map(scan.read_anatomy(source).get, STRUCTURES)]
    if not any(maps):
        return None
    lungs = ct.with_array(scan.read_reference(source, lung_values).lung.view(np.uint8)) if scan.label_file else lobes
    lungs = lungs or label_lungs(ct, Corrections())
    for name, labels in (("lung", lungs), ("airway", airways)):
        if labels is not None:
            inside = ct.array[(labels.array > 0) & (labels.array != UNSURE)]
            if not inside.size or np.percentile(inside, 25) > MAX_AIR_HU:
                raise RefusedError(f"its {name} labels are empty, or do not lie on the {name}s")
    grid = WorkingGrid.around(lungs, SPACING_MM)
    working, lung, targets = grid.sample_ct(ct), grid.sample_labels(lungs).array > 0, {}
    if airways:
        targets[AIRWAY] = _airway_targets(grid.sample_labels(airways).array)
    if lobes and (fissures := _fissure_targets(grid.sample_labels(lobes).array, working.array)).max() > 0:
        targets[FISSURE] = fissures
    if vessels:
        drawn = grid.sample_labels(vessels).array
        targets[VESSEL] = _signs(drawn > 0, lung & (drawn != UNSURE))
    if opacities:
        drawn = grid.sample_labels(opacities).array
        lung |= (drawn > 0) & (drawn != UNSURE)
        known = dilate(lung, 2) & (drawn != UNSURE)
        dense = (drawn == 2) | ((drawn == UNNAMED) & (smooth(working.array, 1) > CONSOLIDATION_HU))
        targets[OPACITY], targets[CONSOLIDATION] = _signs(drawn > 0, known), _signs(dense, known)
    return _Labelled(working, working.with_array(lung.view(np.uint8)), targets, float(ct.geometry.spacing.max()))


def _chest(scan: _Labelled, teacher: AnatomyNet | None, folder: str | Path | None) -> LabelledChest:
    lung = scan.lungs.array.view(bool)
    targets = np.zeros((*lung.shape, len(Marks._fields)), np.int8)
    if teacher and len(scan.targets) < len(Marks._fields):
        box = tuple(slice(part.start + STRIDE, part.stop) for part in bounding_box(lung))
        for channel, mark in enumerate(teacher.mark(scan.ct, scan.lungs)):
            known = (mark < TEACHER_DOUBTS[0]) | (mark > TEACHER_DOUBTS[1])
            targets[box][..., channel] = _signs(mark > 127, known & lung if channel >= VESSEL else known)[box]
        if OPACITY in scan.targets:
            targets[..., VESSEL] *= scan.targets[OPACITY] < 0
    for channel, values in scan.targets.items():
        targets[..., channel] = values
    hounsfield, lung, targets = (_on_disk(part, folder) for part in (scan.ct.array, lung, targets))
    return LabelledChest(hounsfield, lung, targets, fit_baseline(hounsfield, lung), scan.slice_mm)


def _on_disk(array: np.ndarray, folder: str | Path | None) -> np.ndarray:
    """In a file without a name, which goes when the array does."""
    if folder is None:
        return array
    Path(folder).mkdir(parents=True, exist_ok=True)
    with TemporaryFile(dir=folder) as file:
        file.write(np.ascontiguousarray(array).data)
        return np.asarray(np.memmap(file, array.dtype, "r+", shape=array.shape))


def _signs(inside: np.ndarray, known: np.ndarray) -> np.ndarray:
    return np.where(inside, np.int8(1), np.int8(-1)) * known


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
