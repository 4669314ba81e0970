"""What hides a target for a moment: a fast move, a puff of smoke, a flash, a tool.

Each takes N x 3 x H x W pictures from 0 to 1. None knows where the target is, so none gives its place away.
"""

import math

import torch
from torch import Tensor

from hilum.transforms import frame_effects as effects
from hilum.transforms.frame_effects import coordinates, uniform


def smear(images: Tensor) -> Tensor:
    """Blur over 8 to 20% of the picture's side."""
    strength = uniform(images, 2, 5)
    return effects.blur(effects.blur(images, strength), strength / 2)


def fog(images: Tensor) -> Tensor:
    """Dense smoke, which also scatters fine detail."""
    veiled = effects.blur(images, uniform(images, 0.5, 1.5))
    for _ in range(3):
        veiled = effects.add_smoke(veiled, uniform(images, 0.5, 1))
    return effects.add_noise(veiled, uniform(images, 0.1, 0.4))


def dazzle(images: Tensor) -> Tensor:
    """Overexposure, with burnt-out patches."""
    bright = (images * uniform(images, 1.3, 3)).clamp(max=1)
    for _ in range(3):
        bright = effects.add_glare(bright, uniform(images, 0.8, 1.3))
    return bright


def pass_tool(images: Tensor) -> Tensor:
    """A tool close to the lens."""
    return torch.lerp(images, *draw_tool(images, widths=(0.25, 0.55)))


def draw_tool(images: Tensor, widths: tuple[float, float]) -> tuple[Tensor, Tensor]:
    """A round-tipped shaft that comes in from any side: its colours, and its opacity from 0 to 1.

    `widths` bound its width, as a share of the picture's side.
    """
    x, y = coordinates(images)
    angle, radius = uniform(images, 0, 2 * math.pi), uniform(images, *widths)
    along = x * angle.cos() + y * angle.sin() - uniform(images, -0.3, 1.2)
    across = (y * angle.cos() - x * angle.sin() - uniform(images, -0.5, 0.5)) / radius
    distance = torch.hypot(along.clamp(min=0) / radius, across)
    body = uniform(images, 0.08, 0.8) * (1 + 0.1 * torch.randn(len(images), 3, 1, 1, device=images.device))
    shine = uniform(images, 0, 0.6) * (-((across - uniform(images, -0.5, 0.5)) * 6).square()).exp()
    colours = body * (1 - 0.6 * distance.square()) + shine + 0.03 * effects.smooth_noise(images, 12)
    return colours.clamp(0, 1), ((1 - distance) * uniform(images, 8, 40)).clamp(0, 1)


BLINDINGS = (smear, fog, dazzle, pass_tool)


def blind_some(frames: Tensor, chance: float) -> Tensor:
    """Gives each frame, with this chance, one of the `BLINDINGS` in place. Returns which frames, on the CPU."""
    # Drawn on the host, so that nothing waits for the device.
    blinded, kinds = torch.rand(len(frames)) < chance, torch.randint(len(BLINDINGS), (len(frames),))
    for kind, blinding in enumerate(BLINDINGS):
        if len(chosen := (blinded & (kinds == kind)).nonzero()[:, 0].to(frames.device, non_blocking=True)):
            frames[chosen] = blinding(frames[chosen])
    return blinded
