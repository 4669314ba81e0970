"""Opens labelled frames for a training run."""

from os import PathLike
from typing import Any

from hilum.formats.annotations.dataset import LabelledSet, open_dataset
from hilum.workflows.console import say


def open_training_data(folder: str | PathLike[str], **options: Any) -> LabelledSet:
    """`open_dataset`, and a line that tells the user which classes and splits the run will have."""
    data = open_dataset(folder, **options)
    say(data.describe())
    return data
