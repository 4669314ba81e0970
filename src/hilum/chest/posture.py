"""Whether a scan's header agrees with the chest in it: which way is up, which is the back, and how large it is.

A refusal needs several cues that agree, so a scan that shows too little for them passes.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from hilum.chest.filters import largest_near, resize_planes, smallest_near, smooth
from hilum.chest.lung_grid import BODY_HU
from hilum.core.errors import RefusedError
from hilum.core.lung_mask import Coverage
from hilum.core.vectors import unit
from hilum.core.volume import Volume, bounding_box

STEP_MM = 4.0
WALL_MM = (40, 40, 160)
"""Around the lungs; to the sides, enough for the ribs around a missing one."""
BONE_HU, BONE_RIDGE_HU = 150, 100
"""Bone is this dense, and stands out this much within a centimetre, which blood with contrast does not."""
FAINT_SPINE, PLAIN_SPINE, SURE_SPINE = 0.12, 0.17, 0.24
"""The share of bone around a line that makes it the spine, that a refusal needs, and that no rib has."""
MAX_ROLL_DEGREES = 60
UPSIDE_DOWN = -0.18
"""Of the two cues for the apex together, which are 0.3 to 0.7 in a whole chest and about 0 in a thin slab."""
MAX_LUNGS_MM = (440, 330, 400)
HEIGHT_TO_WIDTH = (0.38, 1.8)
"""Whole lungs have 0.7 to 1.2."""


@dataclass(frozen=True)
class Cage:
    """The lungs and the bones around them, as shares of voxels `STEP_MM` apart on a canonical grid."""

    lung: Volume
    bone: np.ndarray

    @classmethod
    def around(cls, lungs: Volume, ct: Volume) -> "Cage":
        box = bounding_box(lungs.array, np.array(WALL_MM) / ct.geometry.spacing)
        lung, values = lungs.array[box] > 0, ct.array[box].astype(np.int16)
        bone = (values > BONE_HU) & (values - largest_near(smallest_near(values, 2), 2) > BONE_RIDGE_HU) & ~lung
        grid = ct.geometry.crop(box).respaced(STEP_MM)
        lung, bone = (resize_planes(mask.astype(np.float32), len(mask), grid.shape) for mask in (lung, bone))
        return cls(Volume(lung, grid), bone)

    @cached_property
    def columns(self) -> list[np.ndarray]:
        """For the lines along each axis, the share of bone near each in the barest quarter of its way by the lungs."""
        found = []
        for axis in range(3):
            bone, lung = (np.moveaxis(part, axis, 0) for part in (self.bone, self.lung.array))
            near = ndimage.uniform_filter(bone[bounding_box(lung)[0]], (3, 9, 9), mode="constant")[::2]
            found.append(np.percentile(near, 25, axis=0) * ndimage.maximum_filter(lung.any(axis=0), 13))
        return found

    @property
    def spine(self) -> np.ndarray | None:
        """Its row and column; None if the scan does not show it."""
        upright = self.columns[0]
        return np.array(np.unravel_index(upright.argmax(), upright.shape)) if upright.max() >= FAINT_SPINE else None


def check_posture(cage: Cage, ct: Volume, coverage: Coverage) -> None:
    """Refuse a canonical scan whose header contradicts its anatomy."""
    # A field of view around the heart may leave the spine out, and the sternum is then the strongest column.
    has_spine = set(coverage.cut) <= {"top", "bottom"} or cage.columns[0].max() >= SURE_SPINE
    across = _spine_across(cage, ct)
    causes = {
        "orientation": across or (has_spine and _spine_out_of_place(cage, ct)) or _apex_below(cage),
        "spacing": not across and _impossible_size(cage.lung),
    }
    if found := [f"{name} contradicts the anatomy ({cause})" for name, cause in causes.items() if cause]:
        raise RefusedError(f"the header's {', and its '.join(found)}: export or convert the scan again")


def _plain_spine(cage: Cage, axis: int) -> bool:
    """Whether a strong column of bone runs along an axis, with lung reaching past it as it does past no rib or arm."""
    columns = cage.columns[axis]
    lung = np.argwhere(cage.lung.array.max(axis=axis) > 0.5)
    spine = np.array(np.unravel_index(columns.argmax(), columns.shape))
    return bool(columns.max() >= PLAIN_SPINE and ((lung - spine) @ unit(spine - lung.mean(axis=0))).max() >= 1)


def _spine_across(cage: Cage, ct: Volume) -> str | None:
    """The spine runs along the body, and the body goes on beyond both ends of a scan."""
    for axis, way in ((1, "from front to back"), (2, "from side to side")):
        leaves_scan = min((ct.array.take(end, axis) > BODY_HU).mean() for end in (0, -1)) > 0.05
        bone = cage.columns[axis].max()
        if leaves_scan and bone > 1.4 * cage.columns[0].max() and (bone >= SURE_SPINE or _plain_spine(cage, axis)):
            return f"the spine runs {way}"
    return None


def _spine_out_of_place(cage: Cage, ct: Volume) -> str | None:
    """The spine lies behind the middle of the body, and behind that of the lungs."""
    if cage.spine is None or not _plain_spine(cage, 0):
        return None
    lung = cage.lung.geometry.to_patient(np.argwhere(cage.lung.array > 0.5))
    sparse = ct.crop(np.s_[::4, ::4, ::4])
    body = sparse.geometry.to_patient(np.argwhere(sparse.array > BODY_HU))
    body = np.vstack([lung[::8], body[(body[:, 2] >= lung[:, 2].min() - 8) & (body[:, 2] <= lung[:, 2].max() + 8)]])
    spine = cage.lung.geometry.to_patient([len(cage.bone) / 2, *cage.spine])[:2]
    ways = spine - np.array([body[:, :2].mean(axis=0), lung[:, :2].mean(axis=0)])
    rolls = np.abs(np.degrees(np.arctan2(*ways.T)))
    if rolls.min() < MAX_ROLL_DEGREES:
        return None
    return "the spine is in front" if rolls[0] > 135 else "the spine is at the side"


def _apex_below(cage: Cage) -> str | None:
    """Lungs narrow towards the apex, and ribs cover them there but not on the diaphragm."""
    lung = cage.lung.array
    points = np.argwhere(lung > 0.5)
    from_axis = np.hypot(*(points - (points.min(axis=0) + points.max(axis=0)) / 2)[:, 1:].T)
    taper = -np.cov(points[:, 0], from_axis)[0, 1] / (points[:, 0].std() * from_axis.std() + 1e-6)
    inwards = np.array(np.gradient(smooth(lung, 2)))
    surface = np.linalg.norm(inwards, axis=0)
    everywhere, at_bone = ((inwards[0] * part).sum() / ((surface * part).sum() + 1) for part in (1 - lung, cage.bone))
    ribs = everywhere - at_bone
    return "the apex of the lungs is below" if taper + ribs < UPSIDE_DOWN and max(taper, ribs) < 0.1 else None


def _impossible_size(lung: Volume) -> str | None:
    sections = [lung.array.sum(axis=axes) for axes in ((1, 2), (0, 2), (0, 1))]
    size_mm = np.array([np.count_nonzero(areas > 0.01 * areas.max()) for areas in sections]) * lung.geometry.spacing
    height, depth, width = size_mm
    ratio = height / max(width, 1.3 * depth)  # The depth stands in where there is one lung.
    shows_both_ends = sections[0][[0, -1]].max() < 0.35 * sections[0].max()
    is_too_flat = shows_both_ends and ratio < HEIGHT_TO_WIDTH[0]
    if is_too_flat or ratio > HEIGHT_TO_WIDTH[1] or (size_mm > MAX_LUNGS_MM).any():
        return f"no lungs are {height:.0f} mm high, {depth:.0f} mm deep and {width:.0f} mm wide"
    return None
