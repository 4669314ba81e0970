"""Whether a chest lies as its header says, and whether it is reversed."""

from dataclasses import dataclass
from functools import cached_property

import cc3d
import cv2
import numpy as np
from scipy import ndimage

from hilum.chest.geometry.filters import dilate, largest_near, resize_planes, smallest_near, smooth
from hilum.chest.lungs.coarse_grid import BODY_HU
from hilum.core.errors import RefusedError
from hilum.core.scan import Coverage
from hilum.core.vectors import unit
from hilum.core.volume import Volume, bounding_box

# Whether a scan's header agrees with the chest in it: which way is up, which is the back, and how large it is.
#
# A refusal needs several cues that agree, so a scan that shows too little for them passes.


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


# Whether the heart, the aorta and the bronchi lie the usual way round.
#
# Each cue is positive in the usual chest, negative in its mirror image, and 0 where the scan does not show it. They are
# measured in a chest that is straightened along its spine, rolled onto its back and grown to an adult's size.


PIXEL_MM = 2.0
FRONT, BACK, SIDE = 80, 16, 50
"""Pixels of the straightened chest around the spine, which lies in row `FRONT` and column `SIDE`."""
ADULT_HALF_WIDTH_MM = 125.0


def is_reversed(cage: Cage, lungs: Volume, ct: Volume) -> bool:
    """Whether two of the three are reversed. Disease shifts the heart, so it weighs least and alone may dissent."""
    heart, aorta, bronchi = situs_cues(cage, lungs, ct)
    aorta_and_bronchi = aorta < -0.35 and bronchi < -0.5 and heart < 2 and aorta + bronchi + 0.3 * max(heart, -1) < -1.4
    aorta_and_heart = aorta < -1.6 and heart < -0.3 and bronchi < 0.5
    bronchi_and_heart = bronchi < -1.5 and heart < -0.5 and aorta < 0
    return aorta_and_bronchi or aorta_and_heart or bronchi_and_heart


def situs_cues(cage: Cage, lungs: Volume, ct: Volume) -> tuple[float, float, float]:
    """Of the heart, the aorta and the bronchi, in a canonical scan. Most whole chests have 0.5 to 2.5."""
    if cage.spine is None:
        return 0.0, 0.0, 0.0
    lung, values = _straightened(cage, cage.spine, lungs, ct)
    return _heart(lung), _aorta(lung, values), _bronchi(lung, values)


def _straightened(cage: Cage, spine: np.ndarray, lungs: Volume, ct: Volume) -> tuple[np.ndarray, np.ndarray]:
    """The lung mask and the Hounsfield units around the spine."""
    bone = ndimage.gaussian_filter(cage.bone, (5, 4, 3), mode="constant")
    bone *= np.hypot(*(np.indices(bone.shape[1:]) - spine[:, None, None])) <= 9
    peaks = np.array(np.unravel_index(bone.reshape(len(bone), -1).argmax(axis=1), bone.shape[1:]), float)
    path = np.column_stack([range(len(bone)), *ndimage.gaussian_filter1d(peaks, 2, mode="nearest")])
    levels, rows, columns = ct.geometry.to_index(cage.lung.geometry.to_patient(path)).T
    roll = _roll(cage, path)
    turn = np.array([[np.cos(roll), np.sin(roll)], [-np.sin(roll), np.cos(roll)]])
    beside = (np.argwhere(cage.lung.array.any(axis=0)) - spine) * cage.lung.geometry.spacing[1:] @ turn[::-1, 0]
    scale = np.clip(np.abs(beside).max() / ADULT_HALF_WIDTH_MM, 0.4, 1)
    turn *= scale * PIXEL_MM / ct.geometry.spacing[:0:-1, None]
    slices = bounding_box(lungs.array)[0]
    planes = []
    for index in np.arange(slices.start, slices.stop, scale * PIXEL_MM / ct.geometry.spacing[0]).astype(int):
        centre = np.array([np.interp(index, levels, columns), np.interp(index, levels, rows)])
        to_scan = np.column_stack([turn, centre - turn @ (SIDE, FRONT)])
        pair = cv2.merge([(lungs.array[index] > 0).astype(np.float32), ct.array[index].astype(np.float32)])
        size, flags = (2 * SIDE + 1, FRONT + BACK), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        planes.append(cv2.warpAffine(pair, to_scan, size, flags=flags, borderValue=(0, -1000)))
    lung, values = np.moveaxis(np.array(planes), -1, 0)
    return lung > 0.5, values


