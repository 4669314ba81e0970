"""Groups one study's images into stacks of slices, each from one acquisition."""

from __future__ import annotations

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from pydicom.uid import UncompressedTransferSyntaxes
from toolz import groupby

from hilum.formats.dicom.geometry import JITTER_MM, MAX_SPAN_MM, Layout, is_orientation, is_regular, lay_out, slice_axes
from hilum.formats.dicom.headers import Image, Tags
from hilum.formats.dicom.privacy import describe_files
from hilum.formats.export import READ_ERRORS, Opener

MIN_SLICES = 8
SAME_POSITION_MM = 0.02
_LONGEST_SLAB_MM = 160  # what the widest detectors take in one turn
_SAME_PLANE_TOLERANCE = 1e-3  # on direction cosines, and on pixel spacing in millimetres


_ACQUISITION_MARKS: tuple[Callable[[Image], Any], ...] = (
    lambda image: (image.phase, image.tags.kernel, image.tags.image_type, image.tags.description),
    lambda image: image.acquisition or 0,
    lambda image: image.tags.thickness or 0,
    lambda image: image.time or 0,
    lambda image: image.file.relative if image.tags.frames > 1 else "",
    lambda image: (image.instance or 0, image.frame),
    lambda image: image.file.folder,
)
"""What may tell acquisitions under one series UID apart, the most telling first."""


