"""How the shipped catheter weights stand up to sudden light and blood, and to surgery with no catheter in it."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from timing import DATA, print_table

from hilum.core.frame import Frame
from hilum.evaluators.frames import OverlapMetric
from hilum.formats.annotations.dataset import open_dataset, read_pictures
from hilum.formats.annotations.records import LabelledFrame
from hilum.transforms.augmentation.effects import Effect, add_blood, change_light
from hilum.workflows.launch import load_job
from hilum.workflows.video.evaluation import to_prediction


def pictures(frames: list[LabelledFrame], effect: Effect | None = None) -> Iterator[Frame]:
    torch.manual_seed(0)
    for frame in frames:
        (picture,) = read_pictures([frame])
        if effect:
            degraded = effect(torch.from_numpy(picture.image).permute(2, 0, 1)[None] / 255, torch.ones(1))
            picture = replace(picture, image=(255 * degraded[0]).round().byte().permute(1, 2, 0).contiguous().numpy())
        yield picture


def main() -> None:
    job = load_job("catheter_overlay", "evaluate", {"dataset_dir": DATA / "video" / "larynx", "output_dir": "."})
    frames, labels, rows = job.data.split("test"), job.data.labels, []
    for name, effect in (("as recorded", None), ("sudden light", change_light), ("blood", add_blood)):
        overlap = OverlapMetric(labels)
        for frame, result in zip(frames, job.task.process(pictures(frames, effect)), strict=True):
            overlap.update(to_prediction(result, labels), job.data.annotation(frame), frame)
        rows.append([name, overlap.summary()["IoU tube"]])
    print_table(["Test frames", "Tube IoU"], rows)

    rows = []
    for name in ("cholecystectomy", "polyps"):
        frames = open_dataset(DATA / "video" / name).split("test")
        rows.append([name, len(frames), sum(bool(r.record["pose"]) for r in job.task.process(pictures(frames)))])
    print_table(["No catheter in view", "Frames", "With a pose"], rows)


if __name__ == "__main__":
    main()
