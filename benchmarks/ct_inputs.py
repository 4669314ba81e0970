"""CT inputs of several sizes, made from the public data."""

from pathlib import Path

import numpy as np
import pydicom
from timing import DATA

from hilum.core.volume import resample
from hilum.formats.dicom.ct_series import write_ct_series
from hilum.formats.studies import read_only_scan

BENCHMARK_SERIES = DATA / "ct" / "train" / "LIDC-IDRI-0002"


def decompressed(source: Path, folder: Path, copies: int = 1) -> Path:
    """A series stored plainly, as most exports are. Further copies are studies of their own."""
    for path in source.glob("**/*.dcm"):
        image = pydicom.dcmread(path)
        image.decompress(generate_instance_uid=False)
        for copy in range(copies):
            image.StudyInstanceUID, image.SeriesInstanceUID = f"2.25.1{copy}", f"2.25.2{copy}"
            image.SOPInstanceUID = image.file_meta.MediaStorageSOPInstanceUID = pydicom.uid.generate_uid()
            (folder / str(copy)).mkdir(parents=True, exist_ok=True)
            image.save_as(folder / str(copy) / path.name)
    return folder


def resized(source: Path, folder: Path, shape: tuple[int, int, int]) -> Path:
    """The same chest with another number of slices, rows and columns."""
    volume = read_only_scan(source).volume
    other = resample(volume, volume.geometry.resized(shape), linear=True, outside=-1024)
    write_ct_series(other.with_array(other.array.astype(np.int16)), folder)
    return folder
