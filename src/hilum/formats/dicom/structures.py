"""Reads the structures of a DICOM SEG or RTSTRUCT onto a scan's grid, by name."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from pydicom import Dataset, dcmread, uid
from scipy import ndimage

from hilum.core.errors import RefusedError, as_input_error
from hilum.core.scan import CtScan
from hilum.core.volume import Geometry, Volume
from hilum.formats.dicom.reading import quiet_pydicom
from hilum.formats.dicom.segmentation import SIDES

Plane = tuple[str, int, np.ndarray]
"""A structure's name, an index along the grid's first axis, and its mask there."""


def structure_names(path: str | Path) -> list[str]:
    with _opened(path) as dataset:
        return list(dict.fromkeys(_names(dataset).values()))


def referenced_series(path: str | Path) -> str | None:
    """The UID of the series that the structures were drawn on, if the file names it."""
    with _opened(path) as dataset:
        series = [*dataset.get("ReferencedSeriesSequence", ())]
        for frame in dataset.get("ReferencedFrameOfReferenceSequence", ()):
            for study in frame.get("RTReferencedStudySequence", ()):
                series += study.get("RTReferencedSeriesSequence", ())
        return next((str(one.SeriesInstanceUID) for one in series if one.get("SeriesInstanceUID")), None)


def read_structures(path: str | Path, scan: CtScan, names: Collection[str] | None = None) -> dict[str, Volume]:
    """Boolean masks on the scan's grid, of all structures or of those named. Structures of one name are joined.

    Raises:
        InputError: The file is damaged, lacks a name, or does not lie on the scan's slices.
    """
    geometry = scan.volume.geometry
    with _opened(path) as dataset:
        known = _names(dataset)
        if missing := sorted(set(names or ()) - set(known.values())):
            raise RefusedError(f"has no structure {missing[0]!r}; it has {', '.join(map(repr, known.values()))}")
        _check_frame_of_reference(dataset, scan)
        wanted = {number: name for number, name in known.items() if names is None or name in names}
        masks = {name: np.zeros(geometry.shape, bool) for name in wanted.values()}
        drawn = set()
        read = _segment_planes if "SegmentSequence" in dataset else _contour_planes
        for name, plane, mask in read(dataset, wanted, geometry):
            masks[name][plane] |= mask
            drawn.add(plane)
        acquired = np.unique([one.corner[0] for one in scan.source.slices] if scan.source else range(geometry.shape[0]))
        nearest = np.abs(np.arange(geometry.shape[0])[:, None] - acquired).argmin(axis=1)
        steps = np.diff(np.unique(nearest[sorted(drawn)]))
        if len(steps) > 2 and np.median(steps) > 1:
            raise RefusedError("skips slices of this scan; it was probably drawn on a thicker series")
    for plane in np.setdiff1d(np.arange(geometry.shape[0]), [*acquired, *drawn]):  # the interpolated planes
        for array in masks.values():
            array[plane] = array[acquired[nearest[plane]]]
    return {name: Volume(array, geometry) for name, array in masks.items()}


@contextmanager
def _opened(path: str | Path) -> Iterator[Dataset]:
    with as_input_error(path), quiet_pydicom():
        dataset = dcmread(path, force=True, defer_size="1 MB")
        if "SegmentSequence" not in dataset and "StructureSetROISequence" not in dataset:
            raise RefusedError("is neither a DICOM SEG nor an RTSTRUCT")
        if "TransferSyntaxUID" not in dataset.file_meta:
            dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
        yield dataset


def _names(dataset: Dataset) -> dict[int, str]:
    if "SegmentSequence" not in dataset:
        return {int(roi.ROINumber): roi.get("ROIName") or f"{roi.ROINumber}" for roi in dataset.StructureSetROISequence}
    labels = [segment.get("SegmentLabel") for segment in dataset.SegmentSequence]
    names = {}
    for segment, label in zip(dataset.SegmentSequence, labels, strict=True):
        name = label or f"{segment.SegmentNumber}"
        if labels.count(label) > 1:  # two segments called "Lung" may differ in their coded side alone
            codes = {element.value for element in segment.iterall() if element.keyword == "CodeValue"}
            name = " ".join([*(side for side, code in SIDES.items() if code.value in codes), name])
        names[int(segment.SegmentNumber)] = name
    return names


def _check_frame_of_reference(dataset: Dataset, scan: CtScan) -> None:
    own = scan.source.header.get("FrameOfReferenceUID") if scan.source else None
    stated = {roi.get("ReferencedFrameOfReferenceUID") for roi in dataset.get("StructureSetROISequence", ())}
    stated = (stated | {dataset.get("FrameOfReferenceUID")}) - {None, ""}
    if own and stated and own not in stated:
        raise RefusedError("belongs to another scan: its Frame of Reference UID differs")


def _plane_of(indices: np.ndarray, geometry: Geometry) -> int:
    """The plane of the grid that points, given as indices, lie in."""
    plane = round(float(indices[:, 0].mean()))
    if np.ptp(indices[:, 0]) > 0.5:
        raise RefusedError("is not drawn in the plane of this scan's slices")
    if not 0 <= plane < geometry.shape[0]:
        raise RefusedError("reaches beyond this scan's slices")
    return plane


def _segment_planes(dataset: Dataset, wanted: dict[int, str], geometry: Geometry) -> Iterator[Plane]:
    from highdicom import Image, spatial  # slow to import

    # Frame by frame, since highdicom makes no volume of tilted or unevenly spaced slices.
    dataset.FrameOfReferenceUID = dataset.get("FrameOfReferenceUID") or uid.generate_uid()  # it insists on one
    image = Image.from_dataset(dataset, copy=False)
    threshold = image.get("MaximumFractionalValue", 1) / 2
    for frame_number, groups in enumerate(image.PerFrameFunctionalGroupsSequence, start=1):
        numbers = wanted.keys() & _segments_in(image, groups)
        if not numbers:
            continue
        frame, is_map = image.get_stored_frame(frame_number), image.SegmentationType == "LABELMAP"
        masks = {
            number: mask for number in numbers if (mask := frame == number if is_map else frame >= threshold).any()
        }
        if not masks:
            continue
        to_patient = spatial.PixelToReferenceTransformer.for_image(image, frame_number)
        corners = geometry.to_index(to_patient(np.array([[0, 0], [0, image.Rows], [image.Columns, 0]])))
        plane = _plane_of(corners, geometry)
        to_frame = np.linalg.inv(((corners[1:, 1:] - corners[0, 1:]) / np.array(frame.shape)[:, None]).T)
        offset = -to_frame @ corners[0, 1:]
        is_aligned = frame.shape == geometry.shape[1:] and np.allclose(to_frame, np.eye(2), atol=1e-4)
        for number, mask in masks.items():
            if not (is_aligned and np.abs(offset).max() < 0.5):
                mask = ndimage.affine_transform(
                    mask, to_frame, offset, geometry.shape[1:], order=0, mode="grid-constant"
                )
            yield wanted[number], plane, mask


def _segments_in(image: Dataset, groups: Dataset) -> Collection[int]:
    """Those that a frame may show."""
    if image.SegmentationType == "LABELMAP":
        return [segment.SegmentNumber for segment in image.SegmentSequence]
    own = groups if "SegmentIdentificationSequence" in groups else image.SharedFunctionalGroupsSequence[0]
    return [own.SegmentIdentificationSequence[0].ReferencedSegmentNumber]


def _contour_planes(dataset: Dataset, wanted: dict[int, str], geometry: Geometry) -> Iterator[Plane]:
    for roi in dataset.ROIContourSequence:
        if int(roi.ReferencedROINumber) not in wanted:
            continue
        # By their extent: some planning systems repeat a contour, slightly changed, which would cancel the first.
        rings: dict[int, dict[bytes, np.ndarray]] = defaultdict(dict)
        for contour in roi.get("ContourSequence", ()):
            if contour.ContourGeometricType.startswith("CLOSED"):
                text = contour.get_item("ContourData").value.rstrip(b"\0 ")
                indices = geometry.to_index(np.array(text.split(b"\\"), float).reshape(-1, 3))
                extent = np.round([indices.min(axis=0), indices.max(axis=0)], 1)
                rings[_plane_of(indices, geometry)][extent[:, 1:].tobytes()] = indices[:, 1:]
        for plane, distinct in rings.items():
            yield wanted[int(roi.ReferencedROINumber)], plane, _fill(list(distinct.values()), geometry.shape[1:])


def _fill(rings: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """The pixels whose centres lie inside an odd number of rings of (row, column) points."""
    starts, ends = np.concatenate(rings), np.concatenate([np.roll(ring, -1, axis=0) for ring in rings])
    low, high = np.ceil(np.sort([starts[:, 0], ends[:, 0]], axis=0)).clip(0, shape[0]).astype(int)
    counts = high - low
    edges = np.repeat(np.arange(len(starts)), counts)
    rows = low[edges] + np.arange(len(edges)) - (np.cumsum(counts) - counts)[edges]
    along = (ends - starts)[edges]
    columns = starts[edges, 1] + (rows - starts[edges, 0]) * along[:, 1] / along[:, 0]
    crossings = np.zeros((shape[0], shape[1] + 1), bool)
    np.logical_xor.at(crossings, (rows, np.ceil(columns).clip(0, shape[1]).astype(int)), True)
    return np.logical_xor.accumulate(crossings, axis=1)[:, :-1]
