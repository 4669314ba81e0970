"""Picks the frames that are most worth labelling, and writes them as labelme files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from hilum.core.errors import InputError, UsageError
from hilum.core.frame import Frame, FrameResult
from hilum.core.text import counted
from hilum.formats.annotations.labelme import write_proposal
from hilum.formats.annotations.raster import outline_mask
from hilum.formats.annotations.records import Shape
from hilum.formats.atomic import make_output_folder, write_bytes
from hilum.formats.video.burnt_in import blur_text, find_text
from hilum.formats.video.picture import restore_source
from hilum.inferers.scene_check import as_batch, describe, is_blank
from hilum.runtime.compute import Compute
from hilum.workflows.bundle.recipe import load_recipe
from hilum.workflows.console import say
from hilum.workflows.training.video.sampling import spread_frames

_CANDIDATES_PER_PICK, _LEAST_CANDIDATES = 10, 200


class FramePicking:
    """Writes `output_dir`/<video>/<frame>.png and .json. It adds to what earlier runs picked, and replaces nothing.

    Args:
        count: How many frames to pick.
        weights: Their findings are written as proposals. Without them, the files hold no shapes.
    """

    def __init__(
        self,
        videos: str | Path,
        output_dir: str | Path,
        count: int,
        bundle_root: str | Path,
        compute: Compute,
        weights: str | Path | None = None,
    ) -> None:
        if not isinstance(count, int) or count < 1:
            raise UsageError(f"pick must be a whole number above 0, got {count!r}")
        self.videos, self.output_dir, self.count, self.compute = videos, Path(output_dir), count, compute
        if self.output_dir.resolve().is_relative_to(Path(videos).resolve()):
            raise UsageError("the frames to label must go to a folder outside the videos' own")
        options = {"dataset_dir": videos, "output_dir": output_dir, "weights": weights, "scene_check": False}
        options |= {"device": str(compute.device), "precision": compute.precision}
        self.task = weights and load_recipe(bundle_root, "inference", options).build("evaluator").task

    def run(self) -> list[Path]:
        """The labelme files that were added."""
        make_output_folder(self.output_dir)
        say("Comparing frames from all through the video.")
        wanted = max(_CANDIDATES_PER_PICK * self.count, _LEAST_CANDIDATES)
        features = {
            self._path(video.fingerprint, frame): describe(as_batch([frame.image]), self.compute)[0]
            for video, frame in spread_frames(self.videos, wanted)
            if not is_blank(frame.image)
        }
        paths = [path for path in features if not path.exists() and not path.with_suffix(".json").exists()]
        if not paths:
            raise InputError(self.videos, "has no frame left to pick: they are blank, or were picked before")
        earlier = (
            cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)
            for path in self.output_dir.glob("video-*/*.png")
            if path.stat().st_size
        )
        known = [
            describe(as_batch([image[..., ::-1].copy()]), self.compute)[0] for image in earlier if image is not None
        ]
        chosen = {paths[place] for place in most_telling(torch.stack([features[p] for p in paths]), known, self.count)}
        for video, frame in spread_frames(self.videos, wanted):  # Again, since whole frames would not fit in memory.
            if (path := self._path(video.fingerprint, frame)) in chosen:
                self._write(path, frame)
        task = (
            "Correct each, or tick `checked` if it is right"
            if self.task
            else "Draw each, or tick `checked` if it is empty"
        )
        say(f"{counted(len(chosen), 'frame')} -> {self.output_dir}. {task}, in labelme; then train on that folder.")
        return sorted(path.with_suffix(".json") for path in chosen)

    def _path(self, source_id: str, frame: Frame) -> Path:
        """Without the video's name, which may be a patient's: these files go to whoever labels them."""
        return self.output_dir / f"video-{source_id}" / f"{source_id}_{frame.index:06d}.png"

    def _write(self, path: Path, frame: Frame) -> None:
        shapes = _shapes(next(self.task.process(iter([frame]))), self.task.labels) if self.task else ()
        picture = restore_source(blur_text(frame.image, find_text(frame.image)), frame.area)
        write_bytes(path, cv2.imencode(".png", picture[..., ::-1])[1].tobytes())
        write_proposal(path, frame.area.source_shape, shapes)


def most_telling(features: Tensor, known: Sequence[Tensor], count: int) -> list[int]:
    """One by one, the frame that most shortens the way from all frames to their nearest picked or `known` one."""
    distances, chosen = torch.cdist(features, features), list[int]()
    nearest = torch.cdist(features, torch.stack(list(known))).amin(1) if known else distances.amax(1)
    for _ in range(min(count, len(features))):
        left = torch.minimum(distances, nearest).sum(1)
        left[chosen] = torch.inf
        chosen.append(int(left.argmin()))
        nearest = torch.minimum(nearest, distances[chosen[-1]])
    return chosen


def _shapes(result: FrameResult, labels: Mapping[str, Any]) -> tuple[Shape, ...]:
    area = result.frame.area
    if result.mask is not None:
        return outline_mask(restore_source(result.mask, area), labels)
    return tuple(
        Shape(found.label, "rectangle", area.to_source(np.reshape(found.box, (2, 2)))) for found in result.objects
    )