@dataclass(frozen=True, eq=False)
class Series:
    """A DICOM series, or one of the parts that it was split into.

    Attributes:
        images: Sorted along the normal, if they have positions.
        part: From 1; None if the series was not split.
    """

    images: tuple[Image, ...]
    part: int | None = None

    @property
    def tags(self) -> Tags:
        return self.images[len(self.images) // 2].tags

    @property
    def name(self) -> str:
        """What `--series` takes to choose it."""
        return self.tags.series_uid + (f"/{self.part}" if self.part else "")

    @property
    def is_placed(self) -> bool:
        return _is_placed(self.images[0])

    @property
    def positions(self) -> int:
        """At how many different positions its images lie."""
        return _count_positions(_depths(self.images)) if self.is_placed else 0

    @property
    def damaged(self) -> str:
        """Its files that cannot be read, and why; empty if there are none."""
        files = {image.file: image for image in self.images if image.damage}
        return describe_files((image.file_name, image.damage) for image in files.values())

    @property
    def span_mm(self) -> float:
        """How far apart its placed images lie, along any axis of the patient."""
        return float(np.ptp([image.position for image in self.images], axis=0).max())

    @cached_property
    def layout(self) -> Layout | None:
        """None unless the images form a stack."""
        if len(self.images) < 2 or not self.is_placed or self.span_mm > MAX_SPAN_MM or _repeats(_depths(self.images)):
            return None
        positions = [image.position for image in self.images]
        return lay_out(positions, self.tags.orientation, self.tags.pixel_spacing, self.tags.shape)

    @cached_property
    def z_range(self) -> tuple[float, float]:
        """How far down and up a stack reaches, through its middle, in millimetres."""
        assert self.layout
        geometry = self.layout.geometry
        centre = (np.array(geometry.shape) - 1) / 2
        middle, reach = geometry.to_patient(centre)[2], (np.abs(geometry.affine[2, :3]) * centre).max()
        return float(middle - reach), float(middle + reach)


def group_series(images: Iterable[Image], opener: Opener) -> list[Series]:
    """The series among one study's images, without duplicates, split where they hold several acquisitions."""
    found = []
    for members in groupby(lambda image: image.tags.series_uid or image.file.folder, images).values():
        members = _without_copies(members)
        stacks = [stack for alike in _by_plane(members) for stack in _by_acquisition(alike, opener)]
        stacks.sort(key=lambda stack: not _is_placed(stack[0]))
        for part, stack in enumerate(stacks, start=1):
            found.append(Series(_with_rescale_checked(stack), part if len(stacks) > 1 else None))
    return sorted(found, key=lambda series: (series.tags.number or 0, series.tags.series_uid, series.part or 0))


def _with_rescale_checked(images: list[Image]) -> tuple[Image, ...]:
    """Marks the slices that lack a part of the rescale which their neighbours need."""
    needed = {"intercept": any(image.intercept for image in images), "slope": any(image.slope != 1 for image in images)}

    def checked(image: Image) -> Image:
        lacking = " or ".join(f"Rescale {part.title()}" for part in image.unstated if needed[part])
        return image._replace(damage=image.damage or f"has no {lacking}, unlike other slices") if lacking else image

    return tuple(map(checked, images)) if images[0].tags.modality in ("CT", "") else tuple(images)


def _is_placed(image: Image) -> bool:
    return bool(image.position) and _has_plane(image.tags)


@lru_cache(maxsize=256)
def _has_plane(tags: Tags) -> bool:
    return min(tags.pixel_spacing, default=0) > 0 and min(tags.shape) > 0 and is_orientation(tags.orientation)


def _depths(images: Sequence[Image]) -> np.ndarray:
    return np.array([image.position for image in images]) @ slice_axes(images[0].tags.orientation)[0]


def _count_positions(depths: np.ndarray) -> int:
    return 1 + int(np.count_nonzero(np.diff(np.sort(depths)) >= SAME_POSITION_MM))


def _repeats(depths: np.ndarray) -> bool:
    return _count_positions(depths) < len(depths)


def _without_copies(images: list[Image]) -> list[Image]:
    """One of each instance: an intact one, and then the largest, which is the least compressed.

    Uncompressed slices all stay, for their pixels to be compared: an anonymiser may give two scans the same UIDs.
    """

    def is_plain_slice(image: Image) -> bool:
        tags = image.tags
        is_slice = tags.modality == "CT" and tags.frames == 1 and _is_placed(image)
        return is_slice and tags.syntax in UncompressedTransferSyntaxes and not image.damage

    kept = []
    for same in groupby(lambda image: (image.sop_uid or image.file, image.frame, image.position), images).values():
        best, *others = sorted(same, key=lambda image: (bool(image.damage), -image.file.size))
        kept += [best, *(image for image in others if image.tags == best.tags and is_plain_slice(image))]
    return kept


def _by_plane(images: list[Image]) -> list[list[Image]]:
    """Groups of images that share their size, orientation, pixel spacing and frame of reference."""
    groups: dict[Hashable, list[Image]] = defaultdict(list)
    planes: list[np.ndarray] = []
    for (tags, has_position), alike in groupby(lambda image: (image.tags, bool(image.position)), images).items():
        if not (has_position and _has_plane(tags)):
            groups[None] += alike
            continue
        plane = np.array([*tags.orientation, *tags.pixel_spacing])
        # Only the latest few: a rotating MIP has a plane for each image, and is no stack anyway.
        latest = range(len(planes))[-16:]
        index = next((at for at in latest if np.abs(planes[at] - plane).max() <= _SAME_PLANE_TOLERANCE), len(planes))
        if index == len(planes):
            planes.append(plane)
        groups[index, tags.shape, tags.samples, "LOCALIZER" in tags.image_type] += alike
    return [part for key, group in groups.items() for part in (_by_frame_of_reference(group) if key else [group])]


def _by_frame_of_reference(images: list[Image]) -> list[list[Image]]:
    parts = list(groupby(lambda image: image.tags.frame_of_reference_uid, images).values())
    return parts if len(parts) < len(images) else [images]  # some anonymisers give each image a new one


def _by_acquisition(images: list[Image], opener: Opener) -> list[list[Image]]:
    if images[0].tags.modality not in ("CT", "") or not _is_placed(images[0]):
        return [_sorted(images) if _is_placed(images[0]) else images]
    images = _sorted(images)
    if _repeats(_depths(images)):
        images = _without_equal_pixels(images, opener)
        if parts := _set_aside_retakes(images):
            return parts
    return _split(images, _ACQUISITION_MARKS)


def _sorted(images: list[Image]) -> list[Image]:
    return [images[index] for index in np.argsort(_depths(images), kind="stable")]


def _split(images: list[Image], marks: Sequence[Callable[[Image], Any]]) -> list[list[Image]]:
    """Splits sorted images where acquisitions cover the same ground.

    A mark alone is no reason: step-and-shoot scanners give every few slices a new acquisition number.
    """
    depths = _depths(images)
    repeats = _repeats(depths)
    if not repeats and is_regular(depths):
        return [images]
    positions = _count_positions(depths)
    for index, mark in enumerate(marks):
        pieces = groupby(lambda at, mark=mark: mark(images[at]), range(len(images)))
        sweeps = _sweeps([pieces[key] for key in sorted(pieces)], depths)
        overlapped = [np.ptp(depths[sweep]) for sweep in sweeps if _is_overlapped(sweep, depths)]
        # Shuffled numbers, scattered files and the slabs of one scan make many short sweeps, or sweeps with holes.
        are_few = 1 < len(sweeps) <= 2 * len(images) / positions + 1
        if (are_few and (repeats or overlapped)) or max(overlapped, default=0) > _LONGEST_SLAB_MM:
            return [stack for sweep in sweeps for stack in _split([images[at] for at in sweep], marks[index + 1 :])]
    return _by_turn(images, depths) if repeats else [images]


def _is_overlapped(sweep: list[int], depths: np.ndarray) -> bool:
    """Whether a sweep keeps mostly to one step, and other images lie on or between its slices, not just in its gaps."""
    if len(sweep) < MIN_SLICES:
        return False
    own, others = depths[sweep], np.delete(depths, sweep)
    steps = np.diff(own)
    step = np.median(steps)
    others = others[(others > own[0]) & (others < own[-1])]
    above = np.searchsorted(own, others)
    nearest = np.minimum(own[above] - others, others - own[above - 1])
    return bool(np.mean(np.abs(steps - step) < 2 * JITTER_MM) >= 0.8 and (nearest < 0.75 * step).any())


def _set_aside_retakes(images: list[Image]) -> list[list[Image]]:
    """An even stack and the spare images, if only a position or two were taken again; else nothing.

    That happens where two slabs meet, and where the arrival of contrast was watched.
    """
    columns = _at_each_position(images, _depths(images))
    if not 0 < sum(len(column) > 1 for column in columns) <= 2 < len(columns):
        return []
    reach = Counter(acquisition for column in columns for acquisition in {image.acquisition for image in column})
    for column in columns:
        column.sort(key=lambda image: (-reach[image.acquisition], image.instance or 0))
    stack, spare = [column[0] for column in columns], [image for column in columns for image in column[1:]]
    return [stack, spare] if is_regular(_depths(stack)) else []


def _sweeps(pieces: list[list[int]], depths: np.ndarray) -> list[list[int]]:
    """Joins successive pieces, of ascending indices, for as long as the table moves on in one direction."""
    sweeps, direction, last = [list(pieces[0])], 0, pieces[0]
    for piece in pieces[1:]:
        above = depths[piece[0]] - depths[last[-1]] >= SAME_POSITION_MM
        below = depths[last[0]] - depths[piece[-1]] >= SAME_POSITION_MM
        move = int(above) - int(below)
        if move and move != -direction:
            sweeps[-1] += piece
            direction = move
        else:
            sweeps.append(list(piece))
            direction = 0
        last = piece
    return [sorted(sweep) for sweep in sweeps]


def _at_each_position(images: list[Image], depths: np.ndarray) -> list[list[Image]]:
    starts = [0, *(np.flatnonzero(np.diff(depths) >= SAME_POSITION_MM) + 1)]
    return [images[start:stop] for start, stop in zip(starts, [*starts[1:], len(images)], strict=True)]


def _by_turn(images: list[Image], depths: np.ndarray) -> list[list[Image]]:
    """Splits phases that take turns at each position, if every position has them all, numbered alike."""
    columns = [sorted(column, key=_serial_number) for column in _at_each_position(images, depths)]
    rhythms = {tuple(np.diff([_serial_number(image) for image in column])) for column in columns}
    if len(rhythms) == 1 and all(rhythms.pop()):
        return [list(phase) for phase in zip(*columns, strict=True)]
    return [images]


def _serial_number(image: Image) -> float:
    return (image.instance or 0) + image.frame


def _without_equal_pixels(images: list[Image], opener: Opener) -> list[Image]:
    """Drops the copies that a second export or anonymiser gave new UIDs."""

    def digest(image: Image) -> Hashable:
        try:
            with opener.open(image.file) as stream:
                stream.seek(image.pixel_offset)
                return hashlib.sha256(stream.read()).digest(), image.slope, image.intercept
        except READ_ERRORS:
            return image.file

    kept: list[Image] = []
    for column in _at_each_position(images, _depths(images)):
        for alike in groupby(lambda image: (_ACQUISITION_MARKS[0](image), image.acquisition), column).values():
            is_doubtful = len(alike) > 1 and alike[0].tags.frames == 1
            kept += [same[0] for same in groupby(digest, alike).values()] if is_doubtful else alike
    return _sorted(kept)
