"""What the puncture detector learns without labelled data: painted needles, phantoms and force charts."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hilum.core.errors import UsageError
from hilum.core.puncture import NEEDLE
from hilum.formats.video.picture import shrink
from hilum.guidance.force_patterns import PATTERN_LABELS, simulate_chart
from hilum.synthetic.needles import NeedleLook, needle_boxes, paint_needles, random_needles
from hilum.synthetic.ultrasound import random_phantom

KINDS = {"needles": (NEEDLE,), "phantoms": ("vessel",), "patterns": PATTERN_LABELS}
"""Each kind of simulated example, and the labels that it teaches."""


class Examples(NamedTuple):
    """Pictures (count, 3, height, width), boxes (count, slots, 4) and labels (count, slots); 0 is an empty slot."""

    images: Tensor
    boxes: Tensor
    labels: Tensor

    def take(self, index: Tensor | slice) -> "Examples":
        return Examples(*(tensor[index] for tensor in self))

    def draw(self, count: int) -> "Examples":
        """A random few of a pool, with values from 0 to 1."""
        drawn = self.take(torch.randint(len(self.images), (count,), device=self.images.device))
        return drawn._replace(images=drawn.images / 255)


def join(*groups: Examples) -> Examples:
    """One batch, with as many slots as the widest group."""
    slots = max(group.labels.shape[1] for group in groups)
    return Examples(
        torch.cat([group.images for group in groups]),
        torch.cat([F.pad(group.boxes, (0, 0, 0, slots - group.labels.shape[1])) for group in groups]),
        torch.cat([F.pad(group.labels, (0, slots - group.labels.shape[1])) for group in groups]),
    )


def labels_with_simulated(labels: Mapping[str, int], kinds: Sequence[str]) -> dict[str, int]:
    """A dataset's labels, followed by those that only simulation teaches."""
    if isinstance(kinds, str) or not set(kinds) <= KINDS.keys():
        raise UsageError(f"simulate must be a list with any of {', '.join(KINDS)}; got {kinds!r}")
    spelling = {name.casefold(): name for name in labels}
    names = dict.fromkeys([*labels, *(spelling.get(name, name) for kind in kinds for name in KINDS[kind])])
    return {name: value for value, name in enumerate(names)}


def with_needles(examples: Examples, label: int) -> Examples:
    """The same pictures, each with a random needle in it."""
    count, _, height, width = examples.images.shape
    device = examples.images.device
    tails, tips = random_needles(count, height, width, device)
    return Examples(
        paint_needles(examples.images, tails, tips, NeedleLook.random(count, device)),
        torch.cat([needle_boxes(tails, tips, height, width)[:, None], examples.boxes], dim=1),
        F.pad(examples.labels, (1, 0), value=label),
    )


def phantom_pool(count: int, size: Sequence[int], label: int, rng: np.random.Generator) -> Examples:
    """Made-up ultrasound of this width and height, as uint8, whose vessels have `label`."""
    phantoms = (random_phantom((size[1], size[0]), rng) for _ in range(count))
    return join(*(_example(np.dstack([grey] * 3), boxes, [label] * len(boxes), size) for grey, boxes in phantoms))


def chart_pool(count: int, size: Sequence[int], labels: Mapping[str, int], rng: np.random.Generator) -> Examples:
    """Force charts of this width and height, as uint8."""
    charts = (simulate_chart(rng) for _ in range(count))
    return join(*(_example(image, boxes, [labels[name] for name in names], size) for image, names, boxes in charts))


def _example(image: np.ndarray, boxes: Sequence, labels: list[int], size: Sequence[int]) -> Examples:
    scale = np.tile(np.divide(size, image.shape[1::-1]), 2)
    return Examples(
        torch.from_numpy(shrink(image, size)).permute(2, 0, 1)[None],
        torch.tensor(np.reshape(boxes, (1, -1, 4)) * scale, dtype=torch.float32),
        torch.tensor([labels], dtype=torch.int64),
    )
