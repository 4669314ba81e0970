"""Force charts with their patterns boxed, from the simulator."""

from typing import NamedTuple

import numpy as np

from hilum.guidance.force_chart import PATTERN_SUFFIX, WINDOW_S, ForceChart
from hilum.synthetic.needle_force import Specimen, uneven_clock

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
