"""Whole-process time and peak memory of each task through each interface, and of video at other sizes.

The lung job has benchmarks/lung.py.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from timing import DATA, INTERFACES, print_table, run_process, task_command
from video import BUNDLES, FRAMES, repeat_clip, write_clip

from hilum.workflows.bundle.finding import SHORT_NAMES

VIDEO_TASKS = [task for task, bundle in SHORT_NAMES.items() if bundle in BUNDLES]
FRAMES_IN_4K = 25


def cost(interface: str, task: str, source: Path, scratch: Path, bundle: str = "", **options: object) -> str:
    spent = run_process(*task_command(interface, task, source, Path(mkdtemp(dir=scratch)), bundle, **options))
    return f"{spent.seconds:.1f} s, {spent.peak_mb:,.0f} MB"


def clip_for(task: str, scratch: Path, size: tuple[int, int], frames: int = FRAMES) -> Path:
    scene, _ = BUNDLES[SHORT_NAMES[task]]
    return write_clip(scratch / f"{task}-{size[1]}.mp4", DATA / "video" / scene, size, frames)


def through_each_interface(clips: dict[str, Path], scratch: Path) -> None:
    ultrasound, lobes = DATA / "video" / "ultrasound", DATA / "ct" / "references" / "LIDC-IDRI-0001_lobes.nii.gz"
    rows: list[list[object]] = []
    for title, task, source in (("inspect, 12 studies", "inspect", DATA / "ct"), ("mesh, 6 labels", "mesh", lobes)):
        costs = [cost(way, task, source, scratch) if way != "monai.bundle" else "no bundle" for way in INTERFACES]
        rows.append([title, *costs])
    for task, clip in clips.items():
        rows.append([f"{task}, {FRAMES} frames of 480p", *(cost(way, task, clip, scratch) for way in INTERFACES)])
    for title, task, options in (("train, 6 s", "train", {"minutes": 0.1}), ("evaluate, 40 frames", "evaluate", {})):
        costs = [cost(way, task, ultrasound, scratch, "puncture_detection", **options) for way in INTERFACES]
        rows.append([f"{title} (puncture)", *costs])
    print_table(["Task", *INTERFACES], rows)


def at_other_sizes(clips: dict[str, Path], scratch: Path) -> None:
    rows = []
    for task, clip in clips.items():
        long, large = repeat_clip(clip, scratch / "long.mp4", 10), clip_for(task, scratch, (3840, 2160), FRAMES_IN_4K)
        rows.append([task, cost("hilum", task, long, scratch), cost("hilum", task, large, scratch)])
    print_table(["`hilum`", f"{10 * FRAMES:,} frames of 480p", f"{FRAMES_IN_4K} frames of 4K"], rows)


def main() -> None:
    helps = sorted(run_process(Path(sys.executable).with_name("hilum"), "--help").seconds for _ in range(5))
    print_table(["Command", "Seconds"], [("`hilum --help`", helps[2])])
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        clips = {task: clip_for(task, scratch, (854, 480)) for task in VIDEO_TASKS}
        through_each_interface(clips, scratch)
        at_other_sizes(clips, scratch)


if __name__ == "__main__":
    main()
