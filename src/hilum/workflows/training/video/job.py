"""A video bundle's training run: its labelled frames, and its steps in order."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

from hilum.core.errors import InputError, UsageError
from hilum.core.text import natural_key
from hilum.formats.annotations.dataset import ClassMatcher, LabelledSet, by_video, open_dataset
from hilum.formats.annotations.splits import SPLITS, TOO_FEW_VIDEOS
from hilum.networks.dinov2_head import DINOV2
from hilum.runtime.compute import Compute
from hilum.runtime.weights import read_tensors
from hilum.workflows.bundle.recipe import Recipe
from hilum.workflows.console import say
from hilum.workflows.training.video.teacher import model_labelled_frames

Step = Callable[[Path, Path], None]
"""Copies a weights file, and adds to its card."""


_FEW_FRAMES, _FEW_VIDEOS = 40, 2
_MOST_FRAMES_FOR_DINOV2 = 100
_CLOSING_SHARE, _SECONDS_PER_VALIDATION_FRAME = 0.02, 0.5


@dataclass(frozen=True, eq=False, repr=False)
class TrainingSet(LabelledSet):
    """A run's data. Opening it is the first thing that a run does, so `opened_s` starts its clock."""

    opened_s: float = field(default_factory=time.monotonic)


def open_training_data(
    folder: str | PathLike[str] | None,
    unlabelled: str | Path | None = None,
    unlabelled_frames: int = 100,
    compute: Compute | None = None,
    **options: Any,
) -> TrainingSet:
    """`open_dataset`, and a line that tells the user the run's classes and splits. Without a folder, an empty set.

    Args:
        unlabelled: Videos of which about `unlabelled_frames` frames join the training frames, labelled by a `Teacher`.

    Raises:
        InputError: A class has nothing to learn from. Weights that name it would never find it, and not say so.
    """
    if folder is None:
        return TrainingSet(Path(), "", [], "", [], [], {split: [] for split in SPLITS}, ClassMatcher({}, False), {})
    if not isinstance(unlabelled_frames, int) or unlabelled_frames < 1:
        raise UsageError(f"unlabelled_frames must be a whole number above 0, got {unlabelled_frames!r}")
    opened_s = time.monotonic()
    data = _all_for_training_if_few(TrainingSet(**vars(open_dataset(folder, **options)), opened_s=opened_s))
    say(data.describe())
    if absent := data.classes_without_object(data.split("train")):
        remedy = "label some in a training video (see splits.json), or leave it out with `classes` and `aliases`"
        raise InputError(folder, f"the training frames hold no object of {' or '.join(absent)}; {remedy}")
    if unlabelled is None:
        return data
    taught = model_labelled_frames(data, Path(str(unlabelled)).expanduser(), unlabelled_frames, compute or Compute())
    return replace(data, splits=data.splits | {"train": data.splits["train"] + taught})


def _all_for_training_if_few(data: TrainingSet) -> TrainingSet:
    """Two or three held-out frames of a training video tell nothing, and would be a large share of the labels."""
    frames = sorted(data.split("all"), key=lambda frame: (natural_key(frame.video), natural_key(frame.name)))
    was_drawn = TOO_FEW_VIDEOS in " ".join(data.split_notes) and not any(frame.stated_split for frame in frames)
    is_chosen = any(data.folder.rglob("splits.json"))
    if len(frames) > _FEW_FRAMES or len(by_video(frames)) > _FEW_VIDEOS or is_chosen or not was_drawn:
        return data
    note = "So few frames are all trained on: the val_ scores are of training frames. Score on other frames."
    splits = {"train": frames, "validation": data.splits["validation"], "test": []}
    return replace(data, splits=splits, split_notes=[note])


def choose_encoder(data: LabelledSet, output_dir: str | Path | None, usual: str | None, may: bool = True) -> str | None:
    """`dinov2` for up to 100 training frames, unless it `may` not be, or a run that began without it is resumed."""
    if not may or not 0 < len(data.split("train")) <= _MOST_FRAMES_FOR_DINOV2:
        return usual
    checkpoint = Path(output_dir or "", "checkpoint.pt")
    if checkpoint.is_file() and not any(".spread." in name for name in read_tensors(checkpoint).get("network", ())):
        return usual
    say("So few frames teach most to a small head on DINOv2. It runs more slowly than the usual network.")
    return DINOV2


def count_classes(data: LabelledSet) -> Iterator[str]:
    """A line for each class, on how many frames of each split show it."""
    shown = {
        split: Counter(value for frame in frames for value in set(data.annotation(frame).labels.tolist()))
        for split, frames in data.splits.items()
    }
    for value, name in enumerate(data.classes, 1):
        yield f"Frames with {name}: {', '.join(f'{split} {counts[value]}' for split, counts in shown.items())}."


class TrainingJob:
    """Runs `training`, and then adds the `validation` and the `scene_check` to `output_dir`/model.pt.

    Args:
        validate_only: Takes only the validation, on a copy of `weights`.
        scene_only: Takes only the scene check, likewise.
        check_only: Only counts what `data` holds, once it has passed its check and the bundle has taken it.
        minutes: Of the whole run, from when `data` was opened. `training` is told what the other steps need of them.
    """

    recipe: Recipe | None = None

    def __init__(
        self,
        training: Any,
        output_dir: str | Path,
        weights: str | Path | None = None,
        validation: Step | None = None,
        scene_check: Step | None = None,
        validate_only: bool = False,
        scene_only: bool = False,
        data: LabelledSet | None = None,
        check_only: bool = False,
        minutes: float | None = None,
    ) -> None:
        if scene_only and not (scene_check and weights):
            raise UsageError("scene_only needs weights to add the check to")
        if validate_only and (scene_only or not weights):
            raise UsageError("validate_only needs weights, and a run without scene_only")
        self.training = None if validate_only or scene_only else training
        self.steps = [
            step for step in (None if scene_only else validation, None if validate_only else scene_check) if step
        ]
        self.output_dir, self.weights = output_dir, weights
        self.data, self.check_only, self.minutes = data, check_only, minutes
        self.validation, self.scene_check = validation, scene_check

    def run(self) -> Any:
        if self.check_only and self.data is not None:
            for line in (*count_classes(self.data), "The data can be trained on."):
                say(line)
            return None
        record, source = None, (target := Path(self.output_dir) / "model.pt")
        if self.training is not None:
            self.training.recipe = self.recipe
            if self.minutes and isinstance(self.data, TrainingSet):
                self.training.spent_elsewhere_s = self._seconds_of_other_steps(self.data, self.minutes)
            record = self.training.run()
        elif target.exists():
            raise UsageError(f"{self.output_dir} already holds a model.pt; choose another output folder")
        else:
            source = Path(str(self.weights))
        for step in self.steps if int(os.environ.get("RANK", 0)) == 0 else ():
            step(source, target)
            source = target
        return record

    def _seconds_of_other_steps(self, data: TrainingSet, minutes: float) -> float:
        if int(os.environ.get("RANK", 0)) == 0:
            getattr(self.scene_check, "check", None)  # Learnt first, so that its time is known.
        to_come_s = _SECONDS_PER_VALIDATION_FRAME * len(data.split("validation")) if self.validation else 0.0
        return time.monotonic() - data.opened_s + to_come_s + _CLOSING_SHARE * 60 * minutes
