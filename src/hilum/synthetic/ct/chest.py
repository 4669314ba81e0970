"""A chest CT with the maps that painting needs.

Tensors are (D, H, W) in canonical orientation, and positions are millimetres from the first voxel along those axes.
Sizes and places are drawn on the CPU, so painting on a GPU never waits for it.
"""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage

from hilum.core.vectors import unit
from hilum.core.volume import bounding_box

_FAR_MM = 20.0
_ANCHORS = 2000


@dataclass
class Chest:
    """A scan being painted.

    Attributes:
        lung: The share of each voxel that is lung: the label.
        space: The share that was lung before any painting.
        depth: Millimetres inside the lungs' surface; negative outside.
        wall: Hounsfield units of what lies around the lungs, without the dark blur that they cast on it.
        side: -1 near the right lung and 1 near the left.
        lung_points: Positions in the lungs, one to a row.
        dome_points: Positions on the diaphragm.
    """

    hounsfield: torch.Tensor
    lung: torch.Tensor
    space: torch.Tensor
    depth: torch.Tensor
    wall: torch.Tensor
    side: torch.Tensor
    lung_points: np.ndarray
    dome_points: np.ndarray
    spacing_mm: float

    @classmethod
    def survey(cls, hounsfield: np.ndarray, lung: np.ndarray, sides: np.ndarray, spacing_mm: float) -> Chest:
        """From a scan, its share of lung, and labels 1 (right) and 2 (left). It is stored in half precision."""
        mask = sides > 0
        box = bounding_box(mask, _FAR_MM / spacing_mm)
        depth = np.full(mask.shape, -_FAR_MM, np.float32)
        inside, outside = ndimage.distance_transform_edt(mask[box]), ndimage.distance_transform_edt(~mask[box])
        depth[box] = np.maximum(spacing_mm * (inside - outside + 0.5 - lung[box]), -_FAR_MM)
        around = (depth < -spacing_mm) & (hounsfield > -160)
        tissue, weight = (
            ndimage.uniform_filter(values[box].astype(np.float32), 5)
            for values in (np.clip(hounsfield, -120, 70) * around, around)
        )
        is_airway = (hounsfield < -700) & (depth < -2.5)
        is_blurred = ((depth > -2.5) | ((depth > -8) & (hounsfield < -140))) & ~is_airway
        wall = hounsfield.astype(np.float32)
        wall[box] = np.where(is_blurred[box], np.maximum(tissue / (weight + 1e-3), wall[box]), wall[box])
        side = np.sign(ndimage.uniform_filter((sides == 2) - (sides == 1).astype(np.float32), 9).round(4))
        return cls(
            hounsfield=_half(hounsfield),
            lung=_half(lung),
            space=_half(lung),
            depth=_half(depth),
            wall=_half(wall),
            side=_half(side),
            lung_points=_some(np.argwhere(mask)) * spacing_mm,
            dome_points=_some(_domes(mask)) * spacing_mm,
            spacing_mm=spacing_mm,
        )

    def window(self, start: int, stop: int, device: torch.device) -> Chest:
        """A float32 copy of some slices, to paint on."""
        shift = np.array([start * self.spacing_mm, 0, 0])
        maps = {name: value[start:stop].to(device, torch.float32, copy=True) for name, value in self._maps().items()}
        return replace(self, **maps, lung_points=self.lung_points - shift, dome_points=self.dome_points - shift)

    def to(self, device: torch.device) -> Chest:
        return replace(self, **{name: value.to(device) for name, value in self._maps().items()})

    def _maps(self) -> dict:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, torch.Tensor)}

    def point_in_lung(self) -> np.ndarray:
        return self.lung_points[random.randrange(len(self.lung_points))]

    def point_at_level(self, direction: Sequence[float], share: float) -> np.ndarray:
        """A point that has that share of the lungs behind it, going in `direction`."""
        order = np.argsort(self.lung_points @ np.asarray(direction))
        return self.lung_points[order[int(len(order) * share)]]

    def point_on_dome(self) -> np.ndarray:
        return self.dome_points[random.randrange(len(self.dome_points))]

    def offsets(self, origin: Sequence[float] | np.ndarray) -> list[torch.Tensor]:
        """Millimetres from `origin` along each axis, as three tensors that broadcast to the volume."""
        return offsets(self.depth, origin, self.spacing_mm)

    def plane(self, origin: np.ndarray, normal: Sequence[float] | np.ndarray) -> torch.Tensor:
        """Signed millimetres from a plane."""
        up, back, left = (offset * float(part) for offset, part in zip(self.offsets(origin), unit(normal), strict=True))
        return up + back + left

    def ellipsoid(self, centre: np.ndarray, radii: Sequence[float] | np.ndarray) -> torch.Tensor:
        """Roughly the millimetres inside an ellipsoid; negative outside."""
        up, back, left = ((offset / float(r)) ** 2 for offset, r in zip(self.offsets(centre), radii, strict=True))
        return (1 - (up + back + left).sqrt()) * float(np.mean(radii))

    def noise(self, scale_mm: float) -> torch.Tensor:
        return smooth_noise(self.depth, scale_mm / self.spacing_mm)

    def one_side(self, sign: int | None = None) -> torch.Tensor:
        """1 in and around one lung, by default either."""
        return (self.side == (sign or random.choice((-1, 1)))).float()

    def side_of(self, point: np.ndarray) -> torch.Tensor:
        return self.one_side(1 if point[2] > self.lung_points[:, 2].mean() else -1)

    def fill(self, opacity: torch.Tensor, hounsfield: torch.Tensor | float, is_lung: bool = True) -> None:
        """Replace that share of the lungs' content, right up to the pleura, so that no dark rim gives it away."""
        filled = self.wall + self.space * (hounsfield - self.wall)
        self.hounsfield = self.hounsfield.lerp(filled, opacity)
        if not is_lung:
            self.lung = self.lung * (1 - opacity)

    def tissue(self, low: float, high: float, mottle: float = 12.0) -> torch.Tensor:
        """Hounsfield units of a tissue whose mean lies between two values, with some texture."""
        grain = torch.randn_like(self.depth) * random.uniform(3, 14)
        return random.uniform(low, high) + self.noise(random.uniform(6, 30)) * random.uniform(0, mottle) + grain


