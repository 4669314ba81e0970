"""The loop over studies or videos that every inference job shares."""

import csv
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from hilum.core.errors import HilumError, RefusedError
from hilum.core.outcome import CaseResult, Outcome, Status
from hilum.formats.table import write_csv
from hilum.workflows.console import describe_error, progress_bar, say, wants_tracebacks
from hilum.workflows.recipe import Recipe

Item = TypeVar("Item")


class CohortJob(ABC, Generic[Item]):
    """Processes each input by itself, so that a bad one never stops the rest, and writes summary.csv.

    Args:
        dataset: The inputs, as light values that can be pickled.
        output_dir: Gets a folder for each input.
        workers: Processes on this machine.
        scheduler: The address of a dask.distributed scheduler, whose workers then do the work.
    """

    recipe: Recipe | None = None

    def __init__(
        self, dataset: Sequence[Item], output_dir: str | Path, workers: int = 1, scheduler: str | None = None
    ) -> None:
        self.dataset = dataset
        self.output_dir = Path(output_dir)
        self.workers = workers
        self.scheduler = scheduler

    @abstractmethod
    def identify(self, item: Item) -> dict[str, Any]:
        """The first columns of an input's row in summary.csv. `case` names its folder."""

    @abstractmethod
    def process(self, item: Item) -> CaseResult:
        """Writes one input's folder. Raises RefusedError or InputError to give up on that input alone."""

    def attempt(self, item: Item) -> CaseResult:
        """`process`, with any error turned into the result."""
        try:
            return self.process(item)
        except Exception as error:  # Even a fault of ours must cost a cohort only one case.
            if wants_tracebacks() and not isinstance(error, HilumError):
                raise
            return self.failure(item, error)

    def failure(self, item: Item, error: Exception) -> CaseResult:
        status = Status.REFUSED if isinstance(error, RefusedError) else Status.FAILED
        # The traceback would keep the case's voxels or frames alive until the cohort ends.
        error.__traceback__ = error.__cause__ = error.__context__ = None
        return CaseResult(self.identify(item)["case"], status, describe_error(error), error=error)

    def run(self) -> Outcome:
        self.output_dir.mkdir(parents=True, exist_ok=True)
        results: dict[int, CaseResult] = {}
        try:
            with progress_bar("Cases", len(self.dataset)) as bar:
                for index, result in self._results():
                    results[index] = replace(result, facts={**self.identify(self.dataset[index]), **result.facts})
                    say(_progress_line(result))
                    bar.advance()
        finally:
            outcome = Outcome([results[index] for index in sorted(results)])
            self.summarise(outcome)
        return outcome

    def _results(self) -> Iterator[tuple[int, CaseResult]]:
        yield from enumerate(map(self.attempt, self.dataset))

    def summarise(self, outcome: Outcome) -> list[dict[str, Any]]:
        """Writes summary.csv, keeping the rows of earlier runs' other cases, and returns its rows."""
        path = self.output_dir / "summary.csv"
        rows: dict[str, dict[str, Any]] = {}
        if path.is_file():
            with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
                rows = {row["case"]: row for row in csv.DictReader(file) if "case" in row}
        for result in outcome.cases:
            rows[result.case] = {"case": result.case, "status": result.status, "reason": result.reason, **result.facts}
        if rows:
            write_csv(path, rows.values())
        return list(rows.values())


def _progress_line(result: CaseResult) -> str:
    parts = [f"{result.case}: {result.status}", result.reason, str(result.folder or "")]
    return ": ".join(part for part in parts if part)
