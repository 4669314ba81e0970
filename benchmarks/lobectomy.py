"""A chest after a lobectomy, made from a whole one: a lobe is taken out, and the others fan out into its room."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from hilum.chest.geometry.filters import dilate
from hilum.chest.geometry.grid import points_of, resize_field
from hilum.chest.geometry.skeleton import NamedTree
from hilum.chest.lobes.division import MIDDLE_LOBE
from hilum.core.volume import Volume

SIDE_OF_LOBE = np.array([0, 1, 1, 1, 2, 2], np.uint8)
SOFT_TISSUE_HU = 30
SECTORS = 36


@dataclass(frozen=True)
class Fan:
    """A lung seen from the side, as a fan about its hilum. One sector folds up, and the others spread.

    Places in that view are complex numbers, back + i up, from the hilum and turned so that the sector faces 0.

    Attributes:
        trunk: (N, 3) points of the trachea and the main bronchi, which stay where they are.
        outline: How far the lung reaches in each of `SECTORS` directions.
    """

    hilum: np.ndarray
    trunk: np.ndarray
    facing: complex
    half_angle: float
    outline: np.ndarray

    @classmethod
    def of(cls, lobe: np.ndarray, lung: np.ndarray, trunk: np.ndarray) -> Fan:
        """From (N, 3) LPS points of the lobe that goes, of all its lung, and of the central airways."""
        hilum = trunk[np.argmax(trunk[:, 0] * np.sign(lung[:, 0].mean() - trunk[:, 0].mean()) - trunk[:, 2])]
        going, places = ((points - hilum)[:, 1:] @ [1, 1j] for points in (lobe, lung))
        facing = np.exp(1j * np.angle(going.mean()))
        outline = np.full(SECTORS, 30.0)
        np.maximum.at(outline, (np.angle(places / facing) / 2 / np.pi * SECTORS // 1).astype(int), np.abs(places))
        outer = going[np.abs(going) > np.quantile(np.abs(going), 0.4)]
        half_angle = min(np.quantile(np.abs(np.angle(outer / facing)), 0.97), np.pi / 2)
        return cls(hilum, trunk, facing, half_angle, ndimage.gaussian_filter1d(outline, 2, mode="wrap"))

    def moved(self, points: np.ndarray, room_left: float, *, back: bool = False) -> np.ndarray:
        """Where (N, 3) points go as the sector folds to the share `room_left`, or about where they come from."""
        places = (points - self.hilum)[:, 1:] @ [1, 1j] / self.facing
        angles, radii = np.angle(places), np.abs(places)
        knots = [[0, self.half_angle * share, np.pi] for share in (1, room_left)]
        spread = np.sign(angles) * np.interp(np.abs(angles), knots[back], knots[not back])
        clearance = KDTree(self.trunk).query(points)[0]
        middle = self.trunk[self.trunk[:, 2].argmax(), 0]
        aside = (points[:, 0] - middle) / (self.hilum[0] - middle)
        free = np.clip((clearance - 4) / (8 + 0.3 * radii), 0, 1) * np.clip(2 * aside, 0, 1)
        turned = angles + free * (spread - angles)
        sectors = (np.arange(SECTORS) + 0.5) * 2 * np.pi / SECTORS
        before, after = (np.interp(at, sectors, self.outline, period=2 * np.pi) for at in (angles, turned))
        # Bronchi do not stretch, so it is the outer lung that makes up the difference.
        places = (
            (radii + (after - before) * np.clip(radii / before, 0, 1) ** 2 * 0.6) * np.exp(1j * turned) * self.facing
        )
        return np.c_[points[:, 0], self.hilum[1] + places.real, self.hilum[2] + places.imag]


def remove_lobe(
    ct: Volume, lobes: np.ndarray, airways: NamedTree, lobe: int, room_left: float = 0.2, stump_mm: float = 4.0
) -> tuple[Volume, Volume]:
    """The CT and the lobes, on the working grid, without `lobe`.

    The room that is left holds soft tissue, as a raised diaphragm and a shifted heart would, and keeps the lobe's
    label. That of the middle lobe lies between the others, and holds lung without vessels.
    """
    tree, own = airways.skeleton, airways.served("lobe") == lobe
    cut_off = tree.forest.spread(tree.steps * own) > stump_mm
    gone, kept = (tree.graph.paint(nodes[tree.owners]) > 0 for nodes in (cut_off, ~cut_off))
    hounsfield = ct.array.copy()
    hounsfield[(lobes == lobe) & ~kept | dilate(gone, 2) & ~dilate(kept, 1) | gone] = SOFT_TISSUE_HU
    if lobe == MIDDLE_LOBE:
        hounsfield[(lobes == lobe) & ~dilate(kept, 6)] = np.median(ct.array[lobes == lobe])

    sample = ct.with_array(lobes).crop((slice(None, None, 4),) * 3)
    masks = sample.array == lobe, SIDE_OF_LOBE[sample.array] == SIDE_OF_LOBE[lobe]
    trunk = tree.points[airways.labels <= airways.spec["bronchus intermedius"].value]
    fan = Fan.of(points_of(masks[0], sample.geometry), points_of(masks[1], sample.geometry), trunk)
    coarse = ct.geometry.respaced(3.0)
    cells = points_of(np.ones(coarse.shape, bool), coarse)
    shifts = ct.geometry.to_index(fan.moved(cells, room_left, back=True)) - ct.geometry.to_index(cells)
    up, back = (resize_field(shift.astype(np.float32).reshape(coarse.shape), lobes.shape) for shift in shifts.T[:2])
    rows, columns = np.indices(lobes.shape[:2], np.float32)

    def warped(array: np.ndarray, interpolation: int, outside: int) -> Volume:
        planes = [
            cv2.remap(plane, columns + back[..., x], rows + up[..., x], interpolation, borderValue=outside)
            for x, plane in enumerate(np.moveaxis(array, 2, 0))
        ]
        return ct.with_array(np.stack(planes, axis=2))

    return warped(hounsfield, cv2.INTER_CUBIC, SOFT_TISSUE_HU), warped(lobes, cv2.INTER_NEAREST, 0)
