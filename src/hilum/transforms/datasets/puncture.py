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
from hilum.guidance.force_chart import PATTERN_SUFFIX, WINDOW_S, ForceChart
from hilum.synthetic.needle_force import Specimen, uneven_clock
from hilum.synthetic.video.ultrasound import NeedleLook, needle_boxes, paint_needles, random_needles, random_phantom

PATTERN_TISSUES = ("vessel", "tumour", "bladder", "prostate")
PATTERN_LABELS = tuple(tissue + PATTERN_SUFFIX for tissue in PATTERN_TISSUES)
_TAIL_MM = 2.5
"""A pattern runs from first contact until this far past the rupture."""


class LabelledChart(NamedTuple):
    """A chart's picture, and a label and x0, y0, x1, y1 for each pattern in it."""

    image: np.ndarray
    labels: list[str]
    boxes: list[np.ndarray]


def simulate_chart(rng: np.random.Generator) -> LabelledChart:
    """One moment of a random insertion. A pattern counts once its rupture is past and most of it is in view."""
    speed_mm_s = rng.uniform(3, 9)
    layers, depth_mm = [("skin", 8.0)], 8.0
    for tissue in rng.choice([*PATTERN_TISSUES, *PATTERN_TISSUES, "muscle", "nerve"], 3):
        depth_mm += rng.uniform(10, 18)
        layers.append((str(tissue), depth_mm))
        if tissue == "vessel":
            depth_mm += rng.uniform(3, 6)
            layers.append(("fat", depth_mm))
    specimen = Specimen.random(layers, speed_mm_s, rng)
    turn_s = (depth_mm + 8) / speed_mm_s
    time_s = uneven_clock(rng.uniform(0.25, 1.15) * turn_s, rng.uniform(40, 200), rng)
    recording = specimen.record(time_s, speed_mm_s * (turn_s - abs(turn_s - time_s)), rng, rng.uniform(0.003, 0.03))
    chart = ForceChart.draw(time_s, recording.force_n, time_s[-1])

    labelled = LabelledChart(chart.image, [], [])
    for index, (name, layer) in enumerate(zip(specimen.names, specimen.model.layers, strict=True)):
        if name not in PATTERN_TISSUES:
            continue
        last_rupture_mm = specimen.model.layers[index + (name == "vessel")].rupture_mm
        start_s, end_s = layer.contact_mm / speed_mm_s, (last_rupture_mm + _TAIL_MM) / speed_mm_s
        has_happened = chart.end_s > (layer.rupture_mm + _TAIL_MM / 2) / speed_mm_s
        is_in_view = chart.end_s - WINDOW_S < (layer.contact_mm + layer.rupture_mm) / 2 / speed_mm_s
        if has_happened and is_in_view and (box := chart.box(start_s, end_s)) is not None:
            labelled.labels.append(name + PATTERN_SUFFIX)
            labelled.boxes.append(box)
    return labelled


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
