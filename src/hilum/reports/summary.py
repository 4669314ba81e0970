"""summary.csv: a row for each case that any run has put into one output folder."""

import unicodedata
from pathlib import Path
from typing import Any

from hilum.core.errors import InputError, UsageError
from hilum.core.outcome import Outcome
from hilum.formats.table import read_table, without_guard, write_csv

Row = dict[str, Any]
NAME = "summary.csv"


def read_summary(folder: Path) -> dict[str, Row]:
    """Earlier runs' rows by case, as text, even if a spreadsheet has saved the file since.

    Raises:
        UsageError: The file is not one that can be added to, so writing would lose it.
    """
    if not (folder / NAME).exists():
        return {}
    try:
        table = read_table(folder / NAME, header_has=("case",))
        case, _ = table.column("case"), table.column("status")
    except InputError as error:
        raise UsageError(f"{error}; move it, or choose another output folder") from error
    rows = ([*map(without_guard, row.cells)] for row in table.rows)
    return {cells[case]: dict(zip(table.header or (), cells, strict=True)) for cells in rows}


def add_to_summary(folder: Path, outcome: Outcome) -> list[Row]:
    """Replaces the rows of the outcome's cases, and returns all rows."""
    rows = read_summary(folder)
    for result in outcome.cases:
        row = {"case": result.case, "status": result.status, "reason": result.reason, **result.facts}
        rows[unicodedata.normalize("NFC", result.case)] = row  # As tables are read.
    if rows:
        write_csv(folder / NAME, rows.values())
    return list(rows.values())
