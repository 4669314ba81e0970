"""The page of a whole cohort: how each figure is distributed, and the cases to look at first."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from hilum.core.outcome import Status
from hilum.formats.tables.numbers import as_number
from hilum.reports.page import write_page
from hilum.reports.summary import Row

COHORT_PAGE = "cohort.html"
MOST_ROWS = 1000
_BINS = 20
_FEWEST_FOR_OUTLIERS = 8
_OUTLIER_DEVIATIONS = 3.5
_MAD_TO_SD = 1.4826


@dataclass(frozen=True)
class Distribution:
    """One column over the finished cases; `spread` is a standard deviation that outliers do not sway."""

    low: float
    median: float
    high: float
    spread: float
    counts: list[int]


def write_cohort_page(
    folder: Path, rows: Sequence[Row], figures: Mapping[str, str], doubt: Callable[[Row], float]
) -> None:
    """Writes cohort.html.

    Args:
        rows: Those of summary.csv.
        figures: The columns of numbers to show, and their titles.
        doubt: Higher for a finished case that deserves less trust.
    """
    partial = [row for row in rows if row.get("status") == Status.DONE and row.get("coverage") == "partial"]
    done = [row for row in rows if row.get("status") == Status.DONE and row.get("coverage") != "partial"] or partial
    distributions = {name: found for name in figures if (found := _distribution([number(row, name) for row in done]))}
    cases: list[dict[str, Any]] = []
    for row in rows:
        values = {name: number(row, name) for name in distributions}
        unusual = [name for name, value in values.items() if _is_unusual(value, distributions[name])]
        is_done = row.get("status") == Status.DONE
        rank = (not is_done, bool(row.get("reason")), bool(unusual), doubt(row) if is_done else 0)
        # A volume file's name, which may be a patient's, stays in summary.csv.
        reason = str(row.get("reason") or "").removeprefix(f"{PurePosixPath(row.get('path') or '').name}: ")
        cases.append({"row": row, "reason": reason, "values": values, "unusual": unusual, "rank": rank})
    cases = sorted(cases, key=lambda case: case["rank"], reverse=True)[:MOST_ROWS]
    write_page(
        folder / COHORT_PAGE,
        "cohort.html",
        title="Cohort",
        statuses=Counter(str(row.get("status")) for row in rows),
        figures=figures,
        set_aside=0 if done is partial else len(partial),
        distributions=distributions,
        cases=[case | {"has_page": (folder / case["row"]["case"] / "report.html").exists()} for case in cases],
    )


def number(row: Row, column: str) -> float:
    """NaN where a row has no such figure. A person may have typed it with a decimal comma."""
    return as_number(str(row.get(column)).strip())


def _distribution(column: list[float]) -> Distribution | None:
    values = np.array(column)[np.isfinite(column)]
    if not values.size:
        return None
    median = float(np.median(values))
    spread = _MAD_TO_SD * float(np.median(np.abs(values - median))) if values.size >= _FEWEST_FOR_OUTLIERS else 0.0
    return Distribution(values.min(), median, values.max(), spread, np.histogram(values, _BINS)[0].tolist())


def _is_unusual(value: float, among: Distribution) -> bool:
    return bool(among.spread and abs(value - among.median) > _OUTLIER_DEVIATIONS * among.spread)
