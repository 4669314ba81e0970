"""Reads the few tags that finding, choosing and decoding need, without touching pixels.

pydicom parses the file; values are taken as raw bytes, because those that all slices of a series share
are then converted once, and an odd value that an anonymiser left stops nothing.
"""

from __future__ import annotations

import math
import re
import zlib
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, BinaryIO, NamedTuple

from pydicom import Dataset, uid
from pydicom.charset import convert_encodings, decode_bytes
from pydicom.datadict import tag_for_keyword
from pydicom.filereader import read_partial
from pydicom.valuerep import TEXT_VR_DELIMS

from hilum.core.errors import InputError, describe_damage
from hilum.core.text import one_line
from hilum.formats.dicom.privacy import MASK, identifiers, redact, safe_file_name
from hilum.formats.export import MAX_MEMBER_BYTES, ExportFile, Opener

MAX_FRAMES = 50_000
UNDEFINED_LENGTH = 0xFFFFFFFF
END_OF_FRAGMENTS = b"\xfe\xff\xdd\xe0\0\0\0\0"

_SHARED = (
    *("SpecificCharacterSet", "PatientName", "PatientID", "PatientBirthDate", "StudyInstanceUID", "SOPClassUID"),
    *("SeriesInstanceUID", "FrameOfReferenceUID", "Modality", "SeriesNumber", "SeriesDescription", "ImageType"),
    *("FrameType", "BodyPartExamined", "ConvolutionKernel", "ContrastBolusAgent", "ContrastBolusVolume"),
    *("ContrastBolusAgentAdministered", "SliceThickness", "ImageOrientationPatient", "PixelSpacing", "Rows"),
    *("Columns", "SamplesPerPixel", "BitsAllocated", "BitsStored", "PixelRepresentation", "PixelPaddingValue"),
    *("PixelPaddingRangeLimit", "RescaleType", "NumberOfFrames", "PatientSex", "ProtocolName"),
)
_PHASE = (
    *("TemporalPositionIdentifier", "TemporalPositionIndex", "NominalPercentageOfCardiacPhase"),
    *("NominalPercentageOfRespiratoryPhase", "StackID"),
)
_OWN = (
    *("SOPInstanceUID", "InstanceNumber", "ImagePositionPatient", "RescaleSlope", "RescaleIntercept"),
    *("AcquisitionNumber", "FrameAcquisitionNumber", "AcquisitionTime"),
)
_KEYWORDS: dict[Any, str] = {tag_for_keyword(keyword): keyword for keyword in (*_SHARED, *_PHASE, *_OWN)}
_SHARED_GROUPS, _FRAME_GROUPS, _PIXEL_DATA = 0x52009229, 0x52009230, 0x7FE00010
_MODALITY_LUT = 0x00283000
_WANTED = [*_KEYWORDS, _SHARED_GROUPS, _FRAME_GROUPS, _MODALITY_LUT]
_OTHER_IMAGES = ("PT", "NM", "MR", "US", "CR", "DX", "XA", "MG", "SR", "SEG", "RTDOSE", "RTIMAGE")
_ROWS, _AFTER_IMAGE_TAGS, _SEGMENTS = 0x00280010, 0x00290000, 0x00620002
CT_CLASSES = (uid.CTImageStorage, uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage)


class Patient(NamedTuple):
    """Whose an image is, without the differences of spelling that archives make. Never to be printed or stored."""

    id: str
    name: str
    birth_date: str
    sex: str


class Tags(NamedTuple):
    """What the slices of a series usually share. Text that gets printed has the patient masked out."""

    patient: Patient
    patient_patterns: tuple[str, ...]
    study_uid: str
    series_uid: str
    frame_of_reference_uid: str
    sop_class_uid: str
    modality: str
    number: int | None
    description: str
    protocol: str
    image_type: tuple[str, ...]
    body_part: str
    kernel: str
    contrast_agent: str
    thickness: float | None
    orientation: tuple[float, ...]
    pixel_spacing: tuple[float, ...]
    shape: tuple[int, int]
    frames: int
    syntax: str
    samples: int
    bits_allocated: int
    bits_stored: int
    signed: bool
    padding: tuple[int, ...]
    rescale_type: str

    def __repr__(self) -> str:
        return f"Tags(series_uid={self.series_uid!r})"


