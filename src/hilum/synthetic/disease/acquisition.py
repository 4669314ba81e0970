"""What another protocol or scanner would make of the same chest."""

import random

import torch
import torch.nn.functional as F

from hilum.core.scan import AIR_HU
from hilum.synthetic.disease.chest import blur, chance, edge, log_uniform, offsets, smooth_noise

Pair = tuple[torch.Tensor, torch.Tensor]
"""Hounsfield units and the share of lung, both (D, H, W)."""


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
