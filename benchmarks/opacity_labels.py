"""Makes the model-labelled folder on which the shipped anatomy network learnt opacities.

Usage: python benchmarks/opacity_labels.py OUTPUT, and then:
hilum train lung OUTPUT -o run --anatomy --weights lung --set opacities_only=true

These lungs count as clear, dependent haze included, but for the surroundings of their tumours and scars.
"""

import sys
from pathlib import Path

import numpy as np
from timing import DATA

from hilum.chest.geometry.grid import WorkingGrid
from hilum.core.volume import Volume
from hilum.formats.annotations.label_maps import UNSURE
from hilum.formats.studies import read_only_scan
from hilum.formats.volumes import write_nifti
from hilum.workflows.bundle.recipe import load_recipe

LESIONS = {
    "LIDC-IDRI-0002": [(61, 72, -100, 21)],
    "LIDC-IDRI-0003": [(72, 78, -199, 29), (-69, 59, -168, 18), (-48, -30, -170, 16)],
    "LIDC-IDRI-0004": [],
    "R01-001": [(-95, -145, -64, 20)],
    "C3N-00247": [(-82, -190, -194, 23)],
    "TCGA-DE-A4MA": [],
    "4D-Lung-113": [(78, 133, -950, 64), (84, 121, -986, 18)],
    "LCTSC-S1-101": [(179, 339, 148, 59), (341, 301, 283, 21), (133, 324, 168, 17)],
    "LCTSC-S1-102": [(349, 308, 158, 20)],
    "Lung_Dx-A0001": [(51, 193, -214, 51)],
}
"""Balls around them, placed by eye: x, y and z in LPS mm, and the radius."""


def write_case(ct: Volume, lungs: Volume, folder: Path) -> None:
    grid = WorkingGrid.around(lungs, 1.0)
    ct, lungs = grid.cropped(ct), grid.cropped(lungs)
    unsure, axes = np.zeros(ct.array.shape, np.uint8), np.indices(ct.array.shape, sparse=True)
    for *centre, radius in LESIONS[folder.name]:
        offsets = zip(axes, ct.geometry.to_index(centre), ct.geometry.spacing, strict=True)
        unsure[sum(((axis - at) * step) ** 2 for axis, at, step in offsets) < radius**2] = UNSURE
    for part, volume in {"ct": ct, "lungs": lungs, "opacities": ct.with_array(unsure)}.items():
        write_nifti(volume, folder / f"{part}.nii.gz")


def main(output: Path) -> None:
    segmenter = load_recipe("lung").build("segmenter")
    for name in LESIONS:
        ct = read_only_scan(DATA / "ct" / "train" / name).volume
        write_case(ct, segmenter(ct).labels, output / name)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
