"""How a run over many inputs ended."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from hilum.core.specs import read_json


class Status(StrEnum):
    DONE = "done"
    REFUSED = "refused"
    FAILED = "failed"


@dataclass(frozen=True)
class CaseResult:
    """How one study or video ended.

    Attributes:
        case: The name of its folder.
        reason: Why it was refused or failed, or what to know about a result.
        folder: Where its outputs are, if it has any.
        facts: Its other columns in summary.csv.
        error: What stopped it.
        skipped: An earlier run had finished it.
    """

    case: str
    status: Status = Status.DONE
    reason: str = ""
    folder: Path | None = None
    facts: dict[str, Any] = field(default_factory=dict)
    error: Exception | None = None
    skipped: bool = False

    @property
    def report(self) -> dict[str, Any]:
        """The content of its report.json; empty if it has no outputs."""
        return dict(read_json(self.folder / "report.json")) if self.folder else {}


@dataclass(frozen=True)
class Outcome:
    """Every case of one run, in the order of the input."""

    cases: list[CaseResult]

    @property
    def exit_status(self) -> int:
        return int(any(case.status != Status.DONE for case in self.cases))

    def raise_first_error(self) -> None:
        for case in self.cases:
            if case.error is not None:
                raise case.error
