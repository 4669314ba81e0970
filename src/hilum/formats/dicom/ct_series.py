"""Writes a volume as a series of CT images, for the demo and for tests."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, uid

from hilum.core.volume import Volume
from hilum.formats.dicom.derived import decimals, item, new_uid, write_instance


def ct_slices(volume: Volume, **tags: Any) -> list[Dataset]:
    """One CT image of a made-up patient for each plane along axis 0; `tags` set attributes by keyword."""
    geometry = volume.geometry
    _, down, across = (geometry.affine[:3, :3] / geometry.spacing).T
    shared = {
        "SpecificCharacterSet": "ISO_IR 192",
        "SOPClassUID": uid.CTImageStorage,
        "PatientName": "Phantom^Synthetic",
        "PatientID": "SYNTHETIC-1",
        **dict.fromkeys(("PatientBirthDate", "PatientSex", "ReferringPhysicianName", "AccessionNumber"), ""),
        **dict.fromkeys(("Manufacturer", "PositionReferenceIndicator", "KVP", "AcquisitionNumber"), ""),
        **{keyword: new_uid() for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")},
        "StudyDate": "20000101",
        "StudyTime": "120000",
        "StudyID": "1",
        "Modality": "CT",
        "SeriesNumber": 1,
        "BodyPartExamined": "CHEST",
        "PatientPosition": "HFS",
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "ConvolutionKernel": "STANDARD",
        "SliceThickness": decimals(geometry.spacing[:1].round(6)),
        "PixelSpacing": decimals(geometry.spacing[1:].round(8)),
        "ImageOrientationPatient": decimals(np.round([*across, *down], 8)),
        "Rows": geometry.shape[1],
        "Columns": geometry.shape[2],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": 1,
        "RescaleIntercept": 0,
        "RescaleSlope": 1,
    }
    slices = []
    for index, plane in enumerate(volume.array):
        own = {
            "SOPInstanceUID": new_uid(),
            "InstanceNumber": index + 1,
            "ImagePositionPatient": decimals(geometry.to_patient([index, 0, 0]).round(6)),
        }
        slices.append(item(**(shared | own | tags)))
        slices[-1].add_new("PixelData", "OW", plane.astype("<i2").tobytes())
    return slices


def write_ct_series(volume: Volume, folder: str | Path, **tags: Any) -> list[Path]:
    """Writes `ct_slices` into a folder, and returns the files."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    paths = []
    for index, dataset in enumerate(ct_slices(volume, **tags)):
        paths.append(Path(folder, f"{index:04d}.dcm"))
        with paths[-1].open("wb") as stream:
            write_instance(dataset, stream)
    return paths
