"""Made-up ultrasound: speckle, wavy fascia, dark vessels and painted needles."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hilum.synthetic.video.texture import smooth_noise

Box = Sequence[float]

_REFERENCE_SIDE = 320
"""Widths are in pixels of a picture this high."""
_BOX_MARGIN = 5.0


def ultrasound_phantom(shape: tuple[int, int], vessels: Sequence[Box], rng: np.random.Generator) -> np.ndarray:
    """A grey uint8 picture of this height and width, with a vessel inscribed in each x0, y0, x1, y1."""
    height, width = shape
    y, x = np.mgrid[0:height, 0:width].astype(np.float32) + 0.5
    echo = rng.uniform(0.15, 0.5) * np.exp(rng.uniform(0.1, 0.4) * smooth_noise(shape, (5, 5), rng))
    for _ in range(rng.integers(0, 5)):
        course = height * (rng.uniform(0, 0.9) + 0.04 * smooth_noise((1, width), (1, 6), rng))
        strength = rng.uniform(0.1, 0.5) * (1 + 0.5 * smooth_noise((1, width), (1, 14), rng)).clip(0)
        echo += strength * np.exp(-(((y - course) / (height * rng.uniform(0.003, 0.015))) ** 2))
    for x0, y0, x1, y1 in vessels:
        radius = np.hypot((2 * x - x0 - x1) / (x1 - x0), (2 * y - y0 - y1) / (y1 - y0))
        wall = np.exp(-(((radius - 1.05) / 0.1) ** 2)) * np.abs(2 * y - y0 - y1) / (y1 - y0)
        echo = echo * np.clip((radius - 0.95) / 0.08, rng.uniform(0.1, 0.35), 1) + rng.uniform(0.1, 0.4) * wall
    grains = (round(height / rng.uniform(1.2, 2.5)), round(width / rng.uniform(2.5, 6)))
    speckle = np.hypot(smooth_noise(shape, grains, rng), smooth_noise(shape, grains, rng)) ** rng.uniform(0.2, 0.5)
    return (255 * echo * speckle * np.exp(-rng.uniform(0, 0.9) * y / height)).clip(0, 255).astype(np.uint8)


def random_phantom(shape: tuple[int, int], rng: np.random.Generator) -> tuple[np.ndarray, list[Box]]:
    """A phantom and the boxes of its vessels. Some lie in a water bath, which is dark but is no vessel."""
    height, width = shape
    vessels: list[Box] = []
    for column in rng.permutation(2)[: rng.integers(0, 3)]:
        reach = rng.uniform(0.04, 0.11) * np.array([width * rng.uniform(0.9, 1.3), height])
        centre = np.array([width * (0.33 + 0.34 * column), height * rng.uniform(0.3, 0.7)])
        vessels.append([*(centre - reach), *(centre + reach)])
    picture = ultrasound_phantom(shape, vessels, rng)
    if rng.random() < 0.3:
        y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
        radius = (abs(x) ** 3 + abs(y) ** 3) ** (1 / 3) + 0.04 * smooth_noise(shape, (6, 6), rng)
        picture = (picture * np.clip((rng.uniform(0.8, 1) - radius) / 0.04, 0.05, 1)).astype(np.uint8)
    return picture, vessels


@dataclass(frozen=True)
class NeedleLook:
    """How each needle of a batch shows. Every attribute is a number, or a tensor of shape (batch, 1, 1).

    Attributes:
        brightness: Of the shaft, from 0 to 1.
        half_width: Of the shaft's echo, in pixels.
        fading: How much of the brightness is lost at the tail.
        flicker: How much the brightness varies along the shaft.
        reverberation: Brightness of the first of the ghost lines beside the shaft, as a share of the shaft's.
        ghost_gap: From the shaft to that line, in half widths; negative towards the probe.
        shadow: How much darker the tissue under the shaft is.
    """

    brightness: Tensor | float = 0.85
    half_width: Tensor | float = 1.6
    fading: Tensor | float = 0.2
    flicker: Tensor | float = 0.15
    reverberation: Tensor | float = 0.3
    ghost_gap: Tensor | float = 3.0
    shadow: Tensor | float = 0.15

    @classmethod
    def random(cls, count: int, device: torch.device) -> "NeedleLook":
        draws = torch.rand(8, count, 1, 1, device=device)
        return cls(
            brightness=0.45 + 0.65 * draws[0],
            half_width=0.9 + 2.8 * draws[1] ** 2,
            fading=0.75 * draws[2],
            flicker=0.5 * draws[3] ** 2,
            reverberation=0.7 * draws[4] ** 2,
            ghost_gap=(2.5 + 2.5 * draws[5]) * torch.where(draws[6] < 0.2, -1.0, 1.0),
            shadow=0.5 * draws[7] ** 2,
        )


def random_needles(count: int, height: int, width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The tails and tips (count, 2) of needles inside a picture. Most reach its edge; the rest fade out before it."""
    draws = torch.rand(6, count, device=device)
    tip = torch.stack([width * (0.12 + 0.83 * draws[0] ** 0.75), height * (0.15 + 0.75 * draws[1] ** 0.8)], dim=1)
    angle = torch.deg2rad(65 * draws[2] ** 1.5 - 8)
    backwards = -torch.stack([angle.cos(), angle.sin()], dim=1)
    room = torch.stack([tip[:, 0], torch.where(angle > 0, tip[:, 1], height - tip[:, 1])], dim=1)
    to_edge = (room / backwards.abs().clamp(min=1e-6)).amin(1)
    length = torch.where(draws[3] < 0.6, to_edge, to_edge.minimum(width * (0.2 + 0.5 * draws[4])))
    ends = torch.stack([tip + backwards * length[:, None], tip])
    ends[..., 0] = torch.where(draws[5] < 0.5, ends[..., 0], width - ends[..., 0])
    return ends[0], ends[1]


