"""Stored pixels, in any transfer syntax, to Hounsfield units."""

from __future__ import annotations

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
from pydicom import config, dcmread, uid
from pydicom.encaps import generate_frames
from pydicom.pixels.utils import get_j2k_parameters

from hilum.core.errors import InputError
from hilum.core.scan import AIR_HU
from hilum.formats.dicom.headers import END_OF_FRAGMENTS, Image, Tags

_NATIVE = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian)
_COMPRESSED = "1.2.840.10008.1.2.4."
_CODECS = {
    uid.RLELossless: "dicomrle",
    **{f"{_COMPRESSED}{number}": "jpeg8" for number in (50, 51, 53, 55, 57, 70)},
    **{f"{_COMPRESSED}{number}": "jpegls" for number in (80, 81)},
    **{f"{_COMPRESSED}{number}": "jpeg2k" for number in (90, 91, 201, 202, 203)},
    **{f"{_COMPRESSED}{number}": "jpegxl" for number in (110, 111, 112)},
}
SYNTAXES = (*_NATIVE, uid.DeflatedExplicitVRLittleEndian, *_CODECS)
"""The transfer syntaxes that can be read."""

_END_OF_IMAGE = b"\xff\xd9"
_HIGHEST_HU = np.iinfo(np.int16).max


def check_decodable(image: Image) -> None:
    tags = image.tags
    if tags.syntax not in SYNTAXES:
        name = uid.UID(tags.syntax, config.IGNORE).name
        raise InputError(image.file_name, f"its transfer syntax is not supported: {name}")
    if tags.bits_allocated not in (8, 16, 32):
        raise InputError(image.file_name, f"has {tags.bits_allocated} bits to a pixel; 8, 16 or 32 are supported")


def read_frames(image: Image, stream: BinaryIO) -> Iterator[bytes]:
    """Each frame, still encoded, of the file that holds `image`."""
    tags = image.tags
    size = tags.shape[0] * tags.shape[1] * tags.bits_allocated // 8
    if tags.syntax == uid.DeflatedExplicitVRLittleEndian:
        data = dcmread(stream, force=True).PixelData
        return (data[index * size : (index + 1) * size] for index in range(tags.frames))
    stream.seek(image.pixel_offset)
    if tags.syntax in _NATIVE:
        return (stream.read(size) for _ in range(tags.frames))
    data = stream.read()
    if data.rfind(END_OF_FRAGMENTS) < 0:  # JPEG decoders would fill in the rest with grey
        raise EOFError
    return generate_frames(data, number_of_frames=tags.frames)


def decode_into(out: np.ndarray, frame: bytes, image: Image) -> None:
    """Writes a frame's Hounsfield units into int16 `out`, with padding and anything below air set to air."""
    stored = _decode(frame, image.tags)
    slope, intercept = image.slope, image.intercept
    if slope == 1 and intercept.is_integer() and stored.itemsize == 2 and abs(intercept) <= 2**14:
        limits = np.iinfo(stored.dtype)
        low, high = max(AIR_HU - int(intercept), limits.min), min(_HIGHEST_HU - int(intercept), limits.max)
        kind = stored.dtype.type
        np.clip(stored, kind(low), kind(high), out=out.view(kind))
        out += int(intercept)
    else:
        out[:] = np.rint(stored * np.float32(slope) + np.float32(intercept)).clip(AIR_HU, _HIGHEST_HU)
    padding = image.tags.padding
    if any(value * slope + intercept > AIR_HU for value in padding):
        # Only from the edges inwards: some headers name a padding value that tissue has too.
        is_padding = (stored >= min(padding)) & (stored <= max(padding))
        out[np.logical_and.accumulate(is_padding, axis=1)] = AIR_HU
        out[:, ::-1][np.logical_and.accumulate(is_padding[:, ::-1], axis=1)] = AIR_HU


def _decode(frame: bytes, tags: Tags) -> np.ndarray:
    dtype = np.dtype(f"{'i' if tags.signed else 'u'}{tags.bits_allocated // 8}")
    bits = tags.bits_stored
    codec = _CODECS.get(tags.syntax)
    if codec is None:
        stored = np.frombuffer(frame, dtype.newbyteorder(">" if tags.syntax == uid.ExplicitVRBigEndian else "<"))
    else:
        import imagecodecs  # releases the interpreter lock, so slices decode on all cores

        if codec == "dicomrle":
            stored = np.frombuffer(imagecodecs.dicomrle_decode(frame, dtype), dtype)
        elif codec != "jpegxl" and frame.rfind(_END_OF_IMAGE) < 0:
            raise EOFError
        else:
            stored = getattr(imagecodecs, f"{codec}_decode")(frame)
            if stored.shape != tags.shape:
                raise ValueError(f"expected a frame of {tags.shape}, got {stored.shape}")
        if codec == "jpeg2k":
            bits = get_j2k_parameters(frame).get("precision", bits)
    stored = stored.astype(dtype, copy=False).reshape(tags.shape)
    unused = tags.bits_allocated - bits
    return (stored << unused) >> unused if unused > 0 else stored  # clears overlay bits, and extends the sign
