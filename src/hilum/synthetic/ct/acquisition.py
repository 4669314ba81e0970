"""What another build, pose, breath, protocol or scanner would make of the same chest."""

import random

import numpy as np
import torch
import torch.nn.functional as F
from scipy.spatial.transform import Rotation

from hilum.core.scan import AIR_HU
from hilum.synthetic.ct.chest import Chest, blur, chance, edge, log_uniform, offsets, smooth_noise

Pair = tuple[torch.Tensor, torch.Tensor]
"""Hounsfield units and the share of lung, both (D, H, W)."""

_COARSE = 6
"""Displacements are worked out at every sixth voxel and interpolated."""


def rescan(hounsfield: torch.Tensor, lung: torch.Tensor, spacing_mm: float) -> Pair:
    """Vary contrast, metal, slice thickness, motion, kernel, noise and field of view."""
    if chance(0.7):
        hounsfield = _vary_contrast(hounsfield, lung)
    if chance(0.12):
        hounsfield = _add_metal(hounsfield, lung)
    if chance(0.3):
        hounsfield, lung = _thicken(torch.stack([hounsfield, lung]), log_uniform(3, 10) / spacing_mm)
    if chance(0.12):
        # Breathing, in a planning or PET scan.
        hounsfield, lung = (blur(blur(values, (0, 1)), (0, 1, 2)) for values in (hounsfield, lung))
    # Mostly sharper, which also gives back what the deformation's interpolation took.
    hounsfield = hounsfield + (hounsfield - blur(hounsfield, (1, 2))) * random.uniform(-0.4, 1.3)
    if chance(0.5):
        hounsfield = hounsfield + (hounsfield - blur(hounsfield, (0,))) * random.uniform(0, 0.8)
    grain = torch.randn_like(hounsfield)
    if chance(0.4):
        grain = blur(grain, random.choice([(0,), (2,), (1, 2)])) * 1.6
    hounsfield = hounsfield * random.gauss(1, 0.015) + random.gauss(0, 7) + grain * log_uniform(2, 50)
    seen = _field_of_view(hounsfield, spacing_mm)
    return ((hounsfield - AIR_HU) * seen).clamp(0, 4095) + AIR_HU, lung * seen


