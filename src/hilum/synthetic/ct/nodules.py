"""Nodules to paste into lungs: cut from real cubes, swelled from real sections, or painted. And what is no nodule."""

from __future__ import annotations

import random
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from scipy import ndimage

from hilum.synthetic.ct.chest import blur, chance, edge, log_uniform, offsets, smooth_noise

TISSUE_HU = 40
READER_MM = 0.5
"""Radiologists draw about this far outside a nodule's edge."""
LEAST_DENSITY = 0.08
"""A fainter nodule would vanish in another patient's lung, so it is made this dense."""


@dataclass(frozen=True)
class Stamp:
    """What a nodule adds to lung, in voxels of 1 mm around its middle.

    Attributes:
        maps: (D, H, W, 2): the share of air that it replaces, above 1 in calcium; and its outline.
        diameter_mm: Of a ball of its volume; 0 if it is no nodule.
        sharp: Whether it has yet to be blurred by the thickness of slices.
    """

    maps: np.ndarray
    diameter_mm: float
    sharp: bool

    @classmethod
    def of(cls, density: np.ndarray, mask: np.ndarray, sharp: bool) -> Stamp:
        middle = np.rint(ndimage.center_of_mass(mask if mask.any() else np.abs(density) + 1e-6)).astype(int)
        reach = np.abs(np.argwhere((np.abs(density) > 0.01) | (mask > 0)) - middle).max(initial=1) + 1
        maps = np.pad(np.stack([density, mask], axis=-1, dtype=np.float16), [(reach, reach)] * 3 + [(0, 0)])
        maps = maps[*(slice(at, at + 2 * reach + 1) for at in middle)].copy()
        return cls(maps, float(np.cbrt(6 / np.pi * mask.sum())), sharp)


def cut_out(hounsfield: np.ndarray, mask: np.ndarray, plain: bool = False) -> Stamp | None:
    """A real nodule, from 1 mm voxels. With `plain`, lung from beside it in its shape, so that seams tell nothing."""
    density = _density(hounsfield, mask, 1.0, plain)
    return None if density is None else Stamp.of(density, mask * (not plain), sharp=False)


def swell(hounsfield: np.ndarray, mask: np.ndarray, pixel_mm: float, plain: bool = False) -> Stamp | None:
    """A real nodule's largest section as a body, whose other sections are smaller and twisted. See `cut_out`."""
    density = _density(cv2.GaussianBlur(hounsfield, (0, 0), 0.35 / pixel_mm), mask, pixel_mm, plain)
    if density is None:
        return None
    drawn = (READER_MM + pixel_mm - ndimage.distance_transform_edt(~mask, pixel_mm)) / pixel_mm
    section, middle = np.dstack([density, drawn.clip(0, 1)]).astype(np.float32), np.argwhere(mask).mean(axis=0)
    half_height = np.sqrt(mask.sum() / np.pi) * pixel_mm * random.uniform(0.75, 1.15) + 1
    reach = int(max(np.linalg.norm(np.argwhere(mask) - middle, axis=1).max() * pixel_mm, half_height)) + 4
    like = torch.zeros((2 * reach + 1,) * 3)
    up, back, left = offsets(like, [reach] * 3)
    height = (up / half_height).abs()
    turn, widening = up / half_height * random.gauss(0, 0.6), (1 - height**2).clamp(min=0.08).rsqrt() / pixel_mm
    rows, columns = (
        ((along + smooth_noise(like, 2 + reach / 3) * height * half_height / 7) * widening + at).flatten(0, 1).numpy()
        for along, at in zip(
            (back * turn.cos() - left * turn.sin(), back * turn.sin() + left * turn.cos()), middle.tolist(), strict=True
        )
    )
    maps = cv2.remap(section, columns, rows, cv2.INTER_LINEAR).reshape(*like.shape, 2)
    inside = (half_height - up.abs()).numpy()
    body = maps[..., 0] * (inside / 2 + 0.25).clip(0, 1)
    return Stamp.of(body, (maps[..., 1] > 0.5) & (inside > 0) & (not plain), sharp=True)


