"""Multi-frame DICOM, and DICOM that wraps an MPEG video."""

import struct
from collections.abc import Generator, Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import pydicom
from pydicom import uid
from pydicom.encaps import generate_frames
from pydicom.errors import InvalidDicomError
from pydicom.pixels import apply_color_lut, convert_color_space, iter_pixels

from hilum.core.errors import InputError
from hilum.formats.dicom.privacy import MASK, identifiers, redact, safe_file_name
from hilum.formats.video.container import ContainerFootage
from hilum.formats.video.footage import Footage, Shot, spread

SLICE_MODALITIES = {"CT", "MR", "PT", "NM", "SEG", "RTDOSE"}
"""Their frames are places, not moments."""

CODECS = {
    **dict.fromkeys((uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1), "jpeg8"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls"),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "jpeg2k"),
}
"""In imagecodecs, for what pydicom would need plugins."""

UNREADABLE = (
    InvalidDicomError,
    struct.error,
    TypeError,
    AttributeError,
    EOFError,
    NotImplementedError,
    OSError,
    RuntimeError,
    ValueError,
)


def is_dicom_video(path: Path) -> bool:
    """Whether a DICOM file holds several moments. One that cannot be read counts, so that it is reported."""
    try:
        header = pydicom.dcmread(path, stop_before_pixels=True, specific_tags=["Modality", "NumberOfFrames"])
        return header.get("Modality") not in SLICE_MODALITIES and int(header.get("NumberOfFrames") or 1) > 1
    except UNREADABLE:
        return True


def without_patient(named: Path, inside: Path) -> str:
    """A DICOM file's path, fit to show. Where that hides anything, its instance UID follows.

    Args:
        named: What the user named. The patient's name, ID and birth date are masked in it.
        inside: The way from there to the file. Exports spell patients in any way, so only plain names stay.
    """
    tags = ["PatientName", "PatientID", "PatientBirthDate", "SOPInstanceUID"]
    values = [""] * len(tags)
    with suppress(*UNREADABLE):
        header = pydicom.dcmread(named / inside, stop_before_pixels=True, specific_tags=[*tags])
        values = [str(header.get(tag) or "") for tag in tags]
    patterns = identifiers(*values[:3])
    shown = str(Path(redact(str(named), patterns), *(safe_file_name(part, patterns) for part in inside.parts)))
    return f"{shown} (instance {redact(values[3], ())})" if MASK in shown and values[3] else shown


def open_dicom(path: Path, source: str, fps: float, threads: int = 1) -> Footage:
    """The footage in a DICOM file, which messages call `source`. `fps` serves where the file states no timing."""
    try:
        with path.open("rb") as file:
            header = pydicom.dcmread(file, stop_before_pixels=True)
            pixels_at = file.tell()
        if header.get("Modality") in SLICE_MODALITIES or "Rows" not in header:
            raise InputError(source, f"is a DICOM {header.get('Modality', 'file')}, not a video")
        if header.file_meta.TransferSyntaxUID in uid.MPEGTransferSyntaxes:
            return _WrappedVideo(path, source, pixels_at, header, fps, threads)
        return _MultiFrame(path, source, pixels_at, header, fps)
    except UNREADABLE:
        raise InputError(source, "is not a whole DICOM file") from None


class _WrappedVideo(ContainerFootage):
    """The video is copied to an unnamed temporary file, since it may be gigabytes and split into fragments."""

    BLOCK = 1 << 20
    ITEM = b"\xfe\xff\x00\xe0"

    def __init__(
        self, path: Path, source: str, pixels_at: int, header: pydicom.Dataset, fps: float, threads: int
    ) -> None:
        self._copy = TemporaryFile()  # noqa: SIM115 (closed with the footage)
        with path.open("rb") as file:
            file.seek(pixels_at + 12 + 4)  # Past the element's header, and the tag of its offset table.
            file.seek(int.from_bytes(file.read(4), "little"), 1)
            while file.read(4) == self.ITEM:
                length = int.from_bytes(file.read(4), "little")
                for start in range(0, length, self.BLOCK):
                    self._copy.write(file.read(min(self.BLOCK, length - start)))
        self._copy.seek(0)
        super().__init__(self._copy, source, fps, threads)
        self.frame_count = int(header.get("NumberOfFrames") or 0) or self.frame_count

    def close(self) -> None:
        super().close()
        self._copy.close()


class _MultiFrame(Footage):
    def __init__(self, path: Path, source: str, pixels_at: int, header: pydicom.Dataset, fps: float) -> None:
        super().__init__(source, fps)
        self.check_size(header.Columns, header.Rows)
        self._path, self._pixels_at, self._header = path, pixels_at, header
        self.frame_count = self._count = int(header.get("NumberOfFrames") or 1)
        self._times_s = None
        steps_ms = np.atleast_1d(np.array(header.get("FrameTimeVector") or [], float))
        if len(steps_ms) == self._count > 1 and (steps_ms[1:] > 0).all():
            self._times_s = (np.cumsum(steps_ms) - steps_ms[0]) / 1000
            self.fps, self.timed = (self._count - 1) / self._times_s[-1], True
        elif (rate := _frame_rate(header)) > 0:
            self.fps, self.timed = rate, True
        high, wide = header.get("PixelAspectRatio") or header.get("PixelSpacing") or (1, 1)
        self.pixel_aspect = float(wide / high) if wide > 0 and high > 0 else 1.0

    def shots(self) -> Generator[Shot]:
        read, cause = 0, "the file ends here"
        try:
            for image in self._images(None):
                yield Shot(image, read, self._time_s(read))
                read += 1
                if read == self._count:
                    return
        except UNREADABLE:
            cause = f"its pixels ({self._header.file_meta.TransferSyntaxUID.name}) are cut off or cannot be decoded"
        self.note_damage(read, self._time_s(read), cause)

    def samples(self) -> list[np.ndarray]:
        with suppress(*UNREADABLE):
            return list(self._images(spread(self._count)))
        return []

    def _time_s(self, number: int) -> float:
        return number / self.fps if self._times_s is None else float(self._times_s[number])

    def _stored(self, numbers: list[int] | None) -> Iterator[np.ndarray]:
        """Grey values, palette indices or RGB."""
        header, syntax = self._header, self._header.file_meta.TransferSyntaxUID
        if syntax not in CODECS:
            yield from iter_pixels(self._path, indices=numbers)
            return
        import imagecodecs

        codec, colours = CODECS[syntax], header.PhotometricInterpretation
        # JPEG would guess at a conversion; what the header says is done below.
        options = (
            {"colorspace": "RGB", "outcolorspace": "RGB"} if codec == "jpeg8" and header.SamplesPerPixel > 1 else {}
        )
        with self._path.open("rb") as file:
            file.seek(self._pixels_at + 12)
            for number, frame in enumerate(generate_frames(file, number_of_frames=self._count)):
                if numbers is None or number in numbers:
                    if b"\xff\xd9" not in frame[-16:]:  # A decoder would fill in the rest.
                        raise EOFError
                    pixels = getattr(imagecodecs, f"{codec}_decode")(frame, **options)
                    pixels = np.moveaxis(pixels, 0, -1) if len(pixels) == 3 else pixels
                    yield convert_color_space(pixels, "YBR_FULL", "RGB") if colours.startswith("YBR_FULL") else pixels

    def _images(self, numbers: list[int] | None) -> Iterator[np.ndarray]:
        header = self._header
        for pixels in self._stored(numbers):
            if header.PhotometricInterpretation == "PALETTE COLOR":
                colours = apply_color_lut(pixels, header)[..., :3]
                yield (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)
                continue
            image = (pixels.clip(0) >> max(header.BitsStored - 8, 0)).astype(np.uint8)
            image = 255 - image if header.PhotometricInterpretation == "MONOCHROME1" else image
            yield np.dstack([image] * 3) if image.ndim == 2 else np.ascontiguousarray(image)


def _frame_rate(header: pydicom.Dataset) -> float:
    if frame_time_ms := header.get("FrameTime"):
        return 1000 / float(frame_time_ms)
    return float(header.get("CineRate") or header.get("RecommendedDisplayFrameRate") or 0)