class Image(NamedTuple):
    """A DICOM object, or one frame of a multi-frame CT image.

    Attributes:
        frame: From 0.
        position: Empty if not stated.
        unstated: The parts of the rescale that the file lacks; `slope` is then 1, or `intercept` 0.
        pixel_offset: Where the value of Pixel Data starts in the file.
        damage: Why the pixels cannot be read, if the header shows that already.
    """

    file: ExportFile
    tags: Tags
    sop_uid: str
    frame: int
    position: tuple[float, ...]
    instance: float | None
    acquisition: float | None
    time: float | None
    phase: tuple[bytes, ...]
    slope: float
    intercept: float
    unstated: tuple[str, ...]
    pixel_offset: int
    damage: str

    @property
    def file_name(self) -> str:
        """The file's name if that is fit to print; else masked, with the instance number."""
        name = safe_file_name(self.file.name, self.tags.patient_patterns, is_slice=True)
        return f"{name} (image {self.instance:.0f})" if MASK in name and self.instance is not None else name


def read_images(file: ExportFile, opener: Opener) -> list[Image]:
    """The images in a file; none if it is not DICOM, or is a DICOMDIR.

    Raises:
        InputError: It is DICOM, by its content or its name, but its header cannot be read.
    """
    claims_dicom = file.name.lower().endswith((".dcm", ".dicom", ".ima"))
    try:
        with opener.open(file) as stream:
            start = stream.read(1024)
            claims_dicom |= start[128:132] == b"DICM"
            # Without a preamble, a file starts with a tag of group 2 or 8.
            if start[128:132] == b"DICM" or start[:2] in (b"\2\0", b"\10\0", b"\0\10"):
                stream.seek(0)
                return _parse(file, stream, deflated=uid.DeflatedExplicitVRLittleEndian.encode() in start)
    except InputError:
        raise
    except Exception as error:  # a parser fed damaged bytes can raise anything
        if claims_dicom or (isinstance(error, OSError) and error.errno):
            raise InputError(file.name, describe_damage(error)) from None
    if claims_dicom:
        raise InputError(file.name, "is not a DICOM file" if file.size else "is empty")
    return []


def _parse(file: ExportFile, stream: BinaryIO, *, deflated: bool) -> list[Image]:
    offset, length, has_rows = 0, 0, False

    def at_end(tag: int, _vr: str | None, size: int) -> bool:
        nonlocal offset, length, has_rows
        tag = int(tag)
        if tag < _AFTER_IMAGE_TAGS:
            has_rows = has_rows or tag == _ROWS
            return False
        if tag == _PIXEL_DATA:
            offset, length = stream.tell(), size
        return tag >= _PIXEL_DATA or tag == _SEGMENTS or not has_rows

    if deflated:
        _check_inflated_size(file, stream)
    dataset = read_partial(stream, at_end, force=True, specific_tags=_WANTED)  # type: ignore[arg-type]
    meta = {int(element.tag): element.value for element in dataset.file_meta.values()}
    if _text(meta.get(0x00020002)) == uid.MediaStorageDirectoryStorage:
        return []
    little_endian = dataset.original_encoding[1]
    syntax = _text(meta.get(0x00020010)) or (uid.ImplicitVRLittleEndian if little_endian else uid.ExplicitVRBigEndian)
    values = _raw_values(dataset)
    tags = _tags(syntax, *map(values.get, _SHARED))
    if tags.sop_class_uid in CT_CLASSES and not (offset or all(tags.shape)):
        raise InputError(file.name, "is truncated or corrupt")
    if not (tags.study_uid or tags.series_uid or offset):
        raise EOFError
    needed = math.prod(tags.shape) * tags.frames * tags.samples * tags.bits_allocated // 8
    damage = ""
    if not offset and tags.modality in ("CT", ""):
        damage = "is truncated or has no pixel data"
    elif offset and length != UNDEFINED_LENGTH and (length < needed or (not deflated and file.size < offset + needed)):
        damage = "is truncated"
    elif length == UNDEFINED_LENGTH and tags.modality == "CT" and not (file.member or _has_end(file, stream, offset)):
        damage = "is truncated"  # A zip member would have to be unpacked to see its end.
    elif tags.modality in ("CT", "") and _MODALITY_LUT in dataset and dataset[_MODALITY_LUT].value:
        damage = "has a Modality LUT, whose values are never negative and so not Hounsfield units"
    if tags.modality != "CT" or _FRAME_GROUPS not in dataset:
        return [_image(file, tags, values, 0, offset, damage)]
    if tags.frames > MAX_FRAMES:
        raise InputError(file.name, f"has more than the limit of {MAX_FRAMES:,} frames")
    return [
        _image(file, _tags(syntax, *map(frame.get, _SHARED)), frame, index, offset, damage)
        for index, frame in enumerate(_frames(dataset, values))
    ]