def paint_nodule() -> Stamp:
    """Solid, part-solid, ground glass or cavitating; smooth, lobed or spiculated."""
    radius = log_uniform(1.9, 7) if chance(0.5) else random.uniform(5, 13)
    like = torch.zeros((2 * int(1.5 * radius) + 7,) * 3)
    depth = _lump(like, radius * np.exp(np.random.normal(0, 0.14, 3)), random.uniform(0, 0.22))
    kind = random.choices(
        ("solid", "part-solid", "ground glass", "cavity"), (5, 3, 3, 1) if radius > 4 else (3, 0, 1, 0)
    )[0]
    if kind in ("solid", "cavity"):
        density = edge(depth, 1) * random.uniform(0.9, 1.08)
        if radius > 4 and chance(0.4):
            strands = edge(0.25 - smooth_noise(like, 3).abs(), 0.3) * edge(smooth_noise(like, 4), 1)
            density = density.maximum(strands * edge(depth + radius / 4, radius / 2))
            depth = depth + blur(strands) * radius / 6
        if kind == "cavity":
            density -= edge(_lump(like, np.full(3, radius * random.uniform(0.3, 0.8)), 0.2), 1) * density * 1.05
        elif chance(0.12):
            density += edge(depth - radius * random.uniform(0, 0.6), 1) * random.uniform(0.2, 1)
    else:
        mottle = 1 + smooth_noise(like, random.uniform(1.5, 5)) * random.uniform(0, 0.35)
        fade = log_uniform(1, 1 + radius / 1.5)  # Readers draw around the faintest of it.
        density = edge(depth + 0.3 - 0.35 * fade, fade) * log_uniform(0.1, 0.55) * mottle.clamp(min=0)
        if kind == "part-solid":
            core = radius * random.uniform(0.2, 0.75)
            lump = _lump(like, np.full(3, core), random.uniform(0, 0.3), np.random.normal(0, (radius - core) / 2.5, 3))
            density = density.maximum(edge(lump.minimum(depth), random.uniform(1, 3)))
    density = density.lerp(blur(density), random.uniform(0.3, 1))
    return Stamp.of(density.numpy(), (depth > -READER_MM).numpy(), sharp=True)


def paint_scar() -> Stamp:
    """A strand, or a plate of collapsed lung."""
    like = torch.zeros(41, 41, 41)
    radii = np.array([random.uniform(0.5, 1.6), log_uniform(1, 14), random.uniform(13, 19)])
    up, back, left = offsets(like, [20] * 3)
    up = up + smooth_noise(like, 12) * random.uniform(0, 2.5)
    inside = 1 - (up / radii[0]) ** 2 - (back / radii[1]) ** 2 - (left / radii[2]) ** 2
    density = blur(edge(inside + smooth_noise(like, 4) * random.uniform(0, 0.4), 0.8)) * random.uniform(0.3, 1)
    return Stamp.of(density.numpy(), np.zeros(like.shape, bool), sharp=True)


def _lump(like: torch.Tensor, radii: np.ndarray, roughness: float, shift: np.ndarray | float = 0) -> torch.Tensor:
    """Roughly the millimetres inside a lobed ellipsoid."""
    parts = offsets(like, (np.array(like.shape) - 1) / 2 + shift)
    up, back, left = ((part / float(radius)) ** 2 for part, radius in zip(parts, radii, strict=True))
    lobes = smooth_noise(like, max(radii.mean() * random.uniform(0.4, 1), 2)).clamp(-2, 2) * roughness
    return (1 - (up + back + left).sqrt() + lobes) * float(radii.mean())


def _density(hounsfield: np.ndarray, mask: np.ndarray, step_mm: float, plain: bool) -> np.ndarray | None:
    """The share of air that a nodule has replaced, fading beyond its outline. None without lung to tell by."""
    gap = ndimage.distance_transform_edt(~mask, step_mm)
    around = hounsfield[(gap > 2) & (gap < 8) & (hounsfield < -500)]
    if len(around) < 20:
        return None
    lung_hu = np.median(around)
    density = ((hounsfield - lung_hu) / (TISSUE_HU - lung_hu)).clip(-0.15, 2)
    if plain:
        axes = tuple(range(mask.ndim))
        moved = (np.roll(density, np.random.randint(-25, 25, mask.ndim), axes) for _ in range(20))
        found = next((one for one in moved if one[gap < 2].max() < 0.6 and one[mask].mean() < 0.03), None)
        return None if found is None else found * (1.25 - gap / 2).clip(0, 1)
    # What stays dense beyond the outline is the chest wall or a vessel.
    density = np.minimum(density, np.where(mask, 2, 0.75 - gap / 4.5)) * (2 - gap / 1.5).clip(0, 1)
    return density * np.clip(LEAST_DENSITY / max(density[mask].mean(), 1e-3), 1, 2.5)
