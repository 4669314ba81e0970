"""Numbers as people type them, with a point or a comma for the decimals, and maybe the other for thousands."""

import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import polars as pl

MISSING = ("", "nan", "na", "n/a", "#n/a")
_OTHER = {".": ",", ",": "."}
_SPACES = "' \N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_NUMBER_WITH = {
    mark: rf"(?i)^[+-]?(([0-9]+|[1-9][0-9]{{0,2}}([{other}{_SPACES}][0-9]{{3}})+)([{mark}][0-9]*)?|[{mark}][0-9]+)"
    r"(e[+-]?[0-9]+)?$"
    for mark, other in _OTHER.items()
}
"""By decimal mark."""
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_SEPARATOR_WITH = {".": ",", ",": ";"}
"""What a spreadsheet puts between cells, by its decimal mark."""
_HALFWAY_TO_THOUSAND = 1000**0.5


def is_number(cell: str) -> bool:
    """With at most one mark."""
    return _PLAIN_NUMBER.fullmatch(cell) is not None


def as_number(cell: str) -> float:
    """NaN unless it `is_number`."""
    return float(cell.replace(",", ".")) if is_number(cell) else np.nan


def read_numbers(
    cells: "pl.Series",
    beside: "pl.Series | None",
    columns: "pl.DataFrame",
    separator: str,
    refusal: Callable[[int, str], Exception],
) -> np.ndarray:
    """One of a table's `columns` as floats, with NaN for empty cells.

    The mark in 1.200 or 1,200 must be settled by the column, or by the table if the column does not speak against it.

    Args:
        beside: More values of the same quantity.
        refusal: Makes the error from a row and its cause.
    """
    fits = {mark: cells.str.contains(pattern) for mark, pattern in _NUMBER_WITH.items()}
    is_given = fits["."] | fits[","]
    if (bad := ~is_given & ~cells.str.to_lowercase().is_in(MISSING)).any():
        raise refusal(bad.arg_true()[0], "is not a plain number")
    marks = own = _decimal_marks([cells])
    if len(own) > 1:
        raise refusal((fits["."] & ~fits[","]).arg_true()[0], "has a decimal point, but others have decimal commas")
    for mark in sorted(_OTHER.keys() - own):
        if not (unclear := fits["."] & fits[","] & cells.str.contains(mark, literal=True)).any():
            continue
        shown, other = own or _decimal_marks(columns), _OTHER[mark]
        is_grouped = any(_look_grouped(cells.filter(unclear), among) for among in (cells, beside) if among is not None)
        if is_grouped and shown == {other} and separator == _SEPARATOR_WITH[other]:
            marks = {other}
        elif not (marks or is_grouped) and (mark in shown or (mark == "." and separator != ";")):
            marks = {mark}
        else:
            cause = f"could be decimals or thousands; write it with a fourth decimal, or without the {mark!r}"
            raise refusal(unclear.arg_true()[0], cause)
    plain = cells.str.replace_all(f"[{'.' if marks == {','} else ','}{_SPACES}]", "").str.replace(",", ".")
    return plain.cast(float, strict=False).to_numpy(writable=True)


def _decimal_marks(columns: Iterable["pl.Series"]) -> set[str]:
    """Those that some cell cannot be read without."""
    fitting = ({mark: cells.str.contains(pattern) for mark, pattern in _NUMBER_WITH.items()} for cells in columns)
    return {mark for fits in fitting for mark, other in _OTHER.items() if (fits[mark] & ~fits[other]).any()}


def _look_grouped(unclear: "pl.Series", among: "pl.Series") -> bool:
    """Beside 950, 1.234 is nearer as thousands. And what writes 3 for 3.000 would write 1.2 for 1.200."""
    largest = np.abs(among.cast(int, strict=False).drop_nulls().to_numpy()).max(initial=0)
    smallest = np.abs(unclear.str.replace(",", ".").cast(float, strict=False).to_numpy()).min()
    is_nearer, is_padded = largest > _HALFWAY_TO_THOUSAND * smallest, largest and unclear.str.ends_with("0").any()
    return bool(is_nearer or is_padded or among.str.contains(r"[.,]\d{3}[.,]").any())
