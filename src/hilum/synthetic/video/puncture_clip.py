"""A made-up insertion as files: an ultrasound clip, its force and its plan."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hilum.formats.atomic import atomic_file, write_text
from hilum.formats.tables.table import write_csv
from hilum.formats.video.writer import write_video
from hilum.synthetic.needle_force import Specimen, uneven_clock
from hilum.synthetic.video.ultrasound import NeedleLook, paint_needles, ultrasound_phantom

MM_PER_PIXEL = 0.1
FPS = 25.0
SPEED_MM_S = 8.0
SHAPE = (400, 448)
ENTRY, TARGET = np.array([0.0, 60.0]), np.array([340.0, 250.0])
LENGTH_MM = float(np.linalg.norm(TARGET - ENTRY)) * MM_PER_PIXEL
_LAYERS = (("skin", 6.0), ("muscle", 17.0), ("tumour", LENGTH_MM - 5))
_VESSEL_RADIUS = 34


def needle_clip(background: np.ndarray, tail: np.ndarray, tips: np.ndarray) -> Iterator[np.ndarray]:
    """RGB frames of a needle that advances through a grey picture, to each of `tips` in turn."""
    rng = np.random.default_rng(0)
    picture = torch.from_numpy(background / np.float32(255))[None, None]
    for tip in tips:
        ends = torch.tensor(np.array([[tail], [tip]]), dtype=torch.float32)
        painted = paint_needles(picture, ends[0], ends[1], NeedleLook(flicker=0.0))[0, 0].numpy()
        yield np.dstack([(255 * painted + rng.normal(0, 2, painted.shape)).clip(0, 255).astype(np.uint8)] * 3)


def write_demo_insertion(folder: Path) -> dict[str, Any]:
    """A needle passes a vessel on its way into a tumour. Returns the config keys for these files."""
    rng = np.random.default_rng(1)
    duration_s = LENGTH_MM / SPEED_MM_S + 0.5
    vessel = ENTRY + 0.7 * (TARGET - ENTRY) + (-70, 110)
    background = ultrasound_phantom(SHAPE, [[*(vessel - _VESSEL_RADIUS), *(vessel + _VESSEL_RADIUS)]], rng)
    shares = np.minimum(SPEED_MM_S * np.arange(0, duration_s, 1 / FPS) / LENGTH_MM, 1)
    with atomic_file(folder / "insertion.mp4") as draft:
        write_video(draft, needle_clip(background, ENTRY, ENTRY + shares[:, None] * (TARGET - ENTRY)), FPS)

    time_s = uneven_clock(duration_s, 200, rng)
    force = Specimen.random(_LAYERS, SPEED_MM_S, rng).record(time_s, np.minimum(SPEED_MM_S * time_s, LENGTH_MM), rng)
    header = ("Time (s)", "Force (N)", "Depth (mm)")
    write_csv(
        folder / "force.csv", (dict(zip(header, np.round(row, 4).tolist(), strict=True)) for row in force.samples())
    )
    plan = {
        "format_version": 1,
        "path": [ENTRY.tolist(), TARGET.tolist()],
        "target": "tumour",
        "protected": ["vessel"],
        "layers": [{"tissue": tissue, "depth_mm": round(depth_mm)} for tissue, depth_mm in _LAYERS],
    }
    write_text(folder / "plan.json", json.dumps(plan, indent=2) + "\n")
    return {
        "dataset_dir": folder / "insertion.mp4",
        "force_file": folder / "force.csv",
        "plan_file": folder / "plan.json",
        "mm_per_pixel": MM_PER_PIXEL,
    }