def needle_boxes(tails: Tensor, tips: Tensor, height: int, width: int) -> Tensor:
    """x0, y0, x1, y1 around each needle, with the margin that a labeller's brush leaves."""
    margin = _BOX_MARGIN * height / _REFERENCE_SIDE
    boxes = torch.cat([tails.minimum(tips) - margin, tails.maximum(tips) + margin], dim=-1).clamp(min=0)
    boxes[:, 2].clamp_(max=width)
    boxes[:, 3].clamp_(max=height)
    return boxes


def paint_needles(images: Tensor, tails: Tensor, tips: Tensor, look: NeedleLook) -> Tensor:
    """Paint one needle, from its tail's x and y to its tip's, into each (channels, height, width) picture of 0 to 1."""
    count, _, height, width = images.shape
    x = torch.arange(width, device=images.device) + 0.5 - tails[:, 0, None, None]
    y = torch.arange(height, device=images.device)[:, None] + 0.5 - tails[:, 1, None, None]
    length = (tips - tails).norm(dim=1).clamp(min=1)[:, None, None]
    heading_x, heading_y = (tips - tails).T[..., None, None] / length
    half_width = look.half_width * height / _REFERENCE_SIDE
    along = x * heading_x + y * heading_y
    under = (y * heading_x - x * heading_y) * torch.where(heading_x < 0, -1.0, 1.0) / half_width
    extent = (along / 2).sigmoid() * (2 * (length - along)).sigmoid()

    phases = 6.3 * torch.rand(2, count, 1, 1, device=images.device)
    waves = (along * 60 / width + phases[0]).sin() + (along * 137 / width + phases[1]).sin()
    strength = look.brightness * (1 - look.fading * (1 - along / length).clamp(0, 1)) * (1 + look.flicker * waves / 2)
    profile = sum(look.reverberation**ghost * (-(under - ghost * look.ghost_gap).square()).exp() for ghost in range(3))
    echo = (extent * strength * profile).clamp(0, 1)[:, None]
    lit = images * (1 - look.shadow * extent * (under - 2).sigmoid())[:, None]
    return lit + echo * (1 - lit)
