"""What SEG, SR and RTSTRUCT share: the patient and study of their source, made valid, and references to it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO

from pydicom import Dataset, FileMetaDataset, config, dcmread, dcmwrite, uid
from pydicom.datadict import dictionary_VR
from pydicom.errors import InvalidDicomError
from pydicom.valuerep import format_number_as_ds, validate_value

import hilum
from hilum.core.scan import CtScan, DicomSource, SourceSlice
from hilum.core.specs import Code
from hilum.formats.dicom.reading import quiet_pydicom

MANUFACTURER = "Hilum"
IMPLEMENTATION_UID = "2.25.169815620731485207345871926453380247113"
FILED_UNDER = ("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber")
"""A result is out of date once one of these is corrected in its source."""

_SERIES = {"SEG": ("segmentation", 9001), "SR": ("measurements", 9002), "RTSTRUCT": ("structures", 9003)}
_REQUIRED_BUT_MAY_BE_EMPTY = (
    *("PatientBirthDate", "PatientSex", "StudyDate", "StudyTime", "StudyID", "AccessionNumber"),
    "ReferringPhysicianName",
)
_OPTIONAL = ("IssuerOfPatientID", "StudyDescription", "PatientAge")


@dataclass(frozen=True)
class Revision:
    """Which result of a study this is.

    Attributes:
        predecessor: The series and instance UID of the report that it replaces.
    """

    number: int = 1
    predecessor: tuple[str, str] | None = None

    @classmethod
    def after(cls, report: Path) -> Revision:
        """The revision that follows an earlier measurement report; the first, if there is none."""
        try:
            earlier = dcmread(report)
            return cls(int(earlier.InstanceNumber) + 1, (earlier.SeriesInstanceUID, earlier.SOPInstanceUID))
        except (OSError, InvalidDicomError, AttributeError):
            return cls()

    def describe(self, kind: str) -> str:
        """A series description."""
        return f"Hilum {kind}" + (f", version {self.number}, replaces earlier ones" if self.number > 1 else "")


FIRST = Revision()


def source_of(scan: CtScan) -> DicomSource:
    if scan.source is None:
        raise ValueError("DICOM results need a scan that was read from DICOM")
    return scan.source


def item(**values: Any) -> Dataset:
    """A dataset from keywords."""
    dataset = Dataset()
    with config.disable_value_validation():  # the source's UIDs are referenced as they are, odd ones too
        for keyword, value in values.items():
            setattr(dataset, keyword, value)
    return dataset


def coded(code: Code) -> Dataset:
    key = "CodeValue" if len(code.value) <= 16 else "LongCodeValue"
    return item(**{key: code.value}, CodingSchemeDesignator=code.scheme, CodeMeaning=short_text(code.meaning))


def short_text(text: str, most: int = 64) -> str:
    """Text that fits a Long String, in which a backslash would start a second value."""
    return re.sub(r"[\\\x00-\x1f]", " ", text).encode()[:most].decode(errors="ignore")


def decimals(numbers: Iterable[float]) -> list[str]:
    return [format_number_as_ds(float(number)) for number in numbers]


def reference(source: SourceSlice, *, with_frame: bool = False) -> Dataset:
    result = item(ReferencedSOPClassUID=source.sop_class_uid, ReferencedSOPInstanceUID=source.sop_instance_uid)
    if with_frame and source.frame_number:
        result.ReferencedFrameNumber = source.frame_number
    return result


def instance_references(source: DicomSource) -> list[Dataset]:
    """One reference to each source instance."""
    return [reference(one) for one in {one.sop_instance_uid: one for one in source.slices}.values()]


def source_uid(source: DicomSource, keyword: str) -> str:
    """A UID of the source, or a stand-in, the same each time, for one that an anonymiser deleted."""
    return _text(source.header, keyword) or uid.generate_uid(entropy_srcs=[keyword, source.slices[0].sop_instance_uid])


def new_uid() -> str:
    return uid.generate_uid(prefix=None)


def new_instance(source: DicomSource, sop_class: str, modality: str, revision: Revision) -> Dataset:
    """The first instance of a new series in the source's study."""
    kind, series_number = _SERIES[modality]
    now = datetime.now()
    date, time = now.strftime("%Y%m%d"), now.strftime("%H%M%S")
    dataset = item(
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=sop_class,
        SOPInstanceUID=new_uid(),
        InstanceNumber=revision.number,
        InstanceCreationDate=date,
        InstanceCreationTime=time,
        StudyInstanceUID=source_uid(source, "StudyInstanceUID"),
        Modality=modality,
        SeriesInstanceUID=new_uid(),
        SeriesNumber=series_number,
        SeriesDescription=revision.describe(kind),
        SeriesDate=date,
        SeriesTime=time,
        Manufacturer=MANUFACTURER,
        ManufacturerModelName=MANUFACTURER,
        DeviceSerialNumber="0",
        SoftwareVersions=hilum.__version__,
    )
    dataset.update(patient_and_study(source.header))
    return dataset


def patient_and_study(header: Dataset) -> Dataset:
    """What a result copies from an image."""
    # Archives file by these two, so they stay as they are even when they are odd.
    dataset = item(PatientName=_text(header, "PatientName"), PatientID=_text(header, "PatientID"))
    for keyword in (*_REQUIRED_BUT_MAY_BE_EMPTY, *_OPTIONAL):
        if (value := _valid_text(header, keyword)) or keyword not in _OPTIONAL:
            setattr(dataset, keyword, value)
    if _text(header, "PatientIdentityRemoved") == "YES":
        dataset.PatientIdentityRemoved = "YES"
        dataset.DeidentificationMethod = _valid_text(header, "DeidentificationMethod") or "As the source images"
    return dataset


def write_instance(dataset: Dataset, stream: BinaryIO, syntax: str = uid.ExplicitVRLittleEndian) -> None:
    dataset.file_meta = FileMetaDataset(item(TransferSyntaxUID=syntax, ImplementationClassUID=IMPLEMENTATION_UID))
    dataset.file_meta.ImplementationVersionName = f"HILUM {hilum.__version__}"[:16]
    with quiet_pydicom():
        dcmwrite(stream, dataset, enforce_file_format=True)


def _text(header: Dataset, keyword: str) -> str:
    with quiet_pydicom():
        value = header.get(keyword)
        return "\\".join(map(str, value)) if hasattr(value, "append") else str(value or "").strip()


def _valid_text(header: Dataset, keyword: str) -> str:
    """The source's value, respelt if that makes it valid, and else empty."""
    text, vr = _text(header, keyword), dictionary_VR(keyword)
    if keyword == "PatientSex":
        return {"M": "M", "MALE": "M", "F": "F", "FEMALE": "F", "O": "O"}.get(text.upper(), "")
    if vr == "DA":
        text = re.sub(r"^(\d{4})\D(\d\d)\D(\d\d)$", r"\1\2\3", text)
    elif vr == "TM":
        text = text.replace(":", "")
    try:
        validate_value(vr, text.encode() if vr in ("SH", "LO") else text, config.RAISE)
        if vr == "DA" and datetime.strptime(text, "%Y%m%d").year < 1000:
            return ""
    except ValueError:
        return ""
    return text if text.isprintable() and "\\" not in text and not (vr == "TM" and "-" in text) else ""
