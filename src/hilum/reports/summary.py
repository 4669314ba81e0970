"""summary.csv: a row for each case that any run has put into one output folder. What a person typed in it stays."""

import csv
import io
import json
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hilum.core.errors import UsageError
from hilum.core.outcome import CaseResult, Outcome, Status
from hilum.core.text import match_key
from hilum.formats.atomic import locked, write_text
from hilum.formats.tables.decisions import Decisions, read_decisions, typed_in_summary
from hilum.formats.tables.numbers import as_number, is_number
from hilum.formats.tables.table import SEPARATORS, escape_cell, write_cells

Row = dict[str, Any]
SUMMARY = "summary.csv"
WRITTEN = ".summary.json"
"""Each cell's latest results, by case and column. A cell that holds none of them is a person's."""
NEWER = "newer_results"
"""The column for results that changed while a person's text was in their cell."""
DECIDED = " decided"
"""No column: in the rows that are returned, the key of the `Decision` that their `decision` comes from."""
FORMAT_VERSION = 1
_RESULTS_KEPT = 5  # A spreadsheet that was open during a run saves earlier ones again.

_Results = dict[str, list[str]]


@dataclass
class Sheet:
    """Every cell of a summary.csv, as typed. A row is by position, since a user's columns may lack or share a name."""

    titles: list[list[str]]
    header: list[str]
    rows: list[dict[int, str]]

    def column(self, name: str) -> int:
        """Is added, if there is none."""
        if name not in self.header:
            self.header.append(name)
        return self.header.index(name)

    def cells(self, row: dict[int, str]) -> list[str]:
        return [row.get(at, "") for at in range(len(self.header))]

    def named(self, row: dict[int, str]) -> Row:
        """Of columns that share a name, the first."""
        return dict(zip(reversed(self.header), map(_unguarded, reversed(self.cells(row))), strict=True))

    def cases(self) -> list[Row]:
        """The rows that are no remarks, by their columns' names."""
        return [row for row in map(self.named, self.rows) if row.get("case") and row.get("status")]


def read_summary(folder: Path, columns: Iterable[str] = ()) -> Sheet:
    """What earlier runs wrote, even if a spreadsheet has saved the file since.

    Args:
        columns: Are known again in any letter case, and with spaces for underscores.

    Raises:
        UsageError: The file is not one that can be added to, so writing would lose it.
    """
    path, cause = folder / SUMMARY, "no column is named 'case', or none 'status'"
    spellings = {match_key(name): name for name in ("case", "status", "reason", "decision", *columns)}
    try:
        text = path.read_bytes().decode("utf-8-sig") if path.exists() else ""
        if not text.strip():
            return Sheet([], ["case", "status", "reason"], [])
        for separator in SEPARATORS.strip(" "):
            rows = [
                row for row in csv.reader(io.StringIO(text, newline=""), delimiter=separator) if row[:1] != ["sep="]
            ]
            at = next((at for at, row in enumerate(rows) if {"case", "status"} <= set(map(match_key, row))), None)
            if at is not None:
                header = [
                    name if name in spellings.values() else spellings.get(match_key(name), name) for name in rows[at]
                ]
                header += [""] * (max(map(len, rows)) - len(header))
                return Sheet(rows[:at], header, [dict(enumerate(row)) for row in rows[at + 1 :]])
    except UnicodeDecodeError:
        cause = "not UTF-8 text; save it as 'CSV UTF-8'"
    except (OSError, csv.Error) as error:
        cause = getattr(error, "strerror", None) or str(error)
    raise UsageError(f"{path}: {cause}; move it, or choose another output folder")


