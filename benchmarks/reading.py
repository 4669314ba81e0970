"""Reading a series beside MONAI's LoadImage, and `hilum inspect` on a growing export."""

import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
from monai.transforms import LoadImage
from pydicom.encaps import encapsulate
from timing import DATA, median_seconds, print_table, run_process

from hilum.formats.studies import read_only_scan

SERIES = DATA / "ct/train/LIDC-IDRI-0002"
COMPRESSED_SLICES = 96
SERIES_LENGTH = 250


def copy_series(folder: Path) -> dict[str, Path]:
    """The whole series uncompressed, and a run of its slices in two compressed forms."""
    folders = {name: folder / name for name in ("uncompressed", "lossless JPEG", "JPEG 2000")}
    for target in folders.values():
        target.mkdir()
    paths = sorted(SERIES.iterdir(), key=lambda path: pydicom.dcmread(path, stop_before_pixels=True).SliceLocation)
    for index, path in enumerate(paths):
        dataset = pydicom.dcmread(path)
        dataset.decompress(generate_instance_uid=False)
        dataset.save_as(folders["uncompressed"] / path.name)
        if index < COMPRESSED_SLICES:
            (folders["JPEG 2000"] / path.name).write_bytes(path.read_bytes())
            frame = imagecodecs.jpeg8_encode(dataset.pixel_array.view(np.uint16), lossless=True, bitspersample=16)
            dataset.add_new("PixelData", "OB", encapsulate([bytes(frame)]))
            dataset.file_meta.TransferSyntaxUID = pydicom.uid.JPEGLosslessSV1
            dataset.save_as(folders["lossless JPEG"] / path.name)
    return folders


def time_reading(name: str, folder: Path) -> list[object]:
    """From a folder's path to Hounsfield units with their geometry, finding and sorting included."""
    readers = [partial(LoadImage(reader=reader), folder) for reader in ("ITKReader", "PydicomReader")]
    itk, other = (median_seconds(read, repeats=3, warm_up=0) for read in readers)
    ours = median_seconds(partial(read_only_scan, folder))
    return [name, len(list(folder.iterdir())), ours, itk, other, min(itk, other) / ours]


def grow_export(folder: Path, first: int, last: int) -> None:
    """Adds studies with a real header and few pixels, which `hilum inspect` never reads."""
    dataset = pydicom.dcmread(next(SERIES.iterdir()))
    dataset.set_pixel_data(np.zeros((8, 8), np.int16), "MONOCHROME2", 16)
    dataset.StudyInstanceUID, dataset.SeriesInstanceUID = "1.2.3.1.1<SS>", "1.2.3.2.1<SS>"
    dataset.SOPInstanceUID, dataset.ImagePositionPatient = "1.2.3.3.1<SS><II>", [0, 0, "9999"]
    dataset.save_as(folder / "template", enforce_file_format=True)
    template = (folder / "template").read_bytes()
    (folder / "template").unlink()
    for study in range(first // SERIES_LENGTH, last // SERIES_LENGTH):
        (folder / str(study)).mkdir()
        for index in range(SERIES_LENGTH):
            data = template.replace(b"<SS>", b"%04d" % study).replace(b"<II>", b"%04d" % index)
            (folder / str(study) / f"{index}.dcm").write_bytes(data.replace(b"\\9999", b"\\%04d" % index))


def main() -> None:
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        export, rows = Path(scratch, "export"), []
        export.mkdir()
        for first, last in ((0, 5_000), (5_000, 20_000)):
            grow_export(export, first, last)
            cost = run_process(sys.executable, "-m", "hilum", "inspect", export)
            rows.append([last, cost.seconds, 1000 * cost.seconds / last, cost.peak_mb])
        print_table(["Files for `hilum inspect`", "Seconds", "ms a file", "Peak MB"], rows)
        print_table(
            ["Series", "Slices", "Hilum, s", "LoadImage with ITK, s", "with pydicom, s", "Times the faster one"],
            [time_reading(name, folder) for name, folder in copy_series(Path(scratch)).items()],
        )


if __name__ == "__main__":
    main()