def deform(
    chest: Chest, centre: np.ndarray, shape: tuple[int, ...], missing_side: int = 0
) -> tuple[torch.Tensor, torch.Tensor]:
    """Hounsfield units and the share of lung on a warped grid of `shape` around `centre`.

    Args:
        missing_side: -1 or 1 draws the mediastinum and diaphragm towards a missing right or left lung.
    """
    device = chest.depth.device
    lines = [torch.linspace(-0.5, 0.5, size // _COARSE + 2) * (size - 1) * chest.spacing_mm for size in shape]
    points = torch.stack(torch.meshgrid(*lines, indexing="ij"), dim=-1) @ _pose().T + _tensor(centre)
    step_mm = _COARSE * chest.spacing_mm
    for scale_mm, size_mm in ((120, 10), (40, 3)):
        field = torch.stack([smooth_noise(points[..., 0], scale_mm / step_mm) for _ in range(3)], dim=-1)
        points = points + field * random.uniform(0.2, 1) * size_mm
    points = _move_organs(points, chest, missing_side)
    extent = (_tensor(np.array(chest.depth.shape)) - 1).clamp(min=1) * chest.spacing_mm
    coarse = (2 * points / extent - 1).flip(-1).permute(3, 0, 1, 2)[None].contiguous()
    # From pinned memory, the copy does not wait for the GPU.
    coarse = (coarse.pin_memory() if device.type == "cuda" else coarse).to(device, non_blocking=True)
    grid = F.interpolate(coarse, shape, mode="trilinear", align_corners=True).permute(0, 2, 3, 4, 1)
    warped = F.grid_sample(torch.stack([chest.hounsfield - AIR_HU, chest.lung])[None], grid, align_corners=True)[0]
    return warped[0] + AIR_HU, warped[1]


def _vary_contrast(hounsfield: torch.Tensor, lung: torch.Tensor) -> torch.Tensor:
    """Fade or strengthen contrast medium, bone and fat, and let some soft tissue around the lungs enhance."""
    gain = (random.uniform(-0.9, 0.6) + smooth_noise(hounsfield, 30) * 0.2).clamp(min=-0.9)
    hounsfield = hounsfield + (hounsfield - 50).clamp(0, 250) * gain
    if chance(0.3):
        # A wasted or oedematous patient has no fat planes to tell the organs apart.
        fat = edge(blur(hounsfield) + 170, 60) * (1 - lung)
        hounsfield = hounsfield + fat * (20 - hounsfield).clamp(0, 130) * random.uniform(0.3, 0.9)
    if chance(0.35):
        organs = edge(smooth_noise(hounsfield, random.uniform(10, 30)) - random.uniform(0, 1), 0.3) * (1 - lung)
        hounsfield = hounsfield + organs * edge(blur(hounsfield) - 5, 40) * log_uniform(20, 250)
    return hounsfield


def _add_metal(hounsfield: torch.Tensor, lung: torch.Tensor) -> torch.Tensor:
    """An implant or a lead, with the streaks that it casts across its slices."""
    up, back, left = offsets(hounsfield, [size * random.uniform(0.25, 0.75) for size in hounsfield.shape])
    distance, angle = torch.hypot(back, left), torch.atan2(back, left)
    level = edge(random.uniform(3, 30) - up.abs())
    rays = sum(
        (angle * 2 * random.randint(2, 20) + up * random.gauss(0, 0.3) + random.random() * 6).sin() for _ in range(4)
    )
    streaks = rays * random.uniform(60, 350) / (1 + distance / 5)
    return hounsfield + level * (streaks + 3000 * edge(random.uniform(1, 4) - distance, 1) * (1 - lung))


def _thicken(maps: torch.Tensor, factor: float) -> torch.Tensor:
    """Average (C, D, H, W) into thick slices and interpolate them back, as preprocessing would."""
    columns = maps.flatten(2)[None]
    thick = F.interpolate(columns, (max(1, round(maps.shape[1] / factor)), columns.shape[-1]), mode="area")
    return F.interpolate(thick, columns.shape[2:], mode="bilinear").view(maps.shape)


def _field_of_view(like: torch.Tensor, spacing_mm: float) -> torch.Tensor:
    """1 where the scanner looked: some of the slices, and a circle within them."""
    depth, height, width = like.shape
    up, back, left = offsets(like, [0, height / 2 + random.gauss(0, 8), width / 2 + random.gauss(0, 8)])
    radius_mm = random.triangular(80, 200, 170) if chance(0.25) else 1000
    start, stop = 0.0, float(depth)
    if chance(0.18):
        length = log_uniform(0.06, 0.9) * depth
        start = random.choice([0, depth - length, random.uniform(0, depth - length)])
        stop = start + length
    return edge(radius_mm / spacing_mm - torch.hypot(back, left), 1) * ((up >= start) & (up < stop))


def _pose() -> torch.Tensor:
    """From the new grid's millimetres to the source's."""
    angles = np.random.normal(0, (7, 4, 4)) * (3 if chance(0.05) else 1)
    zoom = (log_uniform(1.2, 2.0) if chance(0.04) else log_uniform(0.85, 1.17)) * np.exp(np.random.normal(0, 0.08, 3))
    zoom[2] *= -1 if chance(0.3) else 1
    return _tensor(Rotation.from_rotvec(angles, degrees=True).as_matrix() * zoom)


def _move_organs(points: torch.Tensor, chest: Chest, missing_side: int) -> torch.Tensor:
    middle = chest.lung_points.mean(axis=0)
    heart = np.array([np.median(chest.dome_points[:, 0]) + 35, middle[1] - 30, middle[2] + 15])
    if chance(0.4):
        points = points - (points - _tensor(heart)) * _bump(points, heart, (55, 50, 60)) * random.uniform(-0.15, 0.45)
    if chance(0.5):
        dome = chest.point_on_dome()
        points = points - _bump(points, dome, (70, 65, 55)) * _tensor(np.array([random.uniform(-20, 50), 0, 0]))
    if missing_side and chance(0.75):
        shift = random.uniform(15, 60) * missing_side
        points = points - _bump(points, middle - (0, 30, 0), (130, 55, 70)) * _tensor(np.array([0, 0, shift]))
        hollow = middle + np.array([0, 0, 75 * missing_side])
        points = points + (points - _tensor(hollow)) * _bump(points, hollow, (100, 80, 55)) * random.uniform(0, 0.7)
    elif chance(0.3):
        points = points - _bump(points, middle - (0, 25, 0), (110, 55, 60)) * _tensor(np.random.normal(0, (1, 6, 16)))
    return points


def _bump(points: torch.Tensor, centre: np.ndarray, sigma_mm: tuple[float, ...]) -> torch.Tensor:
    return (-0.5 * ((points - _tensor(centre)) / torch.tensor(sigma_mm)).square().sum(dim=-1, keepdim=True)).exp()


def _tensor(values: np.ndarray) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.float32)
