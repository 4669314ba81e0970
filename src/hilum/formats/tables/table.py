"""Tables as people and instruments save them (CSV, TSV, xlsx), and CSV that is harmless in a spreadsheet."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hilum.core.errors import InputError
from hilum.formats.atomic import write_text
from hilum.formats.tables.numbers import MISSING, is_number, read_numbers

if TYPE_CHECKING:
    import polars as pl

MAX_TABLE_BYTES, MAX_COLUMNS, MAX_CELLS = 256 * 2**20, 1000, 50_000_000
SEPARATORS = "\t;|, "  # Earlier ones win a tie, since commas and spaces also occur inside values.
STATISTIC = (
    r"(?i)(^| )(means?|average|avg|median|std|stde?v|deviation|variance|minimum|maximum|range|iqr|count|sum|total"
    r"|overall|mittelwert|standardabweichung|summe|gesamt|moyenne|écart.type|promedio)($|[ .:(±])"
    r"|^(s\.?d\.?|sem?|min\.?|max\.?|n|(95 ?% )?ci)( ?[:(].*)?$"
)
"""What people call a row that sums up the others."""
_LINES_TO_JUDGE = 200
_BATCH_ROWS = 4096
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class Row(NamedTuple):
    """The cells of one row, and its line in the file."""

    line: int
    cells: list[str]


@dataclass(frozen=True)
class Table:
    """Text cells, without empty rows or columns.

    Attributes:
        header: Column names as typed, or None when the file starts with data.
        above: The row before the header: a title, an instrument's setting, or names above a row of units.
        lines: Where each row of `cells` is in the file.
        statistics: The lines that were left out because they sum up the others.
    """

    source: Path
    separator: str
    header: list[str] | None
    above: list[str]
    cells: "pl.DataFrame"
    lines: np.ndarray
    statistics: Sequence[int] = ()

    @property
    def rows(self) -> list[Row]:
        """For small tables: this takes many times the memory of `cells`."""
        return [Row(int(line), list(cells)) for line, cells in zip(self.lines, self.cells.rows(), strict=True)]

    def take(self, rows: np.ndarray) -> "Table":
        if np.array_equal(rows, np.arange(len(self.lines))):  # Spares a long table two copies.
            return self
        return replace(self, cells=self.cells[rows], lines=self.lines[rows])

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

    def texts(self, column: int) -> "pl.Series":
        return self.cells.to_series(column)

    def numbers(self, column: int, beside: "pl.Series | None" = None) -> np.ndarray:
        """A column as floats, with NaN for empty cells. `beside` is the same quantity in another table."""

        def refusal(row: int, cause: str) -> InputError:
            name = f" ({self.header[column][:40]})" if self.header else ""
            return InputError(self.source, f"line {self.lines[row]}{name}: {self.cells[row, column][:40]!r} {cause}")

        return read_numbers(self.texts(column), beside, self.cells, self.separator, refusal)


def column_key(name: str) -> str:
    """A column name reduced to what identifies it: `Study UID` and `study_uid`, or `X (mm)` and `x`, are one."""
    return re.sub(r"[(\[].*?[)\]]|[\W_]", "", name.casefold())


def read_table(path: str | Path, *, header_has: Sequence[str] = ()) -> Table:
    """Reads a CSV, TSV or xlsx file.

    Args:
        path: A UTF-8 text file, or a workbook with one filled sheet.
        header_has: Names by which the header row is known. Without a match, the header is the row above the numbers.
    """
    import polars as pl  # Slow to import.

    path, header_keys = Path(path), {column_key(name) for name in header_has}
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise InputError(path, f"larger than the limit of {MAX_TABLE_BYTES // 2**20} MB")
        separator = "" if zipfile.is_zipfile(path) else _separator(path, header_keys)
        frame = pl.concat(_batches(path, _text_rows(path, separator) if separator else _sheet(path)), how="diagonal")
    except UnicodeDecodeError as error:
        raise InputError(path, "not UTF-8 text; save it as 'CSV UTF-8' or as xlsx") from error
    except (OSError, csv.Error) as error:
        raise InputError(path, getattr(error, "strerror", None) or str(error)) from error
    if frame.is_empty():
        raise InputError(path, "holds no rows")
    lines, cells = frame.drop_in_place("line").to_numpy(), frame.fill_null("")
    head = cells.head(_LINES_TO_JUDGE).rows()
    start = _first_data_row(head, header_keys)
    has_header = start > 0 and _filled(head[start - 1]) >= min(2, max(map(_filled, head)))
    used = [index for index, column in enumerate(cells[start - has_header :]) if (column != "").any()]
    header = [head[start - 1][index] for index in used] if has_header else None
    above = [head[start - 2][index] for index in used] if has_header and start > 1 else []
    table = Table(path, separator, header, above, cells[start:, used], lines[start:])
    if header and separator and (beyond := [index for index in used if frame[start - 1, index] is None]):
        line = table.lines[(cells[start:, beyond[0]] != "").arg_true()[0]]
        raise InputError(path, f"line {line} has more cells than the header; is there a {separator!r} inside a value?")
    first = table.texts(0)
    is_statistic = first.str.contains(STATISTIC).to_numpy()
    # Among words, "Max" may be a person and "total" an operation.
    is_statistic = is_statistic & first.filter(~is_statistic).str.contains(r"\d|^$").all() & ~is_statistic.all()
    is_header = header is not None and np.all([table.texts(at) == name for at, name in enumerate(header)], axis=0)
    table = replace(table, statistics=table.lines[is_statistic].tolist())
    return table.take(np.flatnonzero(~(is_statistic | is_header)))


def _batches(path: Path, rows: Iterator[Row]) -> Iterator["pl.DataFrame"]:
    """The rows that hold anything, tidied. Only one batch at a time is held as Python objects."""
    import polars as pl

    yield pl.DataFrame(schema={"line": pl.Int64})
    width, filled = 0, (row for row in rows if any(map(str.strip, row.cells)))
    while batch := list(islice(filled, _BATCH_ROWS)):
        lines, cells = zip(*batch, strict=True)
        width = max(width, *map(len, cells))
        if width > MAX_COLUMNS or width * lines[-1] > MAX_CELLS:
            raise InputError(path, f"has more than the limit of {MAX_COLUMNS} columns or {MAX_CELLS:,} cells")
        frame = pl.DataFrame([pl.Series(str(at), column, pl.String) for at, column in enumerate(zip_longest(*cells))])
        tidy = pl.all().str.normalize("NFC").str.strip_chars().str.replace_all("\N{MINUS SIGN}", "-")
        yield frame.select(tidy, line=pl.Series(lines))


def _separator(path: Path, header_keys: set[str]) -> str:
    with path.open(encoding="utf-8-sig") as file:
        lines = list(islice(filter(str.strip, file), 2 * _LINES_TO_JUDGE))
    split = {mark: list(csv.reader(lines, delimiter=mark, skipinitialspace=True)) for mark in SEPARATORS}
    shares = {mark: sum(len(cells) > 1 for cells in rows[-_LINES_TO_JUDGE:]) for mark, rows in split.items()}
    likely = [mark for mark, share in shares.items() if share >= max(shares.values()) / 2]
    # Remarks may hold a semicolon in every row, but only the true separator splits the header too.
    cells = ((mark, cell) for mark in likely for row in split[mark] if len(row) > 1 for cell in row)
    return next((mark for mark, cell in cells if column_key(cell) in header_keys), likely[0])


def _text_rows(path: Path, separator: str) -> Iterator[Row]:
    # The csv module splits as spreadsheets do, even with ragged rows and stray quotes, where polars does not.
    with path.open(encoding="utf-8-sig") as file:
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
        yield from (Row(reader.line_num, cells) for cells in reader)


def _sheet(path: Path) -> Iterator[Row]:
    import openpyxl  # Slow to import.

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_TABLE_BYTES:
                raise InputError(path, f"unzips to more than the limit of {MAX_TABLE_BYTES // 2**20} MB")
        workbook = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
        filled = [sheet for sheet in workbook if any(value is not None for row in sheet.values for value in row)]
        if len(filled) > 1:
            raise InputError(path, f"has {len(filled)} filled sheets; save the one to read by itself")
        for line, values in enumerate(filled[0].values if filled else (), start=1):
            yield Row(line, list(map(_cell_text, values)))
    except (KeyError, ValueError, SyntaxError, zipfile.BadZipFile) as error:
        raise InputError(path, "not a readable xlsx workbook") from error


def _cell_text(value: Any) -> str:
    text = "" if value is None else str(value)
    return f"{text}0" if isinstance(value, float) and text[-4:-3] == "." else text  # 1.234 could pass for thousands.


def _filled(cells: Sequence[str]) -> int:
    return sum(map(bool, cells))


def _first_data_row(head: Sequence[Sequence[str]], header_keys: set[str]) -> int:
    widths, numbers = list(map(_filled, head)), [sum(map(is_number, cells)) for cells in head]
    usual_width, usual_numbers = (Counter(of[len(head) // 2 :]).most_common(1)[0][0] for of in (widths, numbers))
    for index, cells in enumerate(head):
        if widths[index] >= min(2, usual_width) and header_keys.intersection(map(column_key, cells)):
            return index + 1
    if not usual_numbers:
        return next(index for index, width in enumerate(widths) if width >= usual_width) + 1

    def is_flawed_data(index: int) -> bool:
        """A first row with a gap or a dirty cell must not pass for the header."""
        is_numbers = is_number(head[index][0]) or all(is_number(c) or c.lower() in MISSING for c in head[index])
        has_header_above = index > 0 and widths[index - 1] >= usual_width and not numbers[index - 1]
        return is_numbers or (has_header_above and numbers[index] > 0)

    start = next(index for index, count in enumerate(numbers) if count >= usual_numbers)
    while start and is_flawed_data(start - 1):
        start -= 1
    return start


def write_csv(path: Path, rows: Iterable[Mapping[str, Any]], columns: Sequence[str] | None = None) -> None:
    """Writes rows whole, each cell through `escape_cell`."""
    rows = list(rows)
    columns = columns or list(dict.fromkeys(key for row in rows for key in row))
    write_cells(path, [map(escape_cell, columns), *([escape_cell(row.get(name)) for name in columns] for row in rows)])


def write_cells(path: Path, rows: Iterable[Iterable[str]]) -> None:
    """Writes rows whole, as they are."""
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    write_text(path, text.getvalue())


def escape_cell(value: Any) -> str:
    """A value as a cell. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    is_formula = isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS) and not is_number(value)
    return "" if value is None else f"'{value}" if is_formula else str(value)
