"""The catheter's pose on rendered clips, against the pose that they were rendered with."""

import math
from collections.abc import Iterable

import numpy as np
from timing import print_table

from hilum.core.frame import Frame, Pose
from hilum.evaluators.pose import Jitter
from hilum.guidance.catheter.pose import PoseFinder
from hilum.synthetic.video.catheter_clip import FPS, LABELS, RenderedFrame, catheter_clip
from hilum.workflows.bundle.recipe import load_recipe

SEEDS = range(100, 106)
FRAMES = 40
SENSOR_NOISE = 4


def filmed(clip: list[RenderedFrame]) -> Iterable[Frame]:
    rng = np.random.default_rng(0)
    for index, frame in enumerate(clip):
        noisy = frame.image + SENSOR_NOISE * rng.standard_normal(frame.image.shape, np.float32)
        yield Frame.from_image(noisy.clip(0, 255).astype(np.uint8), index, index / FPS)


def score(clips: list[list[RenderedFrame]], poses: list[list[object]]) -> list[object]:
    errors, jitter = [], Jitter()
    for clip, found in zip(clips, poses, strict=True):
        for frame, pose in zip(clip, found, strict=True):
            jitter.add(pose if isinstance(pose, Pose) else None)
            if isinstance(pose, Pose):
                scale_error = 100 * abs(pose.width / frame.pose.width - 1)
                errors.append((math.dist(pose.anchor, frame.pose.anchor), pose.angle_to(frame.pose), scale_error))
        jitter.add(None)
    return [f"{len(errors)} of {sum(map(len, clips))}", *np.mean(errors, axis=0).tolist(), *jitter.summary().values()]


def main() -> None:
    clips = [list(catheter_clip(FRAMES, seed=seed)) for seed in SEEDS]
    find_pose = PoseFinder(LABELS)
    rows = [["Exact mask", *score(clips, [[find_pose(frame.mask) for frame in clip] for clip in clips])]]
    task = load_recipe("catheter_overlay", overrides={"dataset_dir": ".", "output_dir": "."}).build("overlay_task")
    for name, task.smoothing in (("Network", False), ("Network, smoothed", True)):
        rows.append([name, *score(clips, [[result.detail for result in task.process(filmed(c))] for c in clips])])
    figures = ["Anchor (px)", "Rotation (rad)", "Scale (%)", "Anchor jitter (px)", "Rotation jitter (rad)"]
    print_table(["Pose from, at 608 x 416", "Frames with a pose", *figures], rows)


if __name__ == "__main__":
    main()
