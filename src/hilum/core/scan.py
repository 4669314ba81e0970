"""A CT scan as read from a PACS export or a volume file, and its lungs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from hilum.core.errors import RefusedError
from hilum.core.volume import Volume

if TYPE_CHECKING:
    from pydicom import Dataset


AIR_HU = -1024
"""The floor of every scan; padding outside the field of view is set to it."""

HIGHEST_HU = 3071
"""Where 12-bit CT ends; only metal lies above."""
MAX_VOXELS = 2**30

RIGHT, LEFT = 1, 2
SIDES = {"right": RIGHT, "left": LEFT}
AXES = ("transverse", "coronal", "sagittal")
"""The planes across axes 0, 1 and 2 of a canonical volume."""
REVERSALS = {
    "mirrored": "The file is mirrored, as you said. Names give the patient's true sides; pictures, meshes and"
    " coordinates follow the file, so they are mirror images.",
    "situs-inversus": "The patient has situs inversus, as you said. Sides follow the header.",
}
"""What the user may say of a scan whose heart, aorta and bronchi are reversed, and the note that it then gets."""


def check_size(shape: tuple[int, ...]) -> None:
    """Refuses a grid beyond `MAX_VOXELS`, before any memory is taken for it."""
    if np.prod(shape, dtype=float) > MAX_VOXELS:
        raise RefusedError(f"{' x '.join(map(str, shape))} voxels are more than the limit of {MAX_VOXELS:,}")


@dataclass(frozen=True)
class Gap:
    """Slices missing in a row.

    Attributes:
        missing: How many.
        between_mm: Where the slices on both sides lie, as the patient coordinate named by `axis`.
        planes: The planes of the scan's grid from the one side to the other.
    """

    missing: int
    axis: str
    between_mm: tuple[float, float]
    planes: range


def describe_gaps(gaps: Sequence[Gap]) -> str:
    """The gaps of one series in one phrase; empty if there are none."""
    if not gaps:
        return ""
    missing, ends = sum(gap.missing for gap in gaps), [end for gap in gaps for end in gap.between_mm]
    count = "1 slice is" if missing == 1 else f"{missing} slices are"
    places = f" in {len(gaps)} places" if len(gaps) > 1 else ""
    return f"{count} missing{places} between {gaps[0].axis} = {min(ends):.1f} and {max(ends):.1f} mm"


@dataclass(frozen=True)
class SourceSlice:
    """One DICOM image, or one frame of it, and where its pixels lie in the scan's grid.

    Attributes:
        frame_number: From 1; None in a single-frame image.
        position: Image Position (Patient), LPS millimetres.
        corner: The index in the scan's grid that is nearest to the first pixel.
    """

    sop_class_uid: str
    sop_instance_uid: str
    frame_number: int | None
    position: tuple[float, ...]
    corner: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class DicomSource:
    """What a SEG, SR or RTSTRUCT has to say about the images that it was made from.

    Attributes:
        header: Of the first image. It holds patient data: copy from it into DICOM outputs only.
        orientation: Image Orientation (Patient).
        pixel_spacing: Millimetres between rows, and between columns.
        shape: Rows and columns.
    """

    header: Dataset = field(repr=False)
    slices: tuple[SourceSlice, ...] = field(repr=False)
    orientation: tuple[float, ...]
    pixel_spacing: tuple[float, ...]
    shape: tuple[int, int]

    def window(self, source: SourceSlice) -> tuple[int, slice, slice]:
        """The index of one source slice's pixels in an array on the scan's grid."""
        plane, row, column = source.corner
        return plane, slice(row, row + self.shape[0]), slice(column, column + self.shape[1])


@dataclass(frozen=True, eq=False)
class CtScan:
    """Hounsfield units on a regular, right-angled grid, and how they were acquired.

    Attributes:
        volume: int16, no lower than `AIR_HU`. Axis 0 runs through the slices.
        slice_step_mm: The usual distance between the source's slices.
        sharp_kernel: None when the kernel is not stated or not known.
        contrast: None when the headers do not say; anonymisers often remove the contrast tags.
        expiration: Whether the headers say so; None when they name both breaths.
        noise_hu: The standard deviation of the air in the trachea, once the lungs are known and if it is found.
        notes: What a reader of the results should know, one sentence each, without patient data.
        gaps: Missing slices. They are interpolated in `volume`; see `refuse_gaps_in`.
        source: None for a volume file.
    """

    volume: Volume
    slice_step_mm: float
    slice_thickness_mm: float | None = None
    kernel: str = ""
    sharp_kernel: bool | None = None
    contrast: bool | None = None
    notes: tuple[str, ...] = ()
    gaps: tuple[Gap, ...] = ()
    source: DicomSource | None = None
    expiration: bool | None = False
    noise_hu: float | None = None

    def refuse_gaps_in(self, lungs: Volume) -> None:
        """Refuses a lung mask, on the scan's grid, that reaches two or more slices missing in a row."""
        planes = lungs.oriented_like(self.volume.geometry).array
        inside = [gap for gap in self.gaps if gap.missing > 1 and planes[gap.planes.start : gap.planes.stop].any()]
        if inside:
            raise RefusedError(f"{describe_gaps(inside)}, inside the lungs: export the series again")


class ReversedError(RefusedError):
    """Heart, aorta and bronchi are reversed, and only the user knows why."""


@dataclass(frozen=True)
class Coverage:
    """How much of the lungs a scan shows.

    Attributes:
        lungs: The lungs that were found: "right", "left" or both.
        cut: Where lung meets the edge of the scan: any of "top", "bottom", "front", "back", "right", "left".
    """

    lungs: tuple[str, ...]
    cut: tuple[str, ...]

    @property
    def whole(self) -> bool:
        """Whether every lung that was found lies wholly inside the scan."""
        return not self.cut


@dataclass(frozen=True, eq=False)
class LungMask:
    """Both lungs of one scan.

    Attributes:
        labels: uint8 on the source grid; 1 is the right lung and 2 the left.
        agreement: For each of `AXES`, the Dice coefficient between that axis's own mask and the vote.
            Empty if the inferer was replaced by one that does not report it.
        coverage: Which lungs are there, and where they are cut off.
        notes: Sentences for the reader of a report; none for an ordinary, whole chest.
        reversed: One of `REVERSALS`; None for the usual chest, whatever the user said.
        save: Runs the config's `SaveImaged` steps under a case's name. A job calls it for the mask that it keeps.
    """

    labels: Volume
    agreement: dict[str, float]
    coverage: Coverage
    notes: tuple[str, ...]
    reversed: str | None = None
    save: Callable[[str], None] = field(default=lambda case: None, repr=False)
