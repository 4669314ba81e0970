"""Force recordings, as sensors and spreadsheets write them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hilum.core.errors import InputError, UsageError
from hilum.core.puncture import ForceRecording
from hilum.formats.tables.numbers import as_number
from hilum.formats.tables.table import Table, column_key, read_table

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

UNTIMED_SPEED_MM_S = 5.0
"""A curve of force against depth is replayed at this speed."""

_LEAST_SAMPLES = 10
_LONGEST_STEP_S = 0.2
_MOST_FORCE_N = 100.0
_MOST_DEPTH_MM = 2000.0
_MOST_DISORDER_S = 0.25
_EPOCH_S = 1e8
_CLOCK_TIME = re.compile(r"(\d+):(\d\d):(\d\d(?:[.,]\d+)?)")
_BASE_UNITS = {"time": "s", "force": "N", "depth": "mm"}

Request = str | Sequence[str] | None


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


def find_columns(table: Table, request: Request, option: str) -> dict[str, Column]:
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


@dataclass
class _Quantities:
    """A table whose columns are known, read in seconds, newtons and millimetres."""

    table: Table
    columns: dict[str, Column]
    option: str
    notes: list[str] = field(default_factory=list)

    def refuse(self, cause: str, example: str) -> InputError:
        return InputError(self.table.source, f"{cause}; say so with {self.option}, as in {example}")

    def read(self, role: str) -> np.ndarray:
        column = self.columns[role]
        if role == "time" and any(map(_CLOCK_TIME.search, self.table.texts(column.index)[:_LEAST_SAMPLES])):
            return self._clock_times(column.index)
        if column.factor is None and role == "depth":
            raise self.refuse("depth has no unit, and could be in mm, cm or m", "time:s,force:N,depth:mm")
        if column.factor is None:
            self.notes.append(f"The file gives no unit of {role}; {_BASE_UNITS[role]} was assumed.")
        values = self.table.numbers(column.index) * (column.factor or 1.0)
        values[np.isinf(values)] = np.nan
        if np.isfinite(values).sum() < _LEAST_SAMPLES:
            raise InputError(self.table.source, f"holds fewer than {_LEAST_SAMPLES} values of {role}")
        return values

    def read_rising(self, role: str) -> np.ndarray:
        """Force or depth, both of which grow as the needle goes in."""
        values, column = self.read(role), self.columns[role]
        change = values - values[np.isfinite(values)][0]
        if not (column.asked and column.factor) and -np.nanmin(change) > 3 * np.nanmax(change):
            example = "time:s,force:-N" if role == "force" else "time:s,force:N,depth:-mm"
            raise self.refuse(f"{role} falls instead of rising, as if its sign were turned", example)
        largest, limit = np.nanmax(abs(values)), _MOST_FORCE_N if role == "force" else _MOST_DEPTH_MM
        if largest > limit:
            cause = (
                f"{role} reaches {largest:.6g} {_BASE_UNITS[role]}, too much for a needle, so its unit must be another"
            )
            raise self.refuse(cause, "time:s,force:mN")
        return values

    def _clock_times(self, column: int) -> np.ndarray:
        seconds = []
        for line, cell in zip(self.table.lines, self.table.texts(column), strict=True):
            if (match := _CLOCK_TIME.search(cell)) is None:
                raise InputError(self.table.source, f"line {line}: {cell[:40]!r} is not a time of day")
            seconds.append(3600 * int(match[1]) + 60 * int(match[2]) + as_number(match[3]))
        return _EPOCH_S + 86400 + np.unwrap(seconds, period=43200)  # Both 12- and 24-hour clocks wrap at a multiple.

    def order_in_time(self, time_s: np.ndarray) -> np.ndarray:
        """The rows that have a time, oldest first."""
        rows = np.flatnonzero(np.isfinite(time_s))
        if time_s[rows[0]] > time_s[rows[-1]]:
            rows = rows[::-1]
        behind = np.maximum.accumulate(time_s[rows]) - time_s[rows]
        if behind.max() > _MOST_DISORDER_S:
            line = self.table.lines[rows[np.argmax(behind > _MOST_DISORDER_S)]]
            raise InputError(self.table.source, f"line {line}: time goes back; keep one recording to a file, in order")
        return rows[np.argsort(time_s[rows], kind="stable")]


def read_force(
    path: str | Path,
    columns: Request = None,
    *,
    depth_path: str | Path | None = None,
    depth_columns: Request = None,
    guess: bool = True,
) -> ForceRecording:
    """Read force against time, depth or both from a CSV, TSV or xlsx file.

    Args:
        path: The force file.
        columns: Columns and units, where the header does not give them: `time=1:ms,force=Fz:-N,depth:mm`.
        depth_path: A second file with depth against the same clock.
        depth_columns: Like `columns`, for that file.
        guess: Whether two nameless columns may be taken for seconds and newtons, if they can be.

    Raises:
        InputError: The file is unreadable or ambiguous.
    """
    table = read_table(path)
    source = _Quantities(table, find_columns(table, columns, "--force-columns"), "--force-columns")
    if table.header is None and not columns:
        _guess_columns(source, guess)
    if "force" not in source.columns or len(source.columns) < 2:
        missing = "force" if "force" not in source.columns else "time or depth"
        raise source.refuse(f"no column is known to hold {missing}", "time=1:s,force=2:N")
    recording = _against_time(source) if "time" in source.columns else _against_depth(source)
    if depth_path is not None:
        recording = _with_depth(recording, depth_path, depth_columns)
    if recording.time_s[0] > _EPOCH_S:
        note = "The force file has clock times; its first sample counts as time 0."
        recording = replace(recording, time_s=recording.time_s - recording.time_s[0], notes=(*recording.notes, note))
    return recording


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


def _guess_columns(source: _Quantities, allowed: bool) -> None:
    example = "time:s,force:N or depth:mm,force:N"
    width = source.table.cells.width
    if width != 2:
        raise source.refuse(f"has {width} columns and no header, so what they hold is unknown", "time=1:s,force=2:N")
    if not allowed:
        raise source.refuse("has no header, and advice must not rest on a guess at what its columns hold", example)
    first = source.table.numbers(0)
    if (np.diff(first[np.isfinite(first)]) < 0).any():
        raise source.refuse("has no header, and its first column is out of order, so it may not be time", example)
    source.columns = {"time": Column(0, 1.0), "force": Column(1, 1.0)}
    source.notes.append("The force file has no header; it was read as time in s and force in N.")


def _against_time(source: _Quantities) -> ForceRecording:
    time_s = source.read("time")
    rows = source.order_in_time(time_s)
    source.table = source.table.take(rows)
    time_s, force_n = time_s[rows], source.read_rising("force")
    steps = np.diff(np.unique(time_s[np.isfinite(force_n)]))
    if len(steps) < _LEAST_SAMPLES - 1:
        raise InputError(source.table.source, f"holds force at fewer than {_LEAST_SAMPLES} different times")
    if np.median(steps) > _LONGEST_STEP_S:
        cause = f"samples are {np.median(steps):.3g} s apart, too slow to feel a rupture, unless time has another unit"
        raise source.refuse(cause, "time:ms,force:N")
    depth_mm = source.read_rising("depth") if "depth" in source.columns else None
    if gaps := int(np.isnan(force_n).sum()):
        source.notes.append(f"{gaps} rows of the force file have no force.")
    return ForceRecording(time_s, force_n, depth_mm, notes=tuple(source.notes))


def _against_depth(source: _Quantities) -> ForceRecording:
    depth_mm, force_n = source.read_rising("depth"), source.read_rising("force")
    rows = np.flatnonzero(np.isfinite(depth_mm + force_n))
    if len(rows) < _LEAST_SAMPLES:
        raise InputError(source.table.source, f"fewer than {_LEAST_SAMPLES} rows hold both depth and force")
    deepest = int(np.argmax(depth_mm[rows]))
    way_back = np.diff(depth_mm[rows[deepest:]])
    if len(way_back) >= _LEAST_SAMPLES and (way_back <= 0).mean() > 0.9:
        rows = rows[: deepest + 1]
        source.notes.append("The curve has no times, so its way back out was left aside.")
    rows = rows[np.argsort(depth_mm[rows], kind="stable")]
    if np.ptp(depth_mm[rows]) < 1:
        raise source.refuse("depth spans less than 1 mm, so its unit must be another", "depth:m,force:N")
    source.notes.append(f"The curve has no times; it was replayed at {UNTIMED_SPEED_MM_S:g} mm/s.")
    time_s = (depth_mm[rows] - depth_mm[rows[0]]) / UNTIMED_SPEED_MM_S
    return ForceRecording(time_s, force_n[rows], depth_mm[rows], timed=False, notes=tuple(source.notes))


def _with_depth(recording: ForceRecording, path: str | Path, columns: Request) -> ForceRecording:
    if recording.depth_mm is not None:
        raise InputError(path, "the force file already has a depth column; give only one of them")
    table = read_table(path)
    source = _Quantities(table, find_columns(table, columns, "--depth-columns"), "--depth-columns")
    if not source.columns.keys() >= {"time", "depth"}:
        raise source.refuse("no columns are known to hold time and depth", "time:s,depth:mm")
    time_s, depth_mm = source.read("time"), source.read_rising("depth")
    rows = source.order_in_time(np.where(np.isnan(depth_mm), np.nan, time_s))
    depth_mm = np.interp(recording.time_s, time_s[rows], depth_mm[rows], left=np.nan, right=np.nan)
    if np.isnan(depth_mm).all():
        raise InputError(path, "shares no time with the force file")
    return replace(recording, depth_mm=depth_mm, notes=(*recording.notes, *source.notes))
