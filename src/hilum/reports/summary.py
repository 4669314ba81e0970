"""summary.csv: a row for each case that any run has put into one output folder."""

import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hilum.core.errors import InputError, UsageError
from hilum.core.outcome import Outcome
from hilum.core.text import match_key
from hilum.formats.table import is_number, read_table, without_guard, write_csv

Row = dict[str, Any]
SUMMARY = "summary.csv"


def read_summary(folder: Path, columns: Iterable[str] = ()) -> dict[str, Row]:
    """Earlier runs' rows by case, as text, even if a spreadsheet has saved the file since.

    Args:
        columns: Are known again in any letter case, and with spaces for underscores.

    Raises:
        UsageError: The file is not one that can be added to, so writing would lose it.
    """
    if not (folder / SUMMARY).exists():
        return {}
    try:
        table = read_table(folder / SUMMARY, header_has=("case",))
        case, _ = table.column("case"), table.column("status")
    except InputError as error:
        raise UsageError(f"{error}; move it, or choose another output folder") from error
    spellings = {match_key(name): name for name in ("case", "status", "reason", *columns)}
    header = [spellings.get(match_key(name), name) for name in table.header or ()]
    rows: dict[str, Row] = {}
    for line, cells in table.rows:
        plain = [without_guard(cell) for cell in cells]
        if table.has_decimal_commas:
            plain = [cell.replace(",", ".") if is_number(cell) else cell for cell in plain]
        name = without_guard(cells[case])
        # A user's remarks, and copies of a row, stay too.
        rows[f"{name}/{line}" if name in rows else name] = dict(zip(header, plain, strict=True)) | {header[case]: name}
    return rows


def add_to_summary(folder: Path, outcome: Outcome) -> list[Row]:
    """Updates the rows of the outcome's cases, and returns those of all cases.

    A row keeps what the outcome says nothing about: a user's own columns, and the figures of a folder that stays.
    """
    rows = read_summary(folder, {column for result in outcome.cases for column in result.facts})
    for result in outcome.cases:
        row = rows.setdefault(unicodedata.normalize("NFC", result.case), {})  # As tables are read.
        row |= {"case": result.case, "status": result.status, "reason": result.reason, **result.facts}
    if rows:
        write_csv(folder / SUMMARY, rows.values())
    return [row for row in rows.values() if row.get("status")]
