"""Augmentations that put new things into a batch of frames, and change its labels to match."""

import math
from collections.abc import Mapping
from typing import Any

import torch

from hilum.formats.annotations.records import match_key
from hilum.transforms.frame_effects import coordinates, smooth_noise, uniform


class PaintShafts:
    """Paints a lit cylinder across some frames: a smooth instrument, or a ribbed tube.

    Few labelled frames show a tool in front of the catheter, and a network that has seen none takes one for the other.

    Args:
        labels: Nothing is painted unless one of them is called `name`.
    """

    def __init__(self, labels: Mapping[str, int], name: str, chance: float, ribbed: bool = False) -> None:
        self.value = {match_key(label): value for label, value in labels.items()}.get(match_key(name))
        self.chance, self.ribbed = chance, ribbed

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        if self.value is None or not self.chance:
            return batch
        images = batch["image"]
        x, y = (axis - uniform(images, -0.6, 0.6) for axis in coordinates(images))
        angle = math.pi / 2 + uniform(images, -1, 1) * (1 if self.ribbed else math.pi)
        along, across = x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()
        # The shaft widens towards the camera, and its end is blunt or pointed.
        tip_radius = uniform(images, 0.03, 0.2 if self.ribbed else 0.13)
        radius = tip_radius * (1 + uniform(images, 0.1, 1.2) * along.clamp(min=0))
        cap = (along / (tip_radius * uniform(images, 0.5, 2 if self.ribbed else 4))).clamp(1e-4, 1)
        side = across / (radius * (cap * (2 - cap)).sqrt())
        cover = ((1 - side.abs()) * uniform(images, 5, 25)).clamp(0, 1) * (along > 0)
        cover = cover * (uniform(images, 0, 1) < self.chance)

        roundness = (1 - side.square()).clamp(min=0).sqrt()
        if self.ribbed:
            phase = (along / radius + uniform(images, 0, 0.8) * roundness) * uniform(images, 10, 35)
            ribs = uniform(images, 0.3, 0.8) * (0.5 + 0.5 * phase.sin()) ** uniform(images, 0.5, 3)
            albedo = uniform(images, 0.25, 0.9) * (1 - ribs) * (along + uniform(images, 0.3, 1)).clamp(max=1)
        else:
            is_jaw = along < uniform(images, 0, 0.6)
            albedo = torch.where(is_jaw, uniform(images, 0.15, 0.7), uniform(images, 0.2, 0.8).square())
        streak = (-((side - uniform(images, -0.6, 0.6)) / uniform(images, 0.05, 0.3)).square()).exp()
        shade = albedo * (0.4 + 0.6 * roundness) * (1 + 0.15 * smooth_noise(images, 12))
        shade = shade + uniform(images, 0, 0.7).square() * streak * (1 + smooth_noise(images, 16)).clamp(min=0)
        tissue = images.mean((2, 3), keepdim=True)
        mirrored = 1 + uniform(images, 0, 0.7) * (tissue / (tissue.mean(1, keepdim=True) + 1e-3) - 1)
        painted = torch.lerp(images, (shade * mirrored).clamp(0, 1), cover)
        return batch | {"image": painted, "label": batch["label"].masked_fill(cover > 0.5, self.value)}


class MixFrames:
    """Replaces the part of some frames beyond a random straight line with that of another frame.

    With few videos, a network can otherwise tell a class by the scene around it.
    """

    def __init__(self, chance: float = 0.3) -> None:
        self.chance = chance

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        images = batch["image"]
        x, y = coordinates(images)
        angle = uniform(images, 0, 2 * math.pi)
        beyond = x * angle.cos() + y * angle.sin() > uniform(images, 0, 0.6)
        beyond = beyond & (uniform(images, 0, 1) < self.chance)
        return batch | {key: torch.where(beyond, batch[key].roll(1, 0), batch[key]) for key in ("image", "label")}