def offsets(like: torch.Tensor, origin: Sequence[float] | np.ndarray, step: float = 1.0) -> list[torch.Tensor]:
    """Distances from `origin` along each axis, as three tensors that broadcast to `like`."""
    shapes = ((-1, 1, 1), (1, -1, 1), (1, 1, -1))
    return [
        (torch.arange(size, device=like.device) * step - float(at)).view(shape)
        for size, at, shape in zip(like.shape, origin, shapes, strict=True)
    ]


def chance(probability: float) -> bool:
    return random.random() < probability


def log_uniform(low: float, high: float) -> float:
    return low * (high / low) ** random.random()


def edge(millimetres: torch.Tensor, width_mm: float = 2.0) -> torch.Tensor:
    """0 to 1 across the zero level of a distance."""
    return (millimetres / width_mm + 0.5).clamp_(0, 1)


def smooth_noise(like: torch.Tensor, scale: float) -> torch.Tensor:
    """Random values of about unit variance that change over `scale` voxels."""
    shape = [int(size / scale) + 4 for size in like.shape]
    # Smoothing the control points hides their grid.
    coarse = F.avg_pool3d(torch.randn(1, 1, *shape, device=like.device), 2, stride=1) * 3.8
    return F.interpolate(coarse, like.shape, mode="trilinear", align_corners=True)[0, 0]


def blur(values: torch.Tensor, axes: Sequence[int] = (0, 1, 2)) -> torch.Tensor:
    """A 1-2-1 filter along some axes."""
    for axis in axes:
        last = values.shape[axis] - 1
        padded = torch.cat([values.narrow(axis, 0, 1), values, values.narrow(axis, last, 1)], axis)
        values = values.lerp(padded.narrow(axis, 0, last + 1).lerp(padded.narrow(axis, 2, last + 1), 0.5), 0.5)
    return values


def _half(values: np.ndarray) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.half)


def _domes(mask: np.ndarray) -> np.ndarray:
    """The lowest lung voxel of the columns that reach down to the diaphragm but not into its recesses."""
    columns = np.argwhere(mask.any(axis=0))
    lowest = mask.argmax(axis=0)[tuple(columns.T)]
    low, high = np.percentile(lowest, (25, 70))
    return np.column_stack([lowest, columns])[(lowest >= np.floor(low)) & (lowest <= np.ceil(high))]


def _some(points: np.ndarray) -> np.ndarray:
    return points[np.random.default_rng(0).integers(len(points), size=_ANCHORS)]
