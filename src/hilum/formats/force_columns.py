"""Which column of a sensor's table holds time, force and depth, and in what unit."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hilum.core.errors import InputError, UsageError
from hilum.formats.table import Table, column_key

# Factors to seconds, newtons and millimetres. Letter case is ignored: nobody means meganewtons.
UNITS = {
    "time": {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60.0},
    "force": {"n": 1.0, "mn": 1e-3, "cn": 1e-2, "kn": 1e3, "gf": 9.80665e-3, "kgf": 9.80665, "lbf": 4.448222},
    "depth": {"mm": 1.0, "um": 1e-3, "cm": 10.0, "m": 1e3, "in": 25.4},
}
_SPELLINGS = {
    **dict.fromkeys(("sec", "secs", "second", "seconds"), "s"),
    **dict.fromkeys(("msec", "millis", "milliseconds"), "ms"),
    **{"μs": "us", "μm": "um", "newton": "n", "newtons": "n", "g": "gf", "kg": "kgf", "lb": "lbf", "inch": "in"},
}
_NAMES = {
    "time": r"(elapsed|relative|sample|test|date)?(t|time|timestamp|elapsed|zeit|temps|tiempo)",
    "force": r"(axial|needle|insertion|puncture)?(f|force|load|kraft|fuerza)(axial|[xyz]|\d)?",
    "depth": r"(needle|insertion|tip)?(z|depth|displacement|position|pos|travel|extension|distance|weg|tiefe)",
}
_REQUEST = re.compile(r"(?P<role>\w+)\s*(=(?P<column>.+?))?(:\s*(?P<minus>-?)(?P<unit>\w+))?")


@dataclass(frozen=True)
class Column:
    """Where a quantity is.

    Attributes:
        factor: To seconds, newtons or millimetres; negative to turn the sign. None where no unit is stated.
        asked: Whether the user named this column.
    """

    index: int
    factor: float | None
    asked: bool = False


class _Heading(NamedTuple):
    text: str
    role: str | None = None
    unit: str | None = None


def find_columns(table: Table, request: str | Sequence[str] | None, option: str) -> dict[str, Column]:
    """The columns by role: those of `request` if there is one, else those that the header names.

    Args:
        request: Entries of the form `ROLE[=COLUMN][:[-]UNIT]`, such as `time:ms,force=Fz:-N`.
        option: What to call `request` in messages.
    """
    headings = [_read_heading(text) for text in _heading_texts(table)]
    if request:
        return _requested_columns(table, headings, request, option)
    found = {role: _named(table, headings, role, option) for role in UNITS}
    return {
        role: Column(index, _stated_factor(table, headings[index], role, option))
        for role, index in found.items()
        if index is not None
    }


def _heading_texts(table: Table) -> list[str]:
    if table.header is None:
        return [""] * table.cells.width
    is_row_of_units = any(_unit_key(cell) in units for cell in table.header for units in UNITS.values())
    if is_row_of_units and any(_read_heading(cell).role for cell in table.above):
        units = [cell.strip("()[] ") for cell in table.header]
        return [f"{name} ({unit})" if unit else name for name, unit in zip(table.above, units, strict=True)]
    return table.header


def _unit_key(text: str) -> str:
    key = re.sub(r"[\W_]", "", text.casefold())
    return _SPELLINGS.get(key, key)


def _read_heading(text: str) -> _Heading:
    """Understands `Force (N)`, `force_mN`, `Time/s` and `Depth in mm`."""
    key, bracket = column_key(text), re.search(r"[(\[]([^)\]]+)[)\]]", text)
    for role, name in _NAMES.items():
        units = "|".join([*UNITS[role], *(word for word, unit in _SPELLINGS.items() if unit in UNITS[role])])
        if match := re.fullmatch(rf"(?:{name})(?:(?:in)?(?P<unit>{units}))?", key):
            return _Heading(text, role, bracket[1] if bracket else match["unit"])
    if _unit_key(key) == "s":
        return _Heading(text, "time", "s")
    if not bracket:
        return _Heading(text)
    # Whatever it is called, a column in newtons holds a force. Lengths and times can be many things.
    return _Heading(text, "force" if _unit_key(bracket[1]) in ("n", "mn") else None, bracket[1])


def _named(table: Table, headings: list[_Heading], role: str, option: str) -> int | None:
    found = [index for index, heading in enumerate(headings) if heading.role == role]
    if len(found) > 1:
        names = ", ".join(repr(headings[index].text[:30]) for index in found[:6])
        example = ",".join(dict.fromkeys(["time", "force", role])).replace(role, f"{role}={found[-1] + 1}")
        raise InputError(table.source, f"{role} could be any of {names}; choose with {option} {example}")
    return found[0] if found else None


def _stated_factor(table: Table, heading: _Heading, role: str, option: str) -> float | None:
    if heading.unit is None or (role == "time" and ":" in heading.unit):
        return None
    if _unit_key(heading.unit) not in UNITS[role]:
        raise InputError(table.source, f"{heading.text[:40]!r} has no known unit of {role}; state one with {option}")
    return UNITS[role][_unit_key(heading.unit)]


def _requested_columns(
    table: Table, headings: list[_Heading], request: str | Sequence[str], option: str
) -> dict[str, Column]:
    entries = request.split(",") if isinstance(request, str) else request
    columns: dict[str, Column] = {}
    for place, entry in enumerate(entries):
        match = _REQUEST.fullmatch(str(entry).strip())
        role = match["role"].casefold() if match else ""
        if match is None or role not in UNITS or role in columns:
            raise UsageError(
                f"{option}: cannot read {entry!r}; name time, force or depth once, as in time=1:ms,force=2:N"
            )
        if match["column"]:
            index = _column_called(table, headings, match["column"].strip())
        elif table.header is None and len(entries) == len(headings):
            index = place
        elif (named := _named(table, headings, role, option)) is not None:
            index = named
        else:
            raise InputError(table.source, f"no column is called {role}; give its number in {option}, as in {role}=2")
        if match["unit"] is None:
            factor = _stated_factor(table, headings[index], role, option)
        elif _unit_key(match["unit"]) in UNITS[role]:
            factor = UNITS[role][_unit_key(match["unit"])] * (-1 if match["minus"] else 1)
        else:
            raise UsageError(f"{option}: the unit of {role} must be one of {', '.join(UNITS[role])}")
        columns[role] = Column(index, factor, asked=True)
    if len({column.index for column in columns.values()}) < len(columns):
        raise UsageError(f"{option} gives one column two roles")
    return columns


def _column_called(table: Table, headings: list[_Heading], name: str) -> int:
    if name.isdecimal() and 1 <= int(name) <= len(headings):
        return int(name) - 1
    found = [index for index, heading in enumerate(headings) if heading.text.casefold() == name.casefold()]
    found = found or [index for index, heading in enumerate(headings) if column_key(heading.text) == column_key(name)]
    if len(found) != 1:
        raise InputError(table.source, f"{len(found)} of its {len(headings)} columns match {name!r}")
    return found[0]