def _roll(cage: Cage, path: np.ndarray) -> float:
    """The angle of the line through the spine about which the ribs are most alike; in doubt, a small one."""
    where = np.argwhere(cage.bone > 0.2)
    down, across = (where - path[where[:, 0]])[:, 1:].T
    ribs, _, _ = np.histogram2d(np.hypot(down, across), np.arctan2(across, down), (14, 180), ((4, 32), (-np.pi, np.pi)))
    ribs = np.sqrt(ndimage.gaussian_filter(ribs, (0.7, 2), mode=("constant", "wrap")))
    likeness = [(ribs * np.roll(ribs[:, ::-1], shift, axis=1)).sum() for shift in range(-50, 51)]
    return float(np.radians(np.argmax(likeness * (1 - 0.1 * np.linspace(-1, 1, 101) ** 2)) - 50))


def _heart(lung: np.ndarray) -> float:
    """In the front of the chest, the left lung begins further from the midline than the right."""
    front = lung[:, FRONT - 60 : FRONT - 25]
    halves = front[..., SIDE::-1], front[..., SIDE:]
    right, left = (np.where(half.any(axis=2), half.argmax(axis=2), SIDE) * PIXEL_MM for half in halves)
    beside_heart = (np.minimum(right, left) < 60) & (right + left > 70)
    return float((left - right)[beside_heart].mean() / 25) if np.count_nonzero(beside_heart) > 200 else 0.0


def _aorta(lung: np.ndarray, values: np.ndarray) -> float:
    """An even disc of blood, with fat or lung around it, runs down in front of the spine and to its left."""
    below = np.cumsum(lung.sum(axis=(1, 2)))
    levels = np.searchsorted(below, below[-1] * np.linspace(0.35, 0.85, 14))
    slabs = [values[max(level - 1, 0) : level + 2].mean(axis=0) for level in levels]
    planes = np.array([cv2.GaussianBlur(slab, (3, 3), 0.7) for slab in slabs])
    around = np.exp(2j * np.pi * np.arange(16) / 16)

    def at(offset: complex) -> np.ndarray:
        row, column = FRONT + round(offset.imag), SIDE + round(offset.real)
        return planes[:, row - 30 : row + 2, column - 25 : column + 26]

    centre, discs = at(0), []
    for radius in (4.5, 5.5, 6.5, 7.5, 9):
        inner, outer = (np.array([at(ring * way) for way in around]) for ring in (radius - 1.2, radius + 1.5))
        edge = ((np.minimum(inner, centre) - outer) / 80).clip(0, 1).mean(axis=0)
        uneven = (np.abs(inner - centre) / (100 + 0.3 * centre.clip(0))).clip(0, 1).mean(axis=0)
        discs.append((edge - uneven) * (centre > 0) * min(radius / 6, 1))
    tube = np.median(ndimage.maximum_filter(np.max(discs, axis=0).clip(0), (1, 5, 5)), axis=0)
    # The vertebra's own discs cancel, and those far to the side are the hilum's.
    one_sided = (tube - tube[:, ::-1])[:, 28:] * np.linspace(3, 0, 23).clip(0, 1)
    return float((one_sided.max() + one_sided.min()) / 0.3)


def _bronchi(lung: np.ndarray, values: np.ndarray) -> float:
    """The left main bronchus runs further to its side than the right one and the bronchus intermedius do."""
    box = np.s_[::-1, FRONT - 60 : FRONT + 5]
    pieces = cc3d.connected_components((values[box] < -500) & ~dilate(lung, 1)[box], connectivity=6)
    heights = np.array([0, *(piece[0].stop - piece[0].start for piece in ndimage.find_objects(pieces))])
    heights[pieces[:, 0]] = 0  # The air in front of the patient.
    tree = (pieces == heights.argmax()).any(axis=1)
    tree = tree[tree.any(axis=1)]
    right, left = tree.argmax(axis=1), tree.shape[1] - 1 - tree[:, ::-1].argmax(axis=1)
    is_forked = ndimage.binary_opening(left - right > tree.sum(axis=1), np.ones(4)) & (left - right > 12)
    if heights.max() < 15 or not is_forked.any():
        return 0.0
    fork = is_forked.argmax()
    carina = (left + right)[max(fork - 6, 0) : fork + 1].mean() / 2
    to_left, to_right = left[fork : fork + 20].max() - carina, carina - right[fork : fork + 20].min()
    return float((to_left - to_right) * PIXEL_MM / 12) if min(to_left, to_right) * PIXEL_MM >= 14 else 0.0
