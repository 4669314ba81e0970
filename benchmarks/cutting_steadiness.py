"""How steady the cutting curve is, with and without its memory, on clips made from real stills.

python benchmarks/cutting_steadiness.py [--weights W] [--split validation]

The camera sways, the sensor is noisy, and a rendered instrument crosses the curve that the first frame shows.
"""

import argparse
import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, pairwise
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial import KDTree
from timing import DATA, print_table

from hilum.core.frame import Frame, Pose
from hilum.formats.annotations.dataset import open_dataset, read_pictures
from hilum.guidance.drawing.polylines import densify, values_at
from hilum.synthetic.video.catheter_clip import render_tube
from hilum.workflows.bundle.recipe import load_recipe
from hilum.workflows.video.cutting import CuttingGuidance

CLIPS = 6
FRAMES = 25
FPS = 25


def sway(index: int) -> np.ndarray:
    return 6 * np.array([math.sin(index / 5), math.cos(index / 7) - 1])


def clip(still: np.ndarray, curve: np.ndarray) -> Iterator[tuple[Frame, np.ndarray]]:
    """Each frame, and where the instrument is in it."""
    random = np.random.default_rng(0)
    across = np.array([-1, 1]) * (curve[-1] - curve[0])[::-1] / math.dist(curve[0], curve[-1])
    for index in range(FRAMES):
        image = still.copy()
        tip = curve[len(curve) // 2] + across * len(still) * (0.25 - 0.4 * min(1.5 * index / FRAMES, 1))
        pose = Pose(tuple(tip), 0.1 * len(still), 0.0, math.atan2(-across[0], across[1]))
        hidden = render_tube(image, pose, (110, 108, 112), ribs=0)
        shift = np.column_stack([np.eye(2), sway(index)])
        image = cv2.warpAffine(image, shift, image.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)
        noisy = (image + random.normal(0, 3, image.shape)).clip(0, 255).astype(np.uint8)
        yield Frame.from_image(noisy, index, index / FPS), hidden


def measure(task: CuttingGuidance, clips: list[list[tuple[Frame, np.ndarray]]]) -> list[object]:
    drawn, jumps, carried = [], [], []
    for frames in clips:
        plans = [result.detail.plan for result in task.process(frame for frame, _ in frames)]
        curves = [None if plan.curve is None else densify(plan.curve) - sway(index) for index, plan in enumerate(plans)]
        drawn += [curve is not None for curve in curves]
        for before, after in pairwise(curves):
            if before is not None and after is not None:
                jumps.append((KDTree(before).query(after)[0].mean() + KDTree(after).query(before)[0].mean()) / 2)
        for curve, (_, hidden) in zip(curves, frames, strict=True):
            if curves[0] is not None and len(behind := curves[0][values_at(hidden, curves[0])]):
                carried.append(0 if curve is None else np.mean(KDTree(curve).query(behind)[0] < 0.03 * len(hidden)))
    return [f"{np.mean(drawn):.0%}", float(np.mean(jumps)), f"{np.mean(carried):.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--split", default="test")
    arguments = parser.parse_args()
    overrides = {"dataset_dir": ".", "output_dir": "."} | ({"weights": arguments.weights} if arguments.weights else {})
    task = load_recipe("cutting_guidance", overrides=overrides).build("guidance_task")
    labelled = open_dataset(DATA / "video/cholecystectomy").split(arguments.split)[::3]
    stills = (next(task.process(read_pictures([frame]))) for frame in labelled)
    chosen = islice((still for still in stills if still.detail.plan.curve is not None), CLIPS)
    clips = [list(clip(still.frame.image, still.detail.plan.curve)) for still in chosen]
    rows = [["With memory", *measure(task, clips)]]
    unrelated = [[(replace(frame, time_s=60.0 * frame.index), hidden) for frame, hidden in frames] for frames in clips]
    rows.append(["Each frame alone", *measure(task, unrelated)])
    header = [f"{len(clips)} clips", "Frames with a curve", "Move between frames, px", "Hidden part still drawn"]
    print_table(header, rows)


if __name__ == "__main__":
    main()
