"""Reads a series' pixels onto its regular grid."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
from pydicom import dcmread, uid
from toolz import groupby, partition_all

from hilum.core.errors import InputError, as_input_error
from hilum.core.scan import AIR_HU, CtScan, DicomSource, SourceSlice, check_size, describe_gaps
from hilum.core.volume import Volume
from hilum.formats.dicom import choosing
from hilum.formats.dicom.geometry import Layout
from hilum.formats.dicom.headers import Image
from hilum.formats.dicom.pixels import check_decodable, decode_into, read_frames
from hilum.formats.dicom.series import Series
from hilum.formats.export import Opener

_THREADS = min(os.cpu_count() or 1, 8)
_LARGEST_JUMP_HU = 300  # The means of neighbouring slices differ by tens.


def read_series(series: Series, notes: tuple[str, ...] = ()) -> CtScan:
    """The scan that a stack of slices makes up; `notes` go before its own."""
    layout, tags = series.layout, series.tags
    assert layout, "only a series without an obstacle is read"
    if series.damaged:
        raise InputError(f"series {series.name}", series.damaged)
    check_size(layout.geometry.shape)
    with Opener() as opener:
        array = read_slices(series.images, opener)
        _check_rescales(series.images, array)
        array = _onto_grid(array, layout)
        with as_input_error(series.images[0].file_name), opener.open(series.images[0].file) as stream, quiet_pydicom():
            header = dcmread(stream, force=True, stop_before_pixels=True)
    slices = tuple(
        SourceSlice(
            sop_class_uid=image.tags.sop_class_uid or uid.CTImageStorage,
            sop_instance_uid=image.sop_uid or uid.generate_uid(entropy_srcs=[repr(image.file)]),
            frame_number=image.frame + 1 if image.tags.frames > 1 else None,
            position=image.position,
            corner=(round(plane), *shift),
        )
        for image, plane, shift in zip(series.images, layout.planes.tolist(), layout.shifts.tolist(), strict=True)
    )
    notes += layout.notes
    if layout.gaps:
        notes += (f"{describe_gaps(layout.gaps)}; bridged by interpolation.",)
    if tags.thickness and layout.step_mm > 1.5 * tags.thickness:
        notes += (f"The slices are {tags.thickness:g} mm thick but {layout.step_mm:g} mm apart.",)
    if expiration := choosing.is_expiration(tags):
        notes += ("The series was taken in expiration, so the lungs are smaller and denser than at a full breath.",)
    return CtScan(
        volume=Volume(array, layout.geometry),
        slice_step_mm=layout.step_mm,
        slice_thickness_mm=tags.thickness,
        kernel=tags.kernel,
        sharp_kernel=choosing.is_sharp(tags.kernel),
        contrast=choosing.has_contrast(tags),
        expiration=expiration,
        notes=notes,
        gaps=layout.gaps,
        source=DicomSource(header, slices, tags.orientation, tags.pixel_spacing, tags.shape),
    )


@contextmanager
def quiet_pydicom() -> Iterator[None]:
    """Silences pydicom's warnings about odd values, which quote them, patient names included."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pydicom")
        yield


def read_slices(images: Sequence[Image], opener: Opener) -> np.ndarray:
    """The Hounsfield units of images of one size."""
    slices = np.empty((len(images), *images[0].tags.shape), np.int16)

    def decode(index: int, frame: bytes) -> None:
        with as_input_error(images[index].file_name):
            decode_into(slices[index], frame, images[index])

    def read(indices: list[int]) -> list[tuple[int, bytes]]:
        first, wanted = images[indices[0]], {images[index].frame: index for index in indices}
        check_decodable(first)
        with as_input_error(first.file_name), opener.open(first.file) as stream:
            if first.file.member is None and os.fstat(stream.fileno()).st_size != first.file.size:
                raise InputError(first.file_name, "changed after its header was read: run again")
            frames = [(wanted[at], frame) for at, frame in enumerate(read_frames(first, stream)) if at in wanted]
            if len(frames) < len(indices):
                raise EOFError
            if first.file.member:
                stream.read()  # a zip member's checksum is tested at its end
        return frames

    def read_and_decode(share: Iterable[list[int]]) -> None:
        for indices in share:
            for index, frame in read(indices):
                decode(index, frame)

    files = list(groupby(lambda index: images[index].file, range(len(images))).values())
    with ThreadPoolExecutor(_THREADS) as pool:
        if len(files) == 1:
            list(pool.map(lambda pair: decode(*pair), read(files[0])))
        else:
            list(pool.map(read_and_decode, partition_all(16, files)))
    return slices


def _check_rescales(images: Sequence[Image], slices: np.ndarray) -> None:
    """Slices may each have their own rescale, but must then come out alike."""
    rescales = [(image.slope, image.intercept) for image in images]
    for below, above in pairwise(range(len(images))):
        if rescales[below] != rescales[above]:
            jump = abs(slices[above, ::4, ::4].mean() - slices[below, ::4, ::4].mean())
            if jump > _LARGEST_JUMP_HU:
                odd = images[min(below, above, key=lambda index: rescales.count(rescales[index]))]
                raise InputError(odd.file_name, f"its rescale puts it {jump:.0f} HU off the next slice")


def _onto_grid(slices: np.ndarray, layout: Layout) -> np.ndarray:
    """Shifts tilted slices into line, and interpolates linearly where a plane of the grid has no slice."""
    shape, planes = layout.geometry.shape, layout.planes
    if slices.shape == shape and np.array_equal(planes, np.arange(len(slices))):
        return slices

    def aligned(index: int) -> np.ndarray:
        plane = np.full(shape[1:], AIR_HU, np.float32)
        row, column = layout.shifts[index]
        plane[row : row + slices.shape[1], column : column + slices.shape[2]] = slices[index]
        return plane

    array = np.empty(shape, np.int16)
    for index, (below, above) in enumerate(pairwise(map(aligned, range(len(slices))))):
        for plane in range(int(np.ceil(planes[index])), int(planes[index + 1]) + 1):
            weight = float((plane - planes[index]) / (planes[index + 1] - planes[index]))
            array[plane] = np.rint(below + weight * (above - below))
    return array
