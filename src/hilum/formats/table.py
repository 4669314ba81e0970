"""Tables as people and instruments save them (CSV, TSV, xlsx), and CSV that is harmless in a spreadsheet."""

import csv
import io
import re
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hilum.core.errors import InputError
from hilum.formats.atomic import write_text

MAX_TABLE_BYTES = 256 * 2**20
MAX_COLUMNS = 1000
_SEPARATORS = "\t;|, "  # Earlier ones win a tie, since commas and spaces also occur inside values.
_LINES_TO_JUDGE = 200
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_MISSING = ("", "nan", "na", "n/a", "#n/a")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class Row(NamedTuple):
    """The cells of one row, and its line in the file."""

    line: int
    cells: list[str]


@dataclass(frozen=True)
class Table:
    """Text cells, without empty rows or columns; every row is as wide as the widest.

    Attributes:
        header: Column names as typed, or None when the file starts with data.
        above: Rows before the header: titles, an instrument's settings, or names above a row of units.
    """

    source: Path
    header: list[str] | None
    rows: list[Row]
    above: list[Row]
    separator: str

    def find(self, *names: str) -> int | None:
        """The column that has one of `names`, ignoring case, punctuation and a unit in brackets."""
        wanted = {column_key(name) for name in names}
        found = [index for index, name in enumerate(self.header or ()) if column_key(name) in wanted]
        if len(found) > 1:
            raise InputError(self.source, f"more than one column could be {names[0]!r}; keep one")
        return found[0] if found else None

    def column(self, *names: str) -> int:
        """Like `find`, for a column that must be there."""
        index = self.find(*names)
        if index is None:
            raise InputError(self.source, f"no column is named {' or '.join(map(repr, names))}")
        return index

    def texts(self, column: int) -> list[str]:
        return [row.cells[column] for row in self.rows]

    def numbers(self, column: int) -> np.ndarray:
        """A column as floats, with NaN for empty cells."""
        return np.array([self._number(row, column) for row in self.rows], dtype=float)

    def _number(self, row: Row, column: int) -> float:
        line, cell = row.line, row.cells[column]
        if cell.lower() in _MISSING:
            return np.nan
        if not is_number(cell):
            name = f", in the column {self.header[column][:40]!r}" if self.header else ""
            raise InputError(self.source, f"line {line}: {cell[:40]!r} is not a plain number{name}")
        if "," in cell and not self.has_decimal_commas:
            raise InputError(
                self.source,
                f"line {line}: the comma in {cell!r} could mark decimals or thousands; write numbers like 1234.5",
            )
        if "." in cell and self.has_decimal_commas:
            raise InputError(self.source, f"line {line}: {cell!r} has a point, but other numbers have decimal commas")
        return float(cell.replace(",", "."))

    @cached_property
    def has_decimal_commas(self) -> bool:
        cells = (cell for row in self.rows for cell in row.cells if "," in cell and is_number(cell))
        return any(not _COULD_BE_THOUSANDS.fullmatch(cell) for cell in cells)


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def column_key(name: str) -> str:
    """A column name reduced to what identifies it: `Study UID` and `study_uid`, or `X (mm)` and `x`, are one."""
    return re.sub(r"[(\[].*?[)\]]|[\W_]", "", name.casefold())


def read_table(path: str | Path, *, header_has: Sequence[str] = ()) -> Table:
    """Reads a CSV, TSV or xlsx file.

    Args:
        path: A UTF-8 text file, or a workbook with one filled sheet.
        header_has: Names by which the header row is known. Without a match, the header is the row above the numbers.
    """
    path, header_keys = Path(path), {column_key(name) for name in header_has}
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise InputError(path, f"larger than the limit of {MAX_TABLE_BYTES // 2**20} MB")
        rows, separator = (_workbook_rows(path), "") if zipfile.is_zipfile(path) else _text_rows(path, header_keys)
    except UnicodeDecodeError as error:
        raise InputError(path, "not UTF-8 text; save it as 'CSV UTF-8' or as xlsx") from error
    except (OSError, csv.Error) as error:
        raise InputError(path, getattr(error, "strerror", None) or str(error)) from error
    if any(len(row.cells) > MAX_COLUMNS for row in rows):
        raise InputError(path, f"has more than the limit of {MAX_COLUMNS} columns")
    rows = _without_blanks(rows)
    if not rows:
        raise InputError(path, "holds no rows")
    start = _first_data_row(rows, header_keys)
    has_header = start > 0 and _filled(rows[start - 1]) >= min(2, max(map(_filled, rows)))
    used = sorted({index for row in rows[start - has_header :] for index, cell in enumerate(row.cells) if cell})
    rows = [Row(row.line, [row.cells[index] for index in used]) for row in rows]
    if has_header:
        header = rows[start - 1].cells
        return Table(path, header, [row for row in rows[start:] if row.cells != header], rows[: start - 1], separator)
    return Table(path, None, rows[start:], rows[:start], separator)