def add_to_summary(folder: Path, outcome: Outcome) -> list[Row]:
    """Updates the rows of the outcome's cases, and returns those of all cases, as text.

    A row keeps what the outcome says nothing about: a user's own columns, and the figures of a folder that stays.
    Its `decision` is that of decisions.csv, or else what a person typed in that column.
    """
    ours = {name for result in outcome.cases for name in result.facts}
    with locked(folder / SUMMARY):
        sheet, written = read_summary(folder, ours), _read_written(folder)
        by_case = {_key(row.get(sheet.column("case"), "")): row for row in reversed(sheet.rows)}
        for case in written.keys() - by_case.keys():
            if case.isdigit() and (short := case.lstrip("0")) in by_case and short not in written:
                by_case[case] = by_case.pop(short)  # A spreadsheet has made 7 of 007.
        written = {case: results for case, results in written.items() if case in by_case}
        for case, row in by_case.items():
            _undo_spreadsheet(sheet, row, written.get(case), ours)
        for result in outcome.cases:
            if (case := _key(result.case)) not in by_case:
                sheet.rows.append(by_case.setdefault(case, {}))
            written[case] = _update(sheet, by_case[case], result, written.get(case))
        try:
            decisions = read_decisions(folder)
            for case, row in by_case.items():
                _put_decision(sheet, row, decisions, written.get(case, {}))
        finally:  # A decisions.csv that was spoilt during the run must not cost its results.
            if outcome.cases:
                # In this order, a kill in between makes no result look like a person's.
                write_text(folder / WRITTEN, json.dumps({"format_version": FORMAT_VERSION, "cases": written}))
                write_cells(folder / SUMMARY, [*sheet.titles, sheet.header, *map(sheet.cells, sheet.rows)])
    rows = sheet.cases()
    for named in rows:
        named[DECIDED] = decisions.of(named) or typed_in_summary(named.get("decision", ""))
        named["decision"] = named[DECIDED].on(named)
    return rows


def _put_decision(sheet: Sheet, row: dict[int, str], decisions: Decisions, results: _Results) -> None:
    decision = decisions.of(named := sheet.named(row))
    word, earlier = decision.on(named) if decision else "", results.get("decision", [])
    if (cell := named.get("decision", "")) != word and (not cell.strip() or cell in earlier):
        row[sheet.column("decision")] = word
        results["decision"] = sorted({*earlier, word} - {""})


def _read_written(folder: Path) -> dict[str, _Results]:
    with suppress(OSError, ValueError, LookupError, TypeError):
        return dict(json.loads((folder / WRITTEN).read_bytes())["cases"])
    return {}


def _undo_spreadsheet(sheet: Sheet, row: dict[int, str], results: _Results | None, ours: set[str]) -> None:
    """Gives Hilum's cells back their decimal points and apostrophes, as the file is written with commas."""
    for at, cell in row.items():
        if results is not None:
            row[at] = next((old for old in results.get(sheet.header[at], ()) if _is_same(cell, old)), cell)
        elif sheet.header[at] in ours:
            row[at] = cell.replace(",", ".") if is_number(cell) else escape_cell(cell)


def _update(sheet: Sheet, row: dict[int, str], result: CaseResult, record: _Results | None) -> _Results:
    """Puts a result into each cell of its row that is not a person's, and returns the row's new record."""
    results = dict(record or {})
    is_unchanged = result.skipped and row.get(sheet.column("status")) == Status.DONE

    def put(name: str, new: str) -> bool:
        earlier, cell = results.get(name, []), row.get(at := sheet.column(name), "")
        # A spreadsheet saves a figure with as many decimals as it showed.
        is_outdated = bool(earlier) and _is_rounded(cell, earlier[-1]) and not _is_rounded(cell, new)
        is_ours = is_outdated or not cell.strip() or any(_is_same(cell, old) for old in (*earlier, new))
        if record is None and not is_ours:  # Only a figure that was not worked out again is known to be a person's.
            is_ours = not (is_unchanged and is_number(cell))
            earlier = [] if is_ours else [""]
        results[name] = [*(old for old in earlier if old != new), new][-_RESULTS_KEPT:]
        row[at] = new if is_ours else cell
        return is_ours

    facts = {"case": result.case, "status": result.status, "reason": result.reason, **result.facts}
    kept = [name for name, value in facts.items() if not put(name, escape_cell(value))]
    newer = [f"{name}: {results[name][-1] or 'none'}" for name in kept if len(results[name]) > 1]
    if newer or NEWER in sheet.header:
        put(NEWER, "; ".join(newer))
    return results


def _unguarded(cell: str) -> str:
    return cell[1:] if escape_cell(cell[1:]) == cell else cell


def _key(cell: str) -> str:
    return unicodedata.normalize("NFC", _unguarded(cell).encode(errors="backslashreplace").decode()).strip()


def _is_same(cell: str, result: str) -> bool:
    is_same_flag = result in ("True", "False") and cell == result.upper()
    return is_same_flag or as_number(cell) == as_number(result) or _key(cell) == _key(result)


def _is_rounded(cell: str, result: str) -> bool:
    decimals = len(cell.replace(",", ".").partition(".")[2])
    return abs(as_number(cell) - as_number(result)) <= 0.5 * 10.0**-decimals + 1e-9
