"""Augmentations that change what a batch of frames shows, and its labels to match.

A few labelled videos leave a network free to tell a class by its scene, its brightness or its shape alone.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from hilum.core.frame import BACKGROUND
from hilum.core.text import match_key
from hilum.transforms.augmentation.effects import coordinates, smooth_noise, uniform
from hilum.transforms.augmentation.frames import choose_some


class SceneChange(ABC):
    """Changes each frame of a batch with probability `chance`. Images are floats from 0 to 1."""

    def __init__(self, chance: float) -> None:
        self.chance = chance

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        chosen = choose_some(batch["image"], self.chance)
        if not len(chosen):
            return batch
        changed = zip(("image", "label"), self.change(batch["image"][chosen], batch["label"][chosen]), strict=True)
        return batch | {key: batch[key].index_copy(0, chosen, values) for key, values in changed}

    @abstractmethod
    def change(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]: ...


class ClassChange(SceneChange):
    """A change that concerns the class called `name`, and does nothing where `labels` have no such class."""

    def __init__(self, labels: Mapping[str, int], name: str, chance: float) -> None:
        self.value = {match_key(label): value for label, value in labels.items()}.get(match_key(name), BACKGROUND)
        super().__init__(0.0 if self.value == BACKGROUND else chance)


class MixFrames(SceneChange):
    """Replaces the part beyond a random straight line with that of another frame."""

    def change(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        x, y = coordinates(images)
        angle = uniform(images, 0, 2 * math.pi)
        beyond = x * angle.cos() + y * angle.sin() > uniform(images, 0, 0.6)
        return torch.where(beyond, images.roll(1, 0), images), torch.where(beyond, labels.roll(1, 0), labels)


class PaintTissue(SceneChange):
    """Replaces the picture with made-up organs and fat, as a lesson that unfamiliar tissue is background."""

    def change(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        painted = self._organ(images)
        for cells in (3, 4, 7):
            height = smooth_noise(images, cells) + 0.12 * smooth_noise(images, 24) - uniform(images, 0, 1)
            shadow = 1 - uniform(images, 0, 0.9) * (-(3 * height).square()).exp()
            painted = torch.lerp(painted * shadow, self._organ(images), (height * uniform(images, 4, 30)).clamp(0, 1))
        return painted.clamp(0, 1), torch.full_like(labels, BACKGROUND)

    @staticmethod
    def _organ(images: Tensor) -> Tensor:
        red, green = uniform(images, 0.25, 0.95).square(), uniform(images, 0.25, 0.9)
        colour = red * torch.cat([torch.ones_like(green), green, green * uniform(images, 0.5, 1.25)], 1)
        relief = sum(uniform(images, 0, depth) * smooth_noise(images, cells) for cells, depth in ((5, 0.4), (30, 0.2)))
        grain = uniform(images, 0, 0.35).square() * smooth_noise(images, 100)
        vessels = uniform(images, 0, 0.5) * (-(8 * smooth_noise(images, 16)).square()).exp()
        return colour * (relief + grain - vessels).exp()


class ShadeClass(ClassChange):
    """Casts a soft shadow over a class and its surroundings, as when a catheter lies deep in an opening."""

    def change(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        # The shadow is much wider than the object, so that its edge does not give the outline away.
        nearby = F.max_pool2d(F.adaptive_avg_pool2d((labels == self.value).float(), 10), 3, 1, 1)
        shadow = F.interpolate(nearby, images.shape[-2:], mode="bicubic").clamp(0, 1)
        # Bright tissue at the mouth of the opening stays lit.
        shadow = shadow * (uniform(images, 0.6, 1.6) - images.amax(1, keepdim=True)).clamp(0, 0.5) * 2
        soft = F.avg_pool2d(images, 3, 1, 1, count_include_pad=False)
        shaded = torch.lerp(images, soft, shadow * uniform(images, 0, 1)) * (shadow * uniform(images, -1.5, 0)).exp()
        return (shaded * 255).round() / 255, labels


class PaintShafts(ClassChange):
    """Paints a lit cylinder across the picture: a smooth instrument with a steel end, or a ribbed tube."""

    def __init__(self, labels: Mapping[str, int], name: str, chance: float, ribbed: bool = False) -> None:
        super().__init__(labels, name, chance)
        self.ribbed = ribbed

    def change(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        x, y = (axis - uniform(images, -0.6, 0.6) for axis in coordinates(images))
        # Most things come in from the near side, which is the bottom of the picture.
        turn = uniform(images, -1, 1)
        angle = math.pi / 2 + turn * (1 if self.ribbed else math.pi * turn.abs())
        along, across = x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()
        tip_radius = uniform(images, 0.03, 0.22 if self.ribbed else 0.17)
        radius = tip_radius * (1 + uniform(images, 0.1, 1.2) * along.clamp(min=0))
        cap = (along / (tip_radius * uniform(images, 0.5, 2 if self.ribbed else 3))).clamp(1e-4, 1)
        side = across / (radius * (cap * (2 - cap)).sqrt())
        cover = ((1 - side.abs()) * uniform(images, 5, 25)).clamp(0, 1) * (along > 0)

        roundness = (1 - side.square()).clamp(min=0).sqrt()
        rings = along / radius + uniform(images, 0, 0.8) * roundness
        albedo = self._ribs(images, along, rings) if self.ribbed else self._steel_end(images, along, rings)
        streak = (-((side - uniform(images, -0.6, 0.6)) / uniform(images, 0.05, 0.3)).square()).exp()
        shade = albedo * (0.4 + 0.6 * roundness) * (1 + 0.15 * smooth_noise(images, 12))
        shine = uniform(images, 0, 0.7).square() * (albedo if self.ribbed else 1)
        shade = shade + shine * streak * (1 + smooth_noise(images, 16)).clamp(min=0)
        tissue = images.mean((2, 3), keepdim=True)
        mirrored = 1 + uniform(images, 0, 0.7) * (tissue / (tissue.mean(1, keepdim=True) + 1e-3) - 1)
        return torch.lerp(images, (shade * mirrored).clamp(0, 1), cover), labels.masked_fill(cover > 0.5, self.value)

    @staticmethod
    def _ribs(images: Tensor, along: Tensor, rings: Tensor) -> Tensor:
        ribs = (0.5 + 0.5 * (rings * uniform(images, 12, 40)).sin()).clamp(min=0) ** uniform(images, 0.5, 3)
        fading = (along + uniform(images, 0.3, 1)).clamp(max=1)
        return uniform(images, 0.15, 0.9) * (1 - uniform(images, 0.3, 0.8) * ribs) * fading

    @staticmethod
    def _steel_end(images: Tensor, along: Tensor, rings: Tensor) -> Tensor:
        """A plain shaft, and at its end joints, edges and reflections."""
        joints = uniform(images, 0, 0.8) * (3 * (rings * uniform(images, 1, 6)).sin()).tanh()
        glints = sum(uniform(images, 0, 0.7) * (2 * smooth_noise(images, cells)).tanh() for cells in (20, 60))
        steel = uniform(images, 0.1, 0.6) * (joints + glints).exp()
        return torch.where(along < uniform(images, 0, 0.7), steel, uniform(images, 0.15, 0.8).square())
