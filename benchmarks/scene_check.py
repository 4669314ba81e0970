"""What the scene check withholds: each video bundle on scenes that it learnt and on others.

All real frames are from test splits and from sets that nothing was trained on. Each video or operation is run as a
folder of stills.
"""

from collections.abc import Callable

import cv2
import numpy as np
import torch
from timing import DATA, print_table

from hilum.core.frame import Frame
from hilum.formats.annotations.dataset import by_video, open_dataset, read_pictures
from hilum.formats.video.picture import read_frames
from hilum.formats.video.sources import find_videos
from hilum.inferers.scene_check import SceneWatch
from hilum.transforms.augmentation.effects import blind_some
from hilum.workflows.launch import load_job
from hilum.workflows.video.job import VideoJob

OWN_SETS = {"overlay": "larynx", "track": "polyps", "guide": "cholecystectomy", "puncture": "ultrasound"}
NEVER_LEARNT = {
    "needle": ["needle/images"],
    "other cholecystectomy": ["voc/JPEGImages", "labelme/img_dir"],
    "instruments": ["instruments/images"],
    "robot": ["robot/clip2.avi", "robot/clip4.avi"],
}
FPS = 25

Video = list[Frame]


def held_out_videos(name: str) -> list[Video]:
    frames = open_dataset(DATA / "video" / name).split("test")
    return [list(read_pictures(video, 1 / FPS)) for video in by_video(frames)]


def videos_at(paths: list[str]) -> list[Video]:
    return [list(read_frames(video.open(FPS))) for path in paths for video in find_videos(DATA / "video" / path)]


def recoloured(image: np.ndarray) -> np.ndarray:
    """Another processor: more local contrast, and a bluer white."""
    lab = cv2.cvtColor(image, cv2.COLOR_RGB2LAB)
    lab[..., 0] = cv2.createCLAHE(2.0).apply(lab[..., 0])
    return (cv2.cvtColor(lab, cv2.COLOR_LAB2RGB) * (1.15, 1.1, 1.6)).clip(0, 255).astype(np.uint8)


def blinded(image: np.ndarray) -> np.ndarray:
    batch = torch.from_numpy(cv2.resize(image, (192, 192), interpolation=cv2.INTER_AREA)).permute(2, 0, 1)[None] / 255
    blind_some(batch, 1.0)
    return (255 * batch[0]).byte().permute(1, 2, 0).contiguous().numpy()


def withheld(job: VideoJob, videos: list[Video]) -> str:
    marks = [frame.unfamiliar for video in videos for frame in SceneWatch(job.scene).mark(video)]
    return f"{sum(marks)} of {len(marks)}"


def findings_after_a_cut(job: VideoJob, own: Video, other: Video) -> str:
    """Ten seconds of a steady view of its own scene, and then the other."""
    images = [own[0].image] * (10 * FPS) + [frame.image for frame in other[: 2 * FPS]]
    marked = list(SceneWatch(job.scene).mark(Frame.from_image(image, at, at / FPS) for at, image in enumerate(images)))
    return str(sum(not frame.unfamiliar for frame in marked[10 * FPS :]))


def changed(videos: list[Video], change: Callable[[np.ndarray], np.ndarray], every: int) -> list[Video]:
    return [
        [
            Frame.from_image(change(frame.image), time_s=frame.time_s) if at % every == every - 1 else frame
            for at, frame in enumerate(video)
        ]
        for video in videos
    ]


def main() -> None:
    torch.manual_seed(0)
    scenes = {name: held_out_videos(name) for name in OWN_SETS.values()}
    scenes |= {name: videos_at(paths) for name, paths in NEVER_LEARNT.items()}
    jobs = {
        task: load_job(task, overrides={"dataset_dir": DATA / "video/robot", "output_dir": "."}) for task in OWN_SETS
    }
    rows = [[name, *(withheld(job, videos) for job in jobs.values())] for name, videos in scenes.items()]
    for name, change, every in (("recoloured", recoloured, 1), ("one frame in five blinded", blinded, 5)):
        cells = (withheld(job, changed(scenes[OWN_SETS[task]], change, every)) for task, job in jobs.items())
        rows.append([f"its own, {name}", *cells])
    cuts = (findings_after_a_cut(job, scenes[OWN_SETS[task]][0], scenes["robot"][0]) for task, job in jobs.items())
    print_table(["Frames withheld", *jobs], [*rows, ["frames passed after a cut to robotic surgery", *cuts]])


if __name__ == "__main__":
    main()
