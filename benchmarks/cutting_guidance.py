"""Cutting guidance at 1280 x 720 beside torchvision's Mask R-CNN, and frog leaping beside the exact search.

python benchmarks/cutting_guidance.py [--weights W] [--no-codec]

Uses a GPU if there is one. `--no-codec` leaves out the rows that decode and encode video.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from timing import DATA, median_seconds, print_table
from torchvision.models.detection import maskrcnn_resnet50_fpn

from hilum.core.frame import Frame
from hilum.core.streams import in_background
from hilum.guidance.cutting.search import FrogLeaping, Lattice, ShortestPath
from hilum.guidance.drawing.canvas import Canvas, label_colours
from hilum.workflows.bundle.recipe import load_recipe
from hilum.workflows.video.cutting import CuttingGuidance

SIZE = (1280, 720)
FRAMES_PER_STILL = 10


def panning_clip(frames: int) -> Iterator[np.ndarray]:
    """The camera drifts over one real still after another: the data set has no consecutive frames."""
    stills = sorted((DATA / "video/cholecystectomy/images").glob("video1[3-9]*/*.jpg"))
    for still in np.linspace(0, len(stills) - 1, frames // FRAMES_PER_STILL).astype(int):
        image = cv2.cvtColor(cv2.imread(str(stills[still])), cv2.COLOR_BGR2RGB)
        for step in range(FRAMES_PER_STILL):
            yield cv2.warpAffine(image, np.array([[1.9, 0, -140 - 4 * step], [0, 1.9, -90 - 2 * step]]), SIZE)


def drawn_rate(task: CuttingGuidance, images: list[np.ndarray], live: bool) -> float:
    """Frames a second from pictures in memory to finished drawings."""
    colours = label_colours(task.labels)

    def work(images: list[np.ndarray]) -> None:
        frames = (Frame.from_image(image, index, index / 25) for index, image in enumerate(images))
        with in_background(task.process(frames, live), 4) as results:
            for result in results:
                task.draw(Canvas(result.frame.image, task.labels, colours), result)

    work(images[: len(images) // 8])
    return len(images) / median_seconds(lambda: work(images), repeats=1, warm_up=0)


def end_to_end_rate(images: list[np.ndarray], overrides: dict[str, Any]) -> float:
    """Frames a second from an MP4 to the overlay, frame records and report, once the network is loaded."""
    from hilum.formats.video.writer import write_video

    with tempfile.TemporaryDirectory() as folder:
        write_video(clip := Path(folder) / "clip.mp4", images)
        job = load_recipe(
            "cutting_guidance", overrides=overrides | {"dataset_dir": clip, "output_dir": folder}
        ).build_job()
        return len(images) / median_seconds(job.run, repeats=1, warm_up=0)


def peer_rate(image: np.ndarray, device: torch.device, **settings: int) -> float:
    """The network alone, with random weights, in float32."""
    torch.manual_seed(0)
    network = maskrcnn_resnet50_fpn(weights=None, weights_backbone=None, **settings).to(device).eval()
    pictures = [torch.from_numpy(image).permute(2, 0, 1).to(device) / 255]
    with torch.inference_mode():
        return 1 / median_seconds(
            lambda: network(pictures)[0]["scores"].cpu(), repeats=2 if device.type == "cpu" else 20
        )


def compare_searches(task: CuttingGuidance, images: list[np.ndarray]) -> None:
    lattices: list[Lattice] = []

    def keep(lattice: Lattice) -> np.ndarray:
        lattices.append(lattice)
        return ShortestPath()(lattice)

    task.planner = replace(task.planner, search=keep)
    list(task.process(Frame.from_image(image, index, 30 * index) for index, image in enumerate(images)))
    searches = {
        "Exact shortest path": ShortestPath(),
        "Frog leaping, the paper's 2,400 frogs and 95 iterations": FrogLeaping(),
        "Frog leaping, 200 frogs and 20 iterations": FrogLeaping(200, 20, 10),
    }
    rows = []
    for name, search in searches.items() if lattices else ():
        started = time.perf_counter()
        costs = [lattice.cost(search(lattice)) for lattice in lattices]
        milliseconds = 1000 * (time.perf_counter() - started) / len(lattices)
        least = [lattice.cost(ShortestPath()(lattice)) for lattice in lattices]
        rows.append([name, milliseconds, f"{statistics.fmean(np.divide(costs, least)) - 1:.2%}"])
    print_table([f"Search, on {len(lattices)} frames", "ms a frame", "Cost above the least"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--no-codec", action="store_true")
    arguments = parser.parse_args()
    overrides = {"weights": arguments.weights} if arguments.weights else {}
    recipe = load_recipe("cutting_guidance", overrides=overrides | {"dataset_dir": ".", "output_dir": "."})
    task = recipe.build("guidance_task")
    device, size = task.model.compute.device, tuple(recipe.config["size"])
    images = list(panning_clip(150 if device.type == "cpu" else 400))

    ours = {} if arguments.no_codec else {"Hilum, MP4 to overlay and report": end_to_end_rate(images, overrides)}
    ours["Hilum, pictures to drawings"] = drawn_rate(task, images[::2] if device.type == "cpu" else images, live=False)
    ours["Hilum, pictures to drawings, one at a time as for live video"] = drawn_rate(task, images[::3], live=True)
    small, at_our_size = cv2.resize(images[0], size), {"min_size": min(size), "max_size": max(size)}
    # Random weights fill all 100 detections, so the peer is also timed with as few as a trained one would make.
    peers = {
        "Mask R-CNN at its defaults": peer_rate(images[0], device),
        "Mask R-CNN at its defaults, 6 detections": peer_rate(images[0], device, box_detections_per_img=6),
        f"Mask R-CNN at {size[0]} x {size[1]}": peer_rate(small, device, **at_our_size),
        f"Mask R-CNN at {size[0]} x {size[1]}, 6 detections": peer_rate(
            small, device, box_detections_per_img=6, **at_our_size
        ),
    }
    headline = next(iter(ours.values()))
    where = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} CPU threads"
    rows = [[name, rate, ""] for name, rate in ours.items()]
    rows += [[name, rate, f"{headline / rate:.1f} times"] for name, rate in peers.items()]
    print_table([f"1280 x 720 on {where}", "Frames a second", "The first row is"], rows)
    compare_searches(task, images[::FRAMES_PER_STILL])


if __name__ == "__main__":
    main()