def _has_end(file: ExportFile, stream: BinaryIO, offset: int) -> bool:
    """Whether compressed pixels are closed. Usually that is the end of the file, but padding may follow."""
    for start in (file.size - len(END_OF_FRAGMENTS), offset):
        stream.seek(start)
        if END_OF_FRAGMENTS in stream.read():
            return True
    return False


def _check_inflated_size(file: ExportFile, stream: BinaryIO) -> None:
    """pydicom inflates a deflated file whole, so see first that it is of a sane size."""
    start = stream.read(144)
    if start[128:132] == b"DICM" and file.size * 1032 > MAX_MEMBER_BYTES:  # deflate shrinks no more than that
        stream.seek(144 + int.from_bytes(start[140:], "little"))
        inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
        while chunk := stream.read(2**16):
            size += len(inflater.decompress(chunk))
            if size > MAX_MEMBER_BYTES:
                raise InputError(file.name, f"inflates to more than the limit of {MAX_MEMBER_BYTES >> 30} GiB")
    stream.seek(0)


def _raw_values(dataset: Dataset) -> dict[str, Any]:
    return {_KEYWORDS[tag]: raw.value for raw in dataset.values() if (tag := int(raw.tag)) in _KEYWORDS}


def _frames(dataset: Dataset, values: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Each frame's values, as if it were a single-frame image."""

    def flatten(groups: Dataset) -> dict[str, Any]:
        items = [group.value[0] for group in groups if group.VR == "SQ" and group.value and not group.is_private]
        return {keyword: value for item in items for keyword, value in _raw_values(item).items()}

    for groups in dataset.get("SharedFunctionalGroupsSequence") or ():
        values = values | flatten(groups)
    for groups in dataset.PerFrameFunctionalGroupsSequence:
        yield values | flatten(groups)


def _image(file: ExportFile, tags: Tags, values: Mapping[str, Any], frame: int, offset: int, damage: str) -> Image:
    slope, intercept = _number(values.get("RescaleSlope")), _number(values.get("RescaleIntercept"))
    if slope == 0 or (slope is None and _text(values.get("RescaleSlope"))):
        damage = damage or "has no valid Rescale Slope"
    if intercept is None and _text(values.get("RescaleIntercept")):
        damage = damage or "has no valid Rescale Intercept"
    frame_acquisition = values.get("FrameAcquisitionNumber")
    return Image(
        file=file,
        tags=tags,
        sop_uid=_text(values.get("SOPInstanceUID")),
        frame=frame,
        position=_numbers(values.get("ImagePositionPatient"), 3),
        instance=_number(values.get("InstanceNumber")),
        acquisition=int.from_bytes(frame_acquisition, "little")
        if frame_acquisition
        else _number(values.get("AcquisitionNumber")),
        time=_number(values.get("AcquisitionTime")),
        phase=tuple(values.get(keyword) or b"" for keyword in _PHASE),
        slope=slope or 1.0,
        intercept=intercept or 0.0,
        unstated=tuple(part for part, value in (("intercept", intercept), ("slope", slope)) if value is None),
        pixel_offset=offset,
        damage=damage,
    )


def _tags(syntax: str, *raw: Any) -> Tags:
    # pydicom has already converted the character set, to a list if there are several.
    return _convert_tags(syntax, _text(raw[0]), *raw[1:])


@lru_cache(maxsize=256)
def _convert_tags(syntax: str, *raw: Any) -> Tags:
    values = dict(zip(_SHARED, raw, strict=True))
    encodings = convert_encodings(values["SpecificCharacterSet"].split("\\"))
    signed = any(values["PixelRepresentation"] or b"")

    def words(keyword: str) -> str:
        return decode_bytes(values[keyword] or b"", encodings, TEXT_VR_DELIMS).strip("\0 ")

    def printable(keyword: str) -> str:
        return redact(words(keyword)[:256], patterns)

    def short(keyword: str, *, signed: bool = False) -> int:
        order: Any = "big" if syntax == uid.ExplicitVRBigEndian else "little"
        return int.from_bytes((values[keyword] or b"")[:2], order, signed=signed)

    patterns = identifiers(words("PatientName"), words("PatientID"), words("PatientBirthDate"))
    sop_class = _text(values["SOPClassUID"])
    modality = one_line(_text(values["Modality"]).upper())
    number = _number(values["SeriesNumber"])
    thickness = _number(values["SliceThickness"]) or 0
    was_given = _number(values["ContrastBolusVolume"]) or _text(values["ContrastBolusAgentAdministered"]) == "YES"
    padding = [keyword for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit") if values[keyword]]
    return Tags(
        patient=Patient(
            id=words("PatientID"),
            name=re.sub(r"[\W_]", "", words("PatientName").strip("=").partition("=")[0]).casefold(),
            birth_date=re.sub(r"\D", "", words("PatientBirthDate")),
            sex=words("PatientSex").upper()[:1].strip("OU"),
        ),
        patient_patterns=patterns,
        study_uid=_text(values["StudyInstanceUID"]),
        series_uid=_text(values["SeriesInstanceUID"]),
        frame_of_reference_uid=_text(values["FrameOfReferenceUID"]),
        sop_class_uid=sop_class,
        modality="CT" if sop_class in CT_CLASSES and modality not in _OTHER_IMAGES else modality,
        number=None if number is None else int(number),
        description=printable("SeriesDescription"),
        protocol=printable("ProtocolName"),
        image_type=tuple(map(str.strip, _text(values["FrameType"] or values["ImageType"]).upper().split("\\"))),
        body_part=printable("BodyPartExamined"),
        kernel=printable("ConvolutionKernel"),
        contrast_agent=printable("ContrastBolusAgent") or ("given" if was_given else ""),
        thickness=thickness if thickness > 0 else None,
        orientation=_numbers(values["ImageOrientationPatient"], 6),
        pixel_spacing=_numbers(values["PixelSpacing"], 2),
        shape=(short("Rows"), short("Columns")),
        frames=int(_number(values["NumberOfFrames"]) or 1),
        syntax=syntax,
        samples=short("SamplesPerPixel") or 1,
        bits_allocated=short("BitsAllocated"),
        bits_stored=short("BitsStored") or short("BitsAllocated"),
        signed=signed,
        padding=tuple(short(keyword, signed=signed) for keyword in padding),
        rescale_type=printable("RescaleType").upper(),
    )


def _text(raw: Any) -> str:
    if isinstance(raw, bytes):
        return raw.decode("latin-1").strip("\0 ")
    return str(raw) if isinstance(raw, str) else "\\".join(raw or ())


def _numbers(raw: bytes | None, count: int) -> tuple[float, ...]:
    """Exactly `count` finite numbers, or none. Some writers use their locale's decimal comma."""
    try:
        numbers = tuple(map(float, (raw or b"").rstrip(b"\0").replace(b",", b".").split(b"\\")))
    except ValueError:
        return ()
    return numbers if len(numbers) == count and all(map(math.isfinite, numbers)) else ()


def _number(raw: bytes | None) -> float | None:
    return next(iter(_numbers(raw, 1)), None) if raw else None