def _text_rows(path: Path, header_keys: set[str]) -> tuple[list[Row], str]:
    lines = io.StringIO(path.read_text(encoding="utf-8-sig")).readlines()
    sample = [line for line in lines if line.strip()][-_LINES_TO_JUDGE:]

    def share_split(separator: str) -> float:
        return sum(len(row.cells) > 1 for row in _split(sample, separator)) / max(len(sample), 1)

    def splits_header(separator: str) -> bool:
        rows = (row.cells for row in _split(lines[:_LINES_TO_JUDGE], separator) if len(row.cells) > 1)
        return any(header_keys.intersection(map(column_key, cells)) for cells in rows)

    shares = {separator: share_split(separator) for separator in _SEPARATORS}
    likely = [separator for separator, share in shares.items() if share >= max(shares.values()) / 2]
    # Remarks may hold a semicolon in every row, but only the true separator splits the header too.
    separator = next(filter(splits_header, likely), likely[0])
    return _split(lines, separator), separator


def _split(lines: list[str], separator: str) -> list[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return [Row(reader.line_num, cells) for cells in reader]


def _workbook_rows(path: Path) -> list[Row]:
    import openpyxl  # Slow to import.

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_TABLE_BYTES:
                raise InputError(path, f"unzips to more than the limit of {MAX_TABLE_BYTES // 2**20} MB")
        workbook = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
        sheets = [list(sheet.iter_rows(values_only=True)) for sheet in workbook.worksheets]
    except (KeyError, ValueError, SyntaxError, zipfile.BadZipFile) as error:
        raise InputError(path, "not a readable xlsx workbook") from error
    filled = [sheet for sheet in sheets if any(value is not None for row in sheet for value in row)]
    if len(filled) > 1:
        raise InputError(path, f"has {len(filled)} filled sheets; save the one to read by itself")
    return [
        Row(line, ["" if value is None else str(value) for value in values])
        for sheet in filled
        for line, values in enumerate(sheet, start=1)
    ]


def _without_blanks(rows: list[Row]) -> list[Row]:
    rows = [Row(row.line, [_tidy(cell) for cell in row.cells]) for row in rows]
    width = max((len(row.cells) for row in rows), default=0)
    return [Row(row.line, row.cells + [""] * (width - len(row.cells))) for row in rows if any(row.cells)]


def _tidy(cell: str) -> str:
    return cell.strip() if cell.isascii() else unicodedata.normalize("NFC", cell).strip().replace("\N{MINUS SIGN}", "-")


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def _first_data_row(rows: list[Row], header_keys: set[str]) -> int:
    head = rows[:_LINES_TO_JUDGE]
    usual_width = Counter(map(_filled, head[len(head) // 2 :])).most_common(1)[0][0]
    for index, row in enumerate(head):
        if _filled(row) >= min(2, usual_width) and header_keys.intersection(map(column_key, row.cells)):
            return index + 1
    usual_numbers = Counter(sum(map(is_number, row.cells)) for row in head[len(head) // 2 :]).most_common(1)[0][0]
    if usual_numbers:
        start = next(index for index, row in enumerate(head) if sum(map(is_number, row.cells)) >= usual_numbers)
        while start and _is_flawed_data(head[start - 1], head[start - 2] if start > 1 else None, usual_width):
            start -= 1
        return start
    return next(index for index, row in enumerate(head) if _filled(row) >= usual_width) + 1


def _is_flawed_data(row: Row, above: Row | None, usual_width: int) -> bool:
    """A first row with a gap or a dirty cell must not pass for the header."""
    if all(is_number(cell) or cell.lower() in _MISSING for cell in row.cells):
        return True
    has_header_above = above is not None and _filled(above) >= usual_width and not any(map(is_number, above.cells))
    return is_number(row.cells[0]) or (has_header_above and any(map(is_number, row.cells)))


def write_csv(path: Path, rows: Iterable[Mapping[str, Any]], columns: Sequence[str] | None = None) -> None:
    """Writes rows whole; text that a spreadsheet would run as a formula gets a leading apostrophe."""
    rows = list(rows)
    columns = columns or list(dict.fromkeys(key for row in rows for key in row))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_harmless, columns))
    writer.writerows([_harmless(row.get(column)) for column in columns] for row in rows)
    write_text(path, text.getvalue())


def without_guard(cell: str) -> str:
    """A cell as it was before `write_csv` made it harmless."""
    return cell[1:] if _harmless(cell[1:]) == cell else cell


def _harmless(value: Any) -> Any:
    is_formula = isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS) and not is_number(value)
    return f"'{value}" if is_formula else value
