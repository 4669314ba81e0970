"""The anatomy network's table in the lung bundle's card, on scans that it never learnt from.

Usage: python benchmarks/airway_accuracy.py RESULTS, with case folders of Hilum 0.2.0 as for anatomy_labels.py.
"""

import sys
from pathlib import Path

import numpy as np
from anatomy_accuracy import scan
from anatomy_labels import teacher_on
from scipy.spatial import KDTree
from timing import print_table

from hilum.chest import AirwayStage, ChestAnalysis
from hilum.chest.geometry.grid import points_of
from hilum.chest.geometry.skeleton import Skeleton, VoxelGraph
from hilum.core.volume import resample
from hilum.formats.volumes import read_volume

LEFT_OUT = ("LIDC-IDRI-0003", "TCGA-DE-A4MA", "LCTSC-S1-103", "LCTSC-S1-201")
TEST = ("LIDC-IDRI-0001", "RICORD-001012", "COVID-CT-MD-P002", "COVID-CT-MD-cap001", "COVID-CT-MD-normal001")


def row(name: str, results: Path) -> tuple[object, ...]:
    anatomy = ChestAnalysis(stages=[AirwayStage()])(*scan(name))
    grid, findings = anatomy.ct.geometry, anatomy.findings
    rules = resample(read_volume(results / name / "airways.nii.gz"), grid).array > 0
    graph = VoxelGraph.of(rules | (teacher_on(name, anatomy.ct) > 128), grid)
    both = Skeleton.trace(graph, np.searchsorted(graph.voxels, np.flatnonzero(rules)[-1:])).without_spurs(3)
    found = KDTree(points_of(anatomy.airways.working.array, grid)).query(both.points)[0] < 2
    share = f"{both.steps[found].sum() / both.steps.sum():.0%}"
    return name, round(both.steps.sum()), round(findings.airway_length_mm), share, len(findings.segmental_bronchi)


if __name__ == "__main__":
    heads = "Scan", "Teacher and rules, mm", "Network, mm", "Share of theirs found", "Segmental bronchi"
    print_table(heads, [row(name, Path(sys.argv[1])) for name in LEFT_OUT + TEST])
