"""The model card's tables: the lung mask on scans not trained on, and with a painted airless lobe or effusion.

Usage: python benchmarks/lung_accuracy.py [WEIGHTS ...]. Given weights are scored by their vote alone.
"""

import sys
from pathlib import Path

import numpy as np
from timing import DATA, print_table

from hilum.chest.geometry.filters import dilate
from hilum.core.scan import AXES
from hilum.core.specs import load_labels
from hilum.core.volume import Volume
from hilum.evaluators.lungs import score_mask
from hilum.formats.annotations.scans import find_labelled_scans
from hilum.formats.studies import read_scan
from hilum.workflows.bundle.recipe import load_recipe

SCANS = ("train/LCTSC-S1-103", "train/LCTSC-S1-201", "test/LUNG1-002", "test/LIDC-IDRI-0001")
AIRLESS_HU, FLUID_HU, NOISE_HU = 40, 15, 15


def filled(ct: Volume, part: np.ndarray, outside: np.ndarray, hounsfield: float) -> Volume:
    """With that part as even soft tissue, up to the wall, so that no dark rim shows where it ends."""
    part, array = part | (dilate(part, 2) & outside & (ct.array < -110)), ct.array.copy()
    array[part] = np.random.default_rng(0).normal(hounsfield, NOISE_HU, np.count_nonzero(part))
    return ct.with_array(array)


def effusion(lobes: Volume, depth_mm: float = 60) -> np.ndarray:
    """A crescent behind the right lung."""
    lung = np.isin(lobes.array, (1, 2, 3))
    from_wall = np.cumsum(lung[:, ::-1], axis=1, dtype=np.int16)[:, ::-1]
    from_back = np.flatnonzero(lung.any(axis=(0, 2)))[-1] - np.arange(lung.shape[1], dtype=np.int16)[:, None]
    return np.ascontiguousarray(lung & (2 * from_wall + from_back < 3 * depth_mm / lobes.geometry.spacing[1]))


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

    lobes = scan.volume.with_array(labelled.read_anatomy(scan)["lobes"].array).canonical()
    ct, values = scan.volume.canonical(), np.ascontiguousarray(lobes.array)
    parts = {lobe.properties["abbreviation"]: (values == lobe.value, AIRLESS_HU) for lobe in load_labels("lobes")}
    parts["Effusion"] = effusion(lobes), FLUID_HU
    kept: dict[str, list[str]] = {variant: [] for variant in segmenters if variant not in AXES}
    for part, hounsfield in parts.values():
        painted = filled(ct, part, values == 0, hounsfield)
        for variant, shares in kept.items():
            shares.append(f"{(segmenters[variant](painted).labels.array[part] > 0).mean():.0%}")
    print_table(("Inside the mask", *parts), [(name, *row) for name, row in kept.items()])


if __name__ == "__main__":
    main()
