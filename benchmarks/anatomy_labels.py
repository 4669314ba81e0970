"""Makes the model-labelled training folder of the shipped anatomy network.

Usage: python benchmarks/anatomy_labels.py RESULTS OUTPUT, and then: hilum train lung OUTPUT -o run --anatomy.
RESULTS holds, under each scan's name, its case folder from Hilum 0.2.0, which traced airways by rule.
"""

import sys
from pathlib import Path

import cc3d
import numpy as np
from timing import DATA

from hilum.chest.airways.tracing import wall_height
from hilum.chest.geometry.filters import dilate, erode, smooth
from hilum.chest.geometry.grid import WorkingGrid, resize_labels
from hilum.chest.geometry.skeleton import Skeleton, VoxelGraph
from hilum.core.volume import Volume, resample
from hilum.formats.annotations.label_maps import UNSURE
from hilum.formats.studies import read_only_scan
from hilum.formats.volumes import read_volume, write_nifti

THIN = ("R01-001", "LIDC-IDRI-0002", "LIDC-IDRI-0004")
THICK = ("C3N-00247", "4D-Lung-113", "LCTSC-S1-101", "LCTSC-S1-102")


def teacher_on(name: str, ct: Volume) -> np.ndarray:
    """Over 128 where the teacher is sure of lumen, and over 50 where it is in doubt."""
    teacher = read_volume(DATA / "ct" / "teacher" / f"{name}_airways.nii.gz")
    return resample(teacher.with_array(np.float32([0, 80, 255])[teacher.array]), ct.geometry, linear=True).array


def mend(ct: Volume, lungs: np.ndarray, teacher: np.ndarray, rules: np.ndarray, thin: bool) -> np.ndarray:
    """The teacher's pieces that join the rules' tree, and that tree less its tips, which is where it leaks."""
    sure, graph = teacher > 128, VoxelGraph.of(rules, ct.geometry)
    parts = cc3d.connected_components(sure | rules)
    joined = sure & np.isin(parts, np.unique(parts[rules]))
    tree = Skeleton.trace(graph, np.array([len(graph.voxels) - 1]))
    stems = tree.graph.paint((tree.reach > 10)[tree.owners]) > 0
    lumen = joined | (stems & dilate(stems & ~dilate(joined, 1), 2)) | (rules & dilate(erode(rules, 2), 3))
    if thin:
        lumen |= sure & erode(lungs, 3) & dilate(lumen, 8)
    faint = (teacher > 50) & lungs & ~dilate(erode(teacher > 50, 3), 6)
    unsure = dilate(rules & ~dilate(sure, 1), 2) | dilate(faint & ~dilate(lumen, 1), 1)
    if not thin:  # Both miss many bronchi here, so anything walled near the tree may be one.
        near = resize_labels(dilate(np.ascontiguousarray(dilate(lumen, 2)[::4, ::4, ::4]), 8), lumen.shape) > 0
        unsure |= dilate((wall_height(smooth(ct.array, 0.5), 4) > 60) & near & (ct.array < -300) & ~dilate(lumen, 2), 1)
    return np.where(lumen, 1, UNSURE * unsure).astype(np.uint8)


def main(results: Path, output: Path) -> None:
    for name in THIN + THICK:
        ct = read_only_scan(DATA / "ct" / "train" / name).volume
        kept = ("lungs", "airways", "lobes", "vessels") if name in THIN else ("lungs", "airways")
        maps = {part: resample(read_volume(results / name / f"{part}.nii.gz"), ct.geometry) for part in kept}
        grid = WorkingGrid.around(maps["lungs"], 1.0)
        working, (lungs, rules) = grid.sample_ct(ct), (grid.sample_labels(maps[part]).array > 0 for part in kept[:2])
        maps["airways"] = working.with_array(mend(working, lungs, teacher_on(name, working), rules, name in THIN))
        for part, volume in (maps | {"ct": ct}).items():
            write_nifti(volume, output / name / f"{part}.nii.gz")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
