"""A video bundle's training run: its labelled frames, and its steps in order."""

import os
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

from hilum.core.errors import InputError, UsageError
from hilum.formats.annotations.dataset import ClassMatcher, LabelledSet, open_dataset
from hilum.formats.annotations.splits import SPLITS
from hilum.workflows.bundle.recipe import Recipe
from hilum.workflows.console import say

Step = Callable[[Path, Path], None]
"""Copies a weights file, and adds to its card."""


def open_training_data(folder: str | PathLike[str] | None, **options: Any) -> LabelledSet:
    """`open_dataset`, and a line that tells the user the run's classes and splits. Without a folder, an empty set.

    Raises:
        InputError: A class has nothing to learn from. Weights that name it would never find it, and not say so.
    """
    if folder is None:
        return LabelledSet(Path(), "", [], "", [], [], {split: [] for split in SPLITS}, ClassMatcher({}, False), {})
    data = open_dataset(folder, **options)
    say(data.describe())
    if absent := data.classes_without_object(data.split("train")):
        remedy = "label some in a training video (see splits.json), or leave it out with `classes` and `aliases`"
        raise InputError(folder, f"the training frames hold no object of {' or '.join(absent)}; {remedy}")
    return data


class TrainingJob:
    """Runs `training`, and then adds the `validation` and the `scene_check` to `output_dir`/model.pt.

    Args:
        validate_only: Takes only the validation, on a copy of `weights`.
        scene_only: Takes only the scene check, likewise.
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

    def run(self) -> Any:
        record, source = None, (target := Path(self.output_dir) / "model.pt")
        if self.training is not None:
            self.training.recipe = self.recipe
            record = self.training.run()
        elif target.exists():
            raise UsageError(f"{self.output_dir} already holds a model.pt; choose another output folder")
        else:
            source = Path(str(self.weights))
        for step in self.steps if int(os.environ.get("RANK", 0)) == 0 else ():
            step(source, target)
            source = target
        return record
