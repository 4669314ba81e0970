"""What a training run keeps in its output folder: curves, and a checkpoint to resume from."""

import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from hilum.core.errors import InputError, UsageError
from hilum.formats.atomic import atomic_file
from hilum.formats.table import write_csv
from hilum.reports.charts import line_chart
from hilum.reports.page import write_page
from hilum.runtime.weights import read_tensors

FORMAT_VERSION = 1


@dataclass
class TrainingRecord:
    """How far a run has come.

    Attributes:
        fingerprint: Of the config, so that only the same run resumes.
        rows: One for each epoch: `loss...` values, and `val_...` scores where it was validated.
        stale_validations: Validations since the best one.
    """

    fingerprint: str = ""
    epoch: int = 0
    seconds: float = 0.0
    best_score: float = -math.inf
    best_epoch: int = 0
    stale_validations: int = 0
    rows: list[dict[str, float]] = field(default_factory=list)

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
    write_csv(folder / "curves.csv", record.rows)


def resume_from_checkpoint(folder: Path, fingerprint: str, parts: dict[str, Any]) -> TrainingRecord:
    """Restores `parts` from the folder's checkpoint, if it has one. Another run's files are never overwritten."""
    path = folder / "checkpoint.pt"
    if not path.exists():
        if (folder / "model.pt").exists():
            raise UsageError(f"{folder} already holds a model.pt; choose another output folder")
        return TrainingRecord(fingerprint)
    checkpoint = read_tensors(path)
    if checkpoint.get("format_version") != FORMAT_VERSION:
        raise InputError(path, "not a checkpoint that this Hilum can resume")
    if checkpoint["record"]["fingerprint"] != fingerprint:
        raise UsageError(f"{folder} holds a run with other data or settings; choose another output folder")
    for name, part in parts.items():
        part.load_state_dict(checkpoint[name])
    return TrainingRecord(**checkpoint["record"])


def write_curves_page(folder: Path, record: TrainingRecord) -> None:
    def chart(prefix: str, title: str) -> str | None:
        names = dict.fromkeys(name for row in record.rows for name in row if name.startswith(prefix))
        rows_of = {name: [row for row in record.rows if name in row] for name in names}
        series = {name: ([r["epoch"] for r in rows], [r[name] for r in rows]) for name, rows in rows_of.items()}
        return line_chart(series, "epoch", title) if series else None

    charts = {"Training loss": chart("loss", "loss"), "Validation": chart("val_", "score")}
    write_page(folder / "curves.html", "training.html", title="Training", record=record, charts=charts)
