"""Points as typed on a command line, or a cohort's nodules as listed in a table."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hilum.core.anatomy import Point
from hilum.core.errors import InputError, UsageError
from hilum.formats.tables.numbers import as_number
from hilum.formats.tables.table import Table, read_table

_TO_LPS = {"lps": (1, 1, 1), "ras": (-1, -1, 1)}
_STUDY_COLUMNS = ("study", "study uid", "study instance uid", "case", "series", "series uid", "series instance uid")
_AXES = ("x", "y", "z")
_MM_PER_UNIT = {"mm": 1, "cm": 10}


def three_numbers(point: str | Sequence[float | str], complaint: str) -> list[float]:
    """`"x,y,z"` as people type it, or three numbers. Anything else raises UsageError with the `complaint`."""
    if isinstance(point, str):
        text = point.strip("()[] ").replace("\N{MINUS SIGN}", "-")
        cells = [cell.strip() for cell in (text.split(";") if ";" in text else re.split(r"\s*,\s*|\s+", text))]
    else:
        cells = [str(cell) for cell in np.ravel(np.array(point, object))]
    numbers = list(map(as_number, cells))
    if len(numbers) != len(_AXES) or not np.isfinite(numbers).all():
        raise UsageError(complaint)
    return numbers


def parse_point(point: str | Sequence[float | str], frame: str = "lps") -> Point:
    """A nodule's `three_numbers`, in millimetres of `frame` (`lps` or `ras`), as an LPS point."""
    complaint = f"a nodule is three numbers, x,y,z in millimetres, such as -62.5,40,-118; not {point!r}"
    return _to_lps(three_numbers(point, complaint), frame)


def read_nodule_points(path: str | Path, frame: str = "lps") -> dict[str, list[Point]]:
    """The LPS points of a table with the columns x, y and z, by the text in its study column ("" without one)."""
    table = read_table(path, header_has=[name for axis in _AXES for name in _names(axis)])
    if table.header is None:
        raise InputError(path, "needs a header row: study, x, y, z")
    coordinates = np.stack([_millimetres(table, axis, frame) for axis in _AXES], axis=1)
    study_column = next((found for name in _STUDY_COLUMNS if (found := table.find(name)) is not None), None)
    points: dict[str, list[Point]] = {}
    for row, point in zip(table.rows, coordinates, strict=True):
        if np.isnan(point).all():  # A study that is listed without a nodule.
            continue
        if not np.isfinite(point).all():
            raise InputError(path, f"line {row.line}: x, y and z must all be given")
        if study_column is not None and not row.cells[study_column]:
            raise InputError(path, f"line {row.line}: the study is empty")
        points.setdefault("" if study_column is None else row.cells[study_column], []).append(_to_lps(point, frame))
    if not points:
        raise InputError(path, "lists no nodule")
    return points


def _names(axis: str) -> list[str]:
    forms = ("{}", "coord {}", "{} coord", "{} mm", "{} cm", "{} lps", "{} ras", "lps {}", "ras {}", "nodule {}")
    return [form.format(axis) for form in forms]


def _millimetres(table: Table, axis: str, frame: str) -> np.ndarray:
    """One axis's column; a unit or a frame in its name is heeded."""
    column = table.find(*_names(axis))
    if column is None:
        raise InputError(table.source, f"no column is named {axis!r}; the header should be study, x, y, z")
    name = (table.header or [])[column]
    words = set(re.findall(r"[a-z]+", name.casefold()))
    if words & {"voxel", "voxels", "pixel", "pixels", "px", "index", "m"}:
        raise InputError(table.source, f"the column {name!r} must be in millimetres")
    if stated := words & set(_TO_LPS) - {frame.lower()}:
        raise InputError(
            table.source, f"the column {name!r} says {stated.pop().upper()}, but {frame.upper()} was chosen"
        )
    return table.numbers(column) * max(_MM_PER_UNIT.get(word, 1) for word in words)


def _to_lps(point: Sequence[float] | np.ndarray, frame: str) -> Point:
    if (signs := _TO_LPS.get(frame.lower())) is None:
        raise UsageError(f"nodule points are in lps or ras, not {frame!r}")
    x, y, z = (float(value * sign) for value, sign in zip(point, signs, strict=True))
    return x, y, z
