"""What goes wrong with an endoscope's picture, painted onto whole batches on their own device.

Every effect takes N x 3 x H x W pictures from 0 to 1 and N strengths from 0 (no change) to 1.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

Effect = Callable[[Tensor, Tensor], Tensor]

_BLUR_TAPS = 8
_WIDEST_BLUR = 0.04  # of half the picture's side


def shift_colour(images: Tensor, strength: Tensor) -> Tensor:
    """Another camera: white balance, hue, saturation, contrast and gamma. Grey pictures stay grey."""
    amount = _each(strength)
    grey = images.mean(1, keepdim=True)
    chroma = images - grey
    is_colour = chroma.abs().mean((1, 2, 3), keepdim=True) > 0.01
    # Rolling the channels both ways gives the direction at right angles to the hue.
    across = (chroma.roll(1, 1) - chroma.roll(-1, 1)) / math.sqrt(3)
    turn = amount * uniform(images, -0.3, 0.3)
    chroma = (chroma * turn.cos() + across * turn.sin()) * (amount * uniform(images, -0.8, 0.4)).exp()
    balance = (amount * is_colour * uniform(images, -0.15, 0.15, channels=3)).exp()
    mean = grey.mean((2, 3), keepdim=True)
    contrast = (amount * uniform(images, -0.4, 0.3)).exp()
    shifted = ((grey + chroma - mean) * contrast + mean) * balance * (amount * uniform(images, -0.3, 0.3)).exp()
    return shifted.clamp(0, 1) ** (amount * uniform(images, -0.4, 0.4)).exp()


def change_light(images: Tensor, strength: Tensor) -> Tensor:
    """A sudden flash or dimming, of up to three times, that falls unevenly."""
    sign = uniform(images, -1, 1).sign()
    exposure = sign * uniform(images, 0.5, 1.1) + 0.35 * smooth_noise(images, 3)
    return (images * (_each(strength) * exposure).exp()).clamp(0, 1)


def add_blood(images: Tensor, strength: Tensor) -> Tensor:
    """Pools and smears of blood over up to a third of the picture. They absorb light, so texture shows through."""
    amount = _each(strength)
    field = smooth_noise(images, 5) + 0.35 * smooth_noise(images, 14) + 0.1 * smooth_noise(images, 40)
    depth = ((field - 1.5 + 1.15 * amount) * uniform(images, 2, 8)).clamp(0, 1) * (4 * amount).clamp(max=1)
    red, others = uniform(images, 0.45, 0.9), uniform(images, 0.05, 0.2)
    tint = torch.cat([red, others, others * uniform(images, 0.9, 1.3)], 1)
    # Blood scatters a little light of its own, so it also shows on dark things.
    blood = tint * (0.25 + 0.75 * images.amax(1, keepdim=True))
    return torch.lerp(images, blood, depth * uniform(images, 0.7, 1.0))


def blur(images: Tensor, strength: Tensor) -> Tensor:
    """Anything from a streak of camera motion to a round loss of focus."""
    count, channels, height, width = images.shape
    taps = torch.arange(_BLUR_TAPS, device=images.device).view(1, -1, 1, 1)
    radius, phase = ((taps + 0.5) / _BLUR_TAPS).sqrt(), taps * math.pi * (3 - math.sqrt(5))  # a sunflower's seeds
    along, across = radius * phase.cos(), radius * phase.sin() * uniform(images, 0, 1)
    angle, reach = uniform(images, 0, math.pi), _each(strength) * _WIDEST_BLUR
    along, across = (reach * (offset - offset.mean(1, keepdim=True)) for offset in (along, across))
    x, y = coordinates(images)
    x, y = x + along * angle.cos() - across * angle.sin(), y + along * angle.sin() + across * angle.cos()
    grid = torch.stack(torch.broadcast_tensors(x, y), -1).flatten(1, 2)
    shifted = F.grid_sample(images, grid, padding_mode="border", align_corners=False)
    return shifted.view(count, channels, _BLUR_TAPS, height, width).mean(2)


def add_smoke(images: Tensor, strength: Tensor) -> Tensor:
    """A pale, uneven veil."""
    density = (0.55 + 0.25 * smooth_noise(images, 3) + 0.1 * smooth_noise(images, 9)).clamp(0, 0.9)
    return torch.lerp(images, uniform(images, 0.55, 0.9).expand_as(images), _each(strength) * density)


def add_glare(images: Tensor, strength: Tensor) -> Tensor:
    """A burnt-out patch with a halo, and small highlights as on wet tissue."""
    amount = _each(strength)
    x, y = coordinates(images)
    x, y = ((axis - uniform(images, -0.9, 0.9)) / uniform(images, 0.1, 0.45) for axis in (x, y))
    patch = 1.3 * amount * (-x.square() - y.square()).exp()
    sparkle = (4 * (smooth_noise(images, 48) + 0.7 * smooth_noise(images, 4) - 3.2 + amount)).clamp(0, 1)
    return images + (1 - images) * (patch + sparkle * (4 * amount).clamp(max=1)).clamp(max=1)


def add_noise(images: Tensor, strength: Tensor) -> Tensor:
    """Sensor noise of up to 6% of the range."""
    return (images + 0.06 * _each(strength) * torch.randn_like(images[:, :1])).clamp(0, 1)


def smooth_noise(images: Tensor, cells: int) -> Tensor:
    """N x 1 x H x W noise, about standard normal, with `cells` blobs along each side."""
    coarse = torch.randn(len(images), 1, cells, cells, device=images.device)
    return F.interpolate(coarse, images.shape[-2:], mode="bicubic")


def _each(strength: Tensor) -> Tensor:
    return strength.view(-1, 1, 1, 1)


def uniform(images: Tensor, low: float, high: float, channels: int = 1) -> Tensor:
    """A random value for each picture, shaped to broadcast."""
    return images.new_empty(len(images), channels, 1, 1).uniform_(low, high)


def coordinates(images: Tensor) -> tuple[Tensor, Tensor]:
    """x and y of the pixels' centres, from -1 to 1, shaped to broadcast."""
    y, x = (pixel_centres(side, images.device) for side in images.shape[-2:])
    return x.view(1, 1, 1, -1), y.view(1, 1, -1, 1)


def pixel_centres(count: int, device: torch.device) -> Tensor:
    """Along a side that spans -1 to 1."""
    return (2 * torch.arange(count, device=device) + 1) / count - 1


def pixel_grid(images: Tensor) -> Tensor:
    """The 1 x H x W x 2 grid with which `grid_sample` changes nothing."""
    return torch.stack(torch.broadcast_tensors(*coordinates(images)), -1)[0]


# These hide a target for a moment, and take no strength. None knows where the target is, so none gives it away.


def smear(images: Tensor) -> Tensor:
    """Blur over 8 to 20% of the picture's side."""
    strength = uniform(images, 2, 5)
    return blur(blur(images, strength), strength / 2)


def fog(images: Tensor) -> Tensor:
    """Dense smoke, which also scatters fine detail."""
    veiled = blur(images, uniform(images, 0.5, 1.5))
    for _ in range(3):
        veiled = add_smoke(veiled, uniform(images, 0.5, 1))
    return add_noise(veiled, uniform(images, 0.1, 0.4))


def dazzle(images: Tensor) -> Tensor:
    """Overexposure, with burnt-out patches."""
    bright = (images * uniform(images, 1.3, 3)).clamp(max=1)
    for _ in range(3):
        bright = add_glare(bright, uniform(images, 0.8, 1.3))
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
    colours = body * (1 - 0.6 * distance.square()) + shine + 0.03 * smooth_noise(images, 12)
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
