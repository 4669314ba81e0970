"""Each case's size, and how closely its STL files follow its label maps: `case_size.py OUTPUT_FOLDER`."""

import sys
from pathlib import Path

import numpy as np
import pyvista
import trimesh
from timing import print_table

from hilum.core.specs import ct_structures
from hilum.core.volume import Volume, bounding_box
from hilum.formats.meshes.surfaces import file_stem
from hilum.formats.volumes import read_volume

POINTS = 200


def distances(mask: Volume, mesh: trimesh.Trimesh) -> np.ndarray:
    """In voxels, from the middles of some of the faces between a voxel inside and one outside."""
    mask = mask.crop(bounding_box(mask.array, 1))
    border = np.vstack([np.argwhere(np.diff(mask.array, axis=axis)) + np.eye(3)[axis] / 2 for axis in range(3)])
    surface = pyvista.PolyData.from_regular_faces(mask.geometry.to_index(mesh.vertices), mesh.faces)
    points = pyvista.PolyData(np.random.default_rng(0).choice(border, POINTS))
    return np.abs(points.compute_implicit_distance(surface)["implicit_distance"])


def measure(case: Path) -> list[object]:
    found, closed = [], []
    for spec in (spec for spec in ct_structures() if (case / f"{spec.name}.nii.gz").exists()):
        labels = read_volume(case / f"{spec.name}.nii.gz")
        labels = labels.crop(bounding_box(labels.array, 1))
        for label in spec:
            if (path := case / "meshes" / f"{file_stem(label.name)}.stl").exists():
                closed.append((mesh := trimesh.load_mesh(path)).is_volume)
                found.append(distances(labels.with_array(labels.array == label.value), mesh))
    sizes = [
        sum(path.stat().st_size for path in case.glob(files) if path.is_file()) / 1e6
        for files in ("**/*", "segmentation.dcm", "meshes/*", "report.html")
    ]
    means = np.mean(found, axis=1)
    return [
        case.name,
        *sizes,
        f"{sum(closed)} of {len(closed)}",
        float(means.mean()),
        float(means.max()),
        f"{np.mean(np.array(found) <= 0.5):.0%}",
    ]


if __name__ == "__main__":
    print_table(
        ["Case", "MB", "SEG", "STL", "Page", "Closed", "Mean voxels off", "Worst mesh", "Border within half a voxel"],
        [measure(report.parent) for report in sorted(Path(sys.argv[1]).glob("*/report.json"))],
    )
