"""Opens labelled frames for a training run."""

from os import PathLike
from typing import Any

from hilum.core.errors import InputError
from hilum.formats.annotations.dataset import LabelledSet, open_dataset
from hilum.workflows.console import say


def open_training_data(folder: str | PathLike[str], **options: Any) -> LabelledSet:
    """`open_dataset`, and a line that tells the user which classes and splits the run will have.

    Raises:
        InputError: A class has nothing to learn from. Weights that name it would never find it, and not say so.
    """
    data = open_dataset(folder, **options)
    say(data.describe())
    if absent := data.classes_without_object(data.split("train")):
        remedy = "label some in a training video (see splits.json), or leave it out with `classes` and `aliases`"
        raise InputError(folder, f"the training frames hold no object of {' or '.join(absent)}; {remedy}")
    return data
