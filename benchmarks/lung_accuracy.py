"""The model card's table: the vote and each single axis on the development scans.

Usage: python benchmarks/lung_accuracy.py [WEIGHTS ...]. Given weights are scored by their vote alone.
"""

import sys
from pathlib import Path

from timing import DATA, print_table

from hilum.core.scan import AXES
from hilum.evaluators.lungs import score_mask
from hilum.formats.annotations.scans import find_labelled_scans
from hilum.formats.studies import read_scan
from hilum.workflows.bundle.recipe import load_recipe

SCANS = ("LUNG1-002", "LIDC-IDRI-0001")


def main() -> None:
    variants = {Path(path).stem: {"weights": path} for path in sys.argv[1:]}
    variants = variants or {"vote": {}} | {axis: {"axes": [axis]} for axis in AXES}
    unused = {"dataset_dir": "unused", "output_dir": "unused"}
    segmenters = {
        name: load_recipe("lung", "evaluate", unused | overrides).build("segmenter")
        for name, overrides in variants.items()
    }
    rows = []
    for name in SCANS:
        (labelled,) = find_labelled_scans(DATA / "ct" / "test" / name)
        scan = read_scan(labelled.study)
        reference = labelled.read_reference(scan)
        for variant, segmenter in segmenters.items():
            mask = segmenter(scan.volume).labels.array > 0
            scores = score_mask(mask, reference.lung, scan.volume.geometry, 2.0, reference.tumour)
            tumour = "" if reference.tumour is None else f"{mask[reference.tumour].mean():.1%}"
            figures = f"{scores.dice:.4f}", f"{scores.hd95_mm:.1f}", f"{scores.surface_dice:.3f}"
            rows.append((name, variant, *figures, f"{scores.volume_error_percent:+.1f}%", tumour))
    print_table(("Scan", "Mask", "Dice", "HD95, mm", "Surface Dice, 2 mm", "Volume error", "Tumour inside"), rows)


if __name__ == "__main__":
    main()
