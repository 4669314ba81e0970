"""Whether the heart, the aorta and the bronchi lie the usual way round.

Each cue is positive in the usual chest, negative in its mirror image, and 0 where the scan does not show it. They are
measured in a chest that is straightened along its spine, rolled onto its back and grown to an adult's size.
"""

import cc3d
import cv2
import numpy as np
from scipy import ndimage

from hilum.chest.filters import dilate
from hilum.chest.posture import Cage
from hilum.core.volume import Volume, bounding_box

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
