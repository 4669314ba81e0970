"""The model card's tables: the lung mask on scans that were not trained on, and with a lobe painted airless.

Usage: python benchmarks/lung_accuracy.py [WEIGHTS ...]. Given weights are scored by their vote alone.
"""

import sys
from pathlib import Path

import numpy as np
from timing import DATA, print_table

from hilum.chest.geometry.filters import dilate
from hilum.core.scan import AXES
from hilum.core.volume import Volume
from hilum.evaluators.lungs import score_mask
from hilum.formats.annotations.scans import find_labelled_scans
from hilum.formats.studies import read_scan
from hilum.workflows.bundle.recipe import load_recipe

SCANS = ("train/LCTSC-S1-103", "train/LCTSC-S1-201", "test/LUNG1-002", "test/LIDC-IDRI-0001")
AIRLESS_HU, NOISE_HU = 40, 15


def without_air(ct: Volume, lobes: np.ndarray, value: int) -> Volume:
    """The lobe as even soft tissue, up to the wall, so that no dark rim shows where it ends."""
    filled = dilate(lobes == value, 2) & np.isin(lobes, (0, value)) & (ct.array < AIRLESS_HU - 150)
    filled |= lobes == value
    array = ct.array.copy()
    array[filled] = np.random.default_rng(0).normal(AIRLESS_HU, NOISE_HU, np.count_nonzero(filled))
    return ct.with_array(array)


def main() -> None:
    variants = {path: {"weights": Path(path).absolute()} for path in sys.argv[1:]}
    variants = variants or {"vote": {}} | {axis: {"axes": [axis]} for axis in AXES}
    segmenters = {name: load_recipe("lung", overrides=keys).build("segmenter") for name, keys in variants.items()}
    rows = []
    for name in SCANS:
        (labelled,) = find_labelled_scans(DATA / "ct" / name)
        scan = read_scan(labelled.study)
        reference = labelled.read_reference(scan)
        for variant, segmenter in segmenters.items():
            mask = segmenter(scan.volume).labels.array > 0
            scores = score_mask(mask, reference.lung, scan.volume.geometry, 2.0, reference.tumour)
            tumour = "" if reference.tumour is None else f"{mask[reference.tumour].mean():.1%}"
            figures = f"{scores.dice:.4f}", f"{scores.hd95_mm:.1f}", f"{scores.surface_dice:.3f}"
            rows.append((Path(name).name, variant, *figures, f"{scores.volume_error_percent:+.1f}%", tumour))
    print_table(("Scan", "Mask", "Dice", "HD95, mm", "Surface Dice, 2 mm", "Volume error", "Tumour inside"), rows)

    lobes = np.ascontiguousarray(labelled.read_anatomy(scan)["lobes"].array)
    kept: dict[str, list[str]] = {variant: [] for variant in segmenters if variant not in AXES}
    for value in range(1, 6):
        ct = without_air(scan.volume, lobes, value)
        for variant, shares in kept.items():
            shares.append(f"{(segmenters[variant](ct).labels.array[lobes == value] > 0).mean():.0%}")
    print_table(("Airless lobe kept", "RUL", "RML", "RLL", "LUL", "LLL"), [(name, *row) for name, row in kept.items()])


if __name__ == "__main__":
    main()
