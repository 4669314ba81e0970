"""Gives a chest another build, pose and breath."""

import random

import numpy as np
import torch
import torch.nn.functional as F
from scipy.spatial.transform import Rotation

from hilum.core.scan import AIR_HU
from hilum.synthetic.disease.chest import Chest, chance, log_uniform, smooth_noise

_COARSE = 6
"""Displacements are worked out at every sixth voxel and interpolated."""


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
