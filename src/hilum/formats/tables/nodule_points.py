"""Points as typed on a command line, or a cohort's nodules as listed in a table."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hilum.core.chest.nodules import NodulePoint
from hilum.core.errors import InputError, UsageError
from hilum.formats.tables.numbers import as_number
from hilum.formats.tables.table import Table, read_table

_TO_LPS = {"lps": (1, 1, 1), "ras": (-1, -1, 1)}
_STUDY_COLUMNS = ("study", "study uid", "study instance uid", "case", "series", "series uid", "series instance uid")
_AXES = ("x", "y", "z")
_MM_PER_UNIT = {"mm": 1, "cm": 10}
_LEAST_MM, _MOST_MM = 2, 150
_DIAMETERS = f"{_LEAST_MM} to {_MOST_MM} mm"


def three_numbers(point: str | Sequence[float | str], complaint: str) -> list[float]:
    """`"x,y,z"` as people type it, or three numbers. Anything else raises UsageError with the `complaint`."""
    if len(numbers := _numbers(point)) != len(_AXES):
        raise UsageError(complaint)
    return numbers


def parse_point(point: str | Sequence[float | str], frame: str = "lps") -> NodulePoint:
    """A nodule's `three_numbers` in millimetres of `frame` (`lps` or `ras`), as LPS; a fourth is its diameter."""
    numbers = _numbers(point)
    # In "-62,5 40 118", the comma is a decimal one.
    is_mixed = isinstance(point, str) and ";" not in point and len(set(re.findall(r"(?<=\d)[, ]+(?=.*\d)", point))) > 1
    if len(numbers) != len(_AXES) and (len(numbers) != len(_AXES) + 1 or is_mixed or not _is_diameter(numbers[-1])):
        form = f"three numbers, x,y,z in millimetres, such as -62.5,40,-118, and maybe a diameter of {_DIAMETERS}"
        raise UsageError(f"a nodule is {form}; not {point!r}")
    return _to_lps(numbers, frame)


def read_nodule_points(path: str | Path, frame: str = "lps") -> dict[str, list[NodulePoint]]:
    """The LPS points of a table with the columns x, y and z, by the text in its study column ("" without one).

    A point whose row has a diameter carries that too.
    """
    table = read_table(path, header_has=[name for axis in _AXES for name in _names(axis)])
    if table.header is None:
        raise InputError(path, "needs a header row: study, x, y, z")
    coordinates = np.stack([_millimetres(table, axis, frame) for axis in _AXES], axis=1)
    study_column = next((found for name in _STUDY_COLUMNS if (found := table.find(name)) is not None), None)
    points: dict[str, list[NodulePoint]] = {}
    has_diameters = table.find(*_names("diameter")) is not None
    diameters = _millimetres(table, "diameter", frame) if has_diameters else np.full(len(coordinates), np.nan)
    for row, point, diameter in zip(table.rows, coordinates, diameters, strict=True):
        if np.isnan(point).all():  # A study that is listed without a nodule.
            continue
        if not np.isfinite(point).all():
            raise InputError(path, f"line {row.line}: x, y and z must all be given")
        if study_column is not None and not row.cells[study_column]:
            raise InputError(path, f"line {row.line}: the study is empty")
        if not (np.isnan(diameter) or _is_diameter(diameter)):
            raise InputError(path, f"line {row.line}: the diameter must be {_DIAMETERS}")
        numbers = [*point] if np.isnan(diameter) else [*point, diameter]
        points.setdefault("" if study_column is None else row.cells[study_column], []).append(_to_lps(numbers, frame))
    if not points:
        raise InputError(path, "lists no nodule")
    return points


def _numbers(point: str | Sequence[float | str]) -> list[float]:
    """Empty unless all are finite."""
    if isinstance(point, str):
        text = point.strip("()[] ").replace("\N{MINUS SIGN}", "-")
        cells = [cell.strip() for cell in (text.split(";") if ";" in text else re.split(r"\s*,\s*|\s+", text))]
    else:
        cells = [str(cell) for cell in np.ravel(np.array(point, object))]
    numbers = list(map(as_number, cells))
    return numbers if np.isfinite(numbers).all() else []


def _is_diameter(millimetres: float) -> bool:
    return _LEAST_MM <= millimetres <= _MOST_MM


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


def _to_lps(point: Sequence[float], frame: str) -> NodulePoint:
    if (signs := _TO_LPS.get(frame.lower())) is None:
        raise UsageError(f"nodule points are in lps or ras, not {frame!r}")
    return tuple(float(value * sign) for value, sign in zip(point, (*signs, 1), strict=False))
