"""Training batches for the anatomy network: cubes of labelled scans, turned, diseased and scanned worse."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from scipy.spatial.transform import Rotation

from hilum.synthetic.ct.chest import blur, chance, edge, log_uniform, smooth_noise

THIN_MM = 1.6
THICK_SCAN_ODDS = 0.25
"""Against a thin scan's 1: a thick one cannot be turned, and its labels miss much."""
CENTRELINE_WEIGHT = 12


@dataclass(frozen=True)
class LabelledChest:
    """A scan on the working grid.

    Attributes:
        targets: (D, H, W, 3) int8 for airways, fissures and vessels, as `centreline_loss` takes them.
        slice_mm: The step between the slices that were scanned.
    """

    hounsfield: np.ndarray
    lung: np.ndarray
    targets: np.ndarray
    slice_mm: float

    @cached_property
    def anchors(self) -> tuple[list[np.ndarray], list[float]]:
        """Flat indices to cut cubes around, and the odds of each kind: centrelines, fissures, lung and anything."""
        kinds = self.targets[..., 0] == CENTRELINE_WEIGHT, self.targets[..., 1] > 0, self.lung, self.hounsfield < -500
        places = [np.flatnonzero(kind) for kind in kinds]
        odds = [odds * bool(len(found)) for odds, found in zip((0.66, 0.2, 0.1, 0.04), places, strict=True)]
        return [found[:: len(found) // 20_000 + 1].copy() for found in places], odds


class PatchBatches:
    """Endless batches of `image` and `label`, each cube `size` voxels wide."""

    def __init__(self, chests: Sequence[LabelledChest], size: int, batch_size: int) -> None:
        self.chests, self.size, self.batch_size = chests, size, batch_size

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        odds = [1 if chest.slice_mm < THIN_MM else THICK_SCAN_ODDS for chest in self.chests]
        while True:
            images, labels = zip(*map(self._patch, random.choices(self.chests, odds, k=self.batch_size)), strict=True)
            yield {"image": torch.stack(images)[:, None], "label": torch.stack(labels)}

    def _patch(self, chest: LabelledChest) -> tuple[torch.Tensor, torch.Tensor]:
        hounsfield, lumen, lung, targets = _cut(chest, self.size)
        if chance(0.15):
            hounsfield = _paint_cysts(hounsfield, lung * (1 - edge(blur(blur(lumen)) - 0.03, 0.05)))
        if chance(0.35):
            hounsfield = hounsfield.lerp(hounsfield.clamp(min=30), lung * (1 - lumen) * log_uniform(0.03, 0.35))
        if chance(0.25):
            opacity = _opacity(hounsfield) * lung * (1 - lumen)
            tissue = random.uniform(10, 70) + torch.randn_like(opacity) * 15
            hounsfield = hounsfield.lerp(hounsfield.maximum(tissue), opacity)
            targets[1] *= (opacity < 0.5) | (targets[1] < 0)
            targets[2] = torch.where(opacity > 0.85, -1, targets[2] * ((opacity < 0.65) | (targets[2] < 0)))
        return _rescan(hounsfield, chest.slice_mm < THIN_MM), targets


def _cut(chest: LabelledChest, size: int) -> tuple[torch.Tensor, ...]:
    """Hounsfield units, the shares of lumen and lung, and the targets, in a cube of any pose and a little any size."""
    thin, shape = chest.slice_mm < THIN_MM, np.array(chest.lung.shape)
    centre = np.unravel_index(random.choice(random.choices(*chest.anchors)[0]), shape) + np.random.uniform(-12, 12, 3)
    turn = np.random.normal(0, 0.25 * thin, 3) + np.array([random.uniform(-np.pi, np.pi), 0, 0])
    rotation = Rotation.from_quat(np.random.normal(size=4)) if thin and chance(0.5) else Rotation.from_rotvec(turn)
    zoom = log_uniform(0.85, 1.4 if thin else 1.1) * np.exp(np.random.normal(0, 0.08, 3))
    pose = np.diag(zoom) @ rotation.as_matrix() * np.random.choice((-1, 1), 3)
    line = torch.arange(size) - (size - 1) / 2
    points = torch.cartesian_prod(line, line, line) @ torch.tensor(pose.T).float() + torch.tensor(centre).float()
    points = points.clamp(torch.zeros(3), torch.tensor(shape - 1.0).float())
    nearest = np.ravel_multi_index(tuple(points.round().long().numpy().T), tuple(shape))
    low, high = points.amin(dim=0).floor(), points.amax(dim=0).ceil()
    box = tuple(slice(int(start), int(stop) + 1) for start, stop in zip(low, high, strict=True))
    maps = torch.from_numpy(np.stack([chest.hounsfield[box], chest.targets[box][..., 0] > 0], dtype=np.float32))
    grid = (2 * (points - low) / (high - low).clamp(min=1) - 1).flip(-1).view(1, size, size, size, 3)
    hounsfield, lumen = F.grid_sample(maps[None], grid, align_corners=True)[0]
    lung = torch.from_numpy(chest.lung.take(nearest)).view(lumen.shape).float()
    targets = torch.from_numpy(chest.targets.reshape(-1, 3).take(nearest, axis=0)).T.reshape(3, *lumen.shape).float()
    return hounsfield, lumen, edge(blur(lung) - 0.2, 0.4), targets


def _opacity(like: torch.Tensor) -> torch.Tensor:
    """Ground glass or consolidation, even or mottled, with pockets of air that are no bronchi."""
    field = smooth_noise(like, random.uniform(8, 30)) + smooth_noise(like, 3) * random.uniform(0, 0.5)
    opacity = edge(field + random.uniform(-1, 1.2), log_uniform(0.2, 2)) * min(random.uniform(0.25, 1.4), 1)
    if chance(0.5):
        opacity *= 1 - edge(smooth_noise(like, random.uniform(1.5, 4)) - random.uniform(0.5, 2), 1.5) * random.random()
    return opacity


def _paint_cysts(hounsfield: torch.Tensor, where: torch.Tensor) -> torch.Tensor:
    """Emphysema, or with walls, cysts and honeycombing."""
    field = smooth_noise(hounsfield, log_uniform(3, 12)) - random.uniform(0.3, 1.6)
    walls = (-((field / random.uniform(0.15, 0.4)) ** 2)).exp() * max(random.uniform(-200, 500), 0)
    holes = edge(field, 0.4) * where * (hounsfield < -500)
    return hounsfield.lerp(torch.randn_like(field) * 10 - random.uniform(930, 1000), holes) + walls * where


def _rescan(hounsfield: torch.Tensor, thin: bool) -> torch.Tensor:
    """Motion, another kernel, thicker slices and noise; then back to 1 mm, as the working grid would have it."""
    if chance(0.12):
        shift = [random.randint(-2, 2) for _ in range(3)]
        ghosts = hounsfield.roll(shift, (0, 1, 2)) + hounsfield.roll([-step for step in shift], (0, 1, 2))
        hounsfield = hounsfield.lerp(ghosts / 2, random.uniform(0.2, 0.55) * (1 if thin else 0.5))
    if thin and chance(0.25):
        hounsfield = blur(hounsfield.lerp(blur(hounsfield), random.random()), (1, 2))
    else:
        hounsfield = hounsfield.lerp(blur(hounsfield, (1, 2)), random.uniform(-1.5, 0.2))
    size = len(hounsfield)
    step = (random.uniform(1.5, 3.3) if chance(0.92) else random.uniform(3.3, 5)) if thin and chance(0.8) else 1
    count = round(size / step)
    if count < size:
        middles = (torch.arange(count)[:, None] + 0.5) * size / count - 0.5
        profiles = edge(step * random.uniform(0.35, 0.65) - (torch.arange(size) - middles).abs(), 1)
        hounsfield = torch.tensordot(F.normalize(profiles, p=1), hounsfield, 1)
    else:
        hounsfield = hounsfield.lerp(blur(hounsfield, (0,)), random.uniform(-0.8, 0))
    grain = torch.randn_like(hounsfield)
    grain = grain.lerp(blur(grain, (1, 2) if chance(0.7) else (random.choice((1, 2)),)), random.random())
    hounsfield = hounsfield + grain / grain.std() * random.uniform(0, 1) ** 2 * (90 if thin else 40)
    hounsfield = (hounsfield * random.gauss(1, 0.025) + random.gauss(0, 12)).clamp(min=random.uniform(-1080, -1000))
    return F.interpolate(hounsfield.view(1, 1, count, -1), (size, size * size), mode="bicubic").view(size, size, size)
