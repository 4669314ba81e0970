"""Our SEG writer beside highdicom's, and our header reader beside pydicom's usual way, in CPU time."""

import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import highdicom as hd
import numpy as np
import pydicom
from timing import DATA, print_table

from hilum.core.scan import CtScan
from hilum.core.specs import load_labels
from hilum.core.volume import Volume, resample
from hilum.formats.dicom import headers
from hilum.formats.dicom.segmentation import write_segmentation
from hilum.formats.export import Opener, list_files
from hilum.formats.studies import read_only_scan
from hilum.formats.volumes import read_volume

SERIES = DATA / "ct/test/LIDC-IDRI-0001"
LOBES = DATA / "ct/references/LIDC-IDRI-0001_lobes.nii.gz"


def cpu_seconds(work: Callable[[], object]) -> float:
    """The least of three calls."""
    times = []
    for _ in range(3):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return min(times)


def write_with_highdicom(sources: list[pydicom.Dataset], labels: np.ndarray, path: Path) -> None:
    code = hd.sr.CodedConcept("39607008", "SCT", "Lung")
    segments = [
        hd.seg.SegmentDescription(n, f"Part {n}", code, code, "MANUAL") for n in range(1, int(labels.max()) + 1)
    ]
    names = (hd.UID(), 1, hd.UID(), 1, "a", "b", "c", "d")
    hd.seg.Segmentation(sources, labels, "BINARY", segments, *names).save_as(path)


def time_writing(scan: CtScan, spec: str, labels: Volume, path: Path) -> tuple[str, float, float]:
    """highdicom is given the source headers and the planes in their order for nothing."""
    found = (pydicom.dcmread(file, stop_before_pixels=True) for file in SERIES.iterdir())
    by_uid = {header.SOPInstanceUID: header for header in found}
    sources = [by_uid[one.sop_instance_uid] for one in scan.source.slices]
    planes = np.array([labels.array[scan.source.window(one)] for one in scan.source.slices])
    ours = cpu_seconds(partial(write_segmentation, scan, [(labels, load_labels(spec))], path))
    frames = pydicom.dcmread(path, stop_before_pixels=True).NumberOfFrames
    return (
        f"SEG of the {spec}, {frames} frames",
        ours,
        cpu_seconds(partial(write_with_highdicom, sources, planes, path)),
    )


def time_headers() -> tuple[str, float, float]:
    """Both read the same tags, and turn them into values."""
    files, keywords = list(list_files(SERIES, None)) * 10, list(headers._KEYWORDS.values())

    def with_pydicom() -> None:
        for file in files:
            list(pydicom.dcmread(file.path, stop_before_pixels=True, specific_tags=keywords))

    with Opener() as opener:
        ours = cpu_seconds(lambda: [headers.read_images(file, opener) for file in files])
    return f"{len(files):,} headers", ours, cpu_seconds(with_pydicom)


def main() -> None:
    warnings.simplefilter("ignore")
    scan = read_only_scan(SERIES)
    lobes = resample(read_volume(LOBES), scan.volume.geometry).array.astype(np.uint8)
    values = {"lungs": [0, 1, 1, 1, 2, 2, 0], "lobes": [0, 1, 2, 3, 4, 5, 0]}
    with tempfile.TemporaryDirectory() as scratch:
        rows = [
            time_writing(scan, spec, scan.volume.with_array(np.uint8(table)[lobes]), Path(scratch, "seg.dcm"))
            for spec, table in values.items()
        ]
    header = ["Job", "Hilum, CPU s", "highdicom or pydicom, CPU s", "Times faster"]
    print_table(header, [(*row, row[2] / row[1]) for row in (*rows, time_headers())])


if __name__ == "__main__":
    main()
