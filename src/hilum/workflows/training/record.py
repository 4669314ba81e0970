"""What a training run keeps in its output folder: curves, and a checkpoint to resume from."""

import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from hilum.core.errors import InputError, UsageError
from hilum.core.specs import refuse_newer
from hilum.core.text import first_few
from hilum.formats.atomic import atomic_file
from hilum.formats.tables.table import write_csv
from hilum.reports.charts import line_chart
from hilum.reports.page import write_page
from hilum.runtime.weights import read_tensors
from hilum.workflows.bundle.recipe import Recipe
from hilum.workflows.training.identity import RunIdentity

FORMAT_VERSION = 3


@dataclass
class TrainingRecord:
    """How far a run has come.

    Attributes:
        config: The hashes of its `RunIdentity`, so that only the same run resumes.
        epoch: The last one that was recorded, whole or cut short. `epochs_done` counts every step.
        starting_score: Of the weights that are being fine-tuned.
        spent_elsewhere_s: What the other steps of its job took of its minutes, when it began.
        rows: One for each epoch: `loss...` values, and `val_...` scores where it was validated.
        stale_validations: Validations since the best one.
        handler_sets_rate: Whether one has taken the learning rate over from the trainer's schedule.
    """

    config: dict[str, str] = field(default_factory=dict)
    epoch: int = 0
    epochs_done: float = 0.0
    starting_score: float = math.nan
    seconds: float = 0.0
    spent_elsewhere_s: float = 0.0
    best_score: float = -math.inf
    best_epoch: int = 0
    stale_validations: int = 0
    handler_sets_rate: bool = False
    rows: list[dict[str, float]] = field(default_factory=list)

    @property
    def is_worse_than_start(self) -> bool:
        return bool(self.best_epoch) and self.best_score < self.starting_score

    def note_score(self, score: float) -> bool:
        """Records a validation of the current epoch, and says whether it is the best so far."""
        is_best = score > self.best_score or not self.best_epoch
        self.stale_validations = 0 if is_best else self.stale_validations + 1
        if is_best:
            self.best_score, self.best_epoch = -math.inf if math.isnan(score) else score, self.epoch
        return is_best


def save_checkpoint(folder: Path, record: TrainingRecord, parts: dict[str, Any]) -> None:
    """Stores the record and the `state_dict` of each part."""
    states = {name: part.state_dict() for name, part in parts.items()}
    with atomic_file(folder / "checkpoint.pt") as draft:
        torch.save({"format_version": FORMAT_VERSION, "record": asdict(record), **states}, draft)
    if record.rows:
        write_csv(folder / "curves.csv", record.rows)


def resume_from_checkpoint(folder: Path, recipe: Recipe | None, parts: dict[str, Any]) -> TrainingRecord:
    """Restores `parts` from the folder's checkpoint, if it has one. Another run's files are never overwritten."""
    path, identity = folder / "checkpoint.pt", RunIdentity(recipe.config if recipe else {})
    if not path.exists():
        if (folder / "model.pt").exists():
            raise UsageError(f"{folder} already holds a model.pt; choose another output folder")
        return TrainingRecord(identity.hashes())
    checkpoint = read_tensors(path)
    refuse_newer(path, version := checkpoint.pop("format_version", 0), FORMAT_VERSION)
    if "config" not in (stored := checkpoint.pop("record", {})):
        raise InputError(path, "not a checkpoint")
    hashes = identity.hashes_in_first_release(stored["config"]) if version == 2 else identity.hashes()
    # Keys that a later release adds or drops say nothing about the run.
    differing = [key for key, value in hashes.items() if stored["config"].get(key, value) != value]
    if differing := differing or ["learning-rate handlers"] * (checkpoint.keys() != parts.keys()):
        raise UsageError(
            f"{folder} holds a run with other {first_few(differing, 3, ', ')}; choose another output folder"
        )
    for name, part in parts.items():
        part.load_state_dict(checkpoint[name])
    return TrainingRecord(**stored | {"config": identity.hashes()})


def write_curves_page(folder: Path, record: TrainingRecord) -> None:
    def chart(prefix: str, title: str) -> str | None:
        names = dict.fromkeys(name for row in record.rows for name in row if name.startswith(prefix))
        rows_of = {name: [row for row in record.rows if name in row] for name in names}
        series = {name: ([r["epoch"] for r in rows], [r[name] for r in rows]) for name, rows in rows_of.items()}
        return line_chart(series, "epoch", title) if series else None

    charts = {"Training loss": chart("loss", "loss"), "Validation": chart("val_", "score")}
    score = next((name for row in record.rows for name in row if name.startswith("val_")), "")
    write_page(
        folder / "curves.html", "training.html", title="Training", record=record, charts=charts, score_name=score
    )
