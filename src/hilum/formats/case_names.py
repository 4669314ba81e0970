"""Names for cases that the user asks for: their own study ids from a table, or the names of the source folders."""

import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Protocol

from hilum.core.errors import InputError
from hilum.formats.export import ExportFile
from hilum.formats.studies import Study
from hilum.formats.tables.decisions import case_key
from hilum.formats.tables.table import read_table
from hilum.formats.volumes import VOLUME_SUFFIXES

_NAME_COLUMNS = ("study id", "case name", "case id", "subject id", "subject", "id", "name")
_KEY_COLUMNS = {
    "series_uid": ("series uid", "series instance uid"),
    "study_uid": ("study uid", "study instance uid"),
    "case": ("case",),
    "path": ("path", "folder", "file"),
    "patient": ("patient id", "mrn"),
}
_LONGEST = 100
_UNFIT = re.compile(r"[^\w .+-]|^\W|\W$|\.(?=(csv|html)$)", re.IGNORECASE)
"""What is no folder name on some system, or would pass for a file of the output folder."""
_ENDINGS = re.compile(f"({'|'.join(map(re.escape, (*VOLUME_SUFFIXES, '.zip')))})$", re.IGNORECASE)


class Named(Protocol):
    """A study on disk or in an archive."""

    @property
    def case(self) -> str: ...
    @property
    def study_uid(self) -> str: ...
    @property
    def series_uid(self) -> str: ...


def names_from_table(path: Path, studies: Sequence[Named]) -> list[str | None]:
    """For each study its id, or None if the table does not list it.

    Raises:
        InputError: The table lists none of them, gives two one id or one two ids, or has an id that is no folder name.
    """
    table = read_table(path, header_has=_NAME_COLUMNS)
    name_at = next((at for name in _NAME_COLUMNS if (at := table.find(name)) is not None), None)
    keys = [(kind, at) for kind, names in _KEY_COLUMNS.items() if (at := table.find(*names)) is not None]
    if name_at is None or not keys:
        raise InputError(path, "needs a column study_id, and one of study_uid, series_uid, patient_id, path or case")
    listed: dict[tuple[str, str], list[tuple[int, str]]] = {}
    for row in table.rows:
        name, given = row.cells[name_at], [(kind, row.cells[at]) for kind, at in keys if row.cells[at]]
        if name and given:
            if _UNFIT.search(name) or len(name) > _LONGEST:
                raise InputError(
                    path, f"line {row.line}: an id may have letters, digits, and inside it _ . + - or spaces"
                )
            listed.setdefault((given[0][0], _key(given[0][1])), []).append((row.line, name))
    rows = [sorted({row for key in _keys_of(study) for row in listed.get(key, ())}) for study in studies]
    if not any(rows):
        raise InputError(path, "lists none of the input's studies")
    for own in rows:
        if len({name for _, name in own}) > 1:
            raise InputError(path, f"lines {own[0][0]} and {own[-1][0]} give one study two ids")
    counts = Counter(case_key(own[0][1]) for own in rows if own)
    is_usable = [not getattr(study, "problem", None) for study in studies]
    # A patient's MR study, say, gives way to their CT.
    rows = [
        own if own and (usable or counts[case_key(own[0][1])] == 1) else []
        for own, usable in zip(rows, is_usable, strict=True)
    ]
    counts = Counter(case_key(own[0][1]) for own in rows if own)
    if shared := next((own[0] for own in rows if own and counts[case_key(own[0][1])] > 1), None):
        raise InputError(path, f"line {shared[0]}: {shared[1]} would name several studies; list each by its study_uid")
    return [own[0][1] if own else None for own in rows]


def names_from_folders(source: Path, studies: Sequence[Study]) -> list[str | None]:
    """Each study's path within the input, as far as it takes to tell it from the others."""
    paths = [tuple(_ENDINGS.sub("", part) for part in _place(study).parts) for study in studies]
    usable = Counter(
        path[:depth]
        for path, study in zip(paths, studies, strict=True)
        if not study.problem
        for depth in range(1, len(path) + 1)
    )
    names = []
    for path, study in zip(paths, studies, strict=True):
        depth = next((depth for depth in range(1, len(path)) if usable[path[:depth]] <= (not study.problem)), len(path))
        name = "_".join(path[:depth]) or source.resolve().name
        names.append(_UNFIT.sub("_", name[:_LONGEST]))
    counts = Counter(map(case_key, names))
    return [
        name if counts[case_key(name)] == 1 and name else f"{name}_{study.case.removeprefix('case-')}"
        for name, study in zip(names, studies, strict=True)
    ]


def _files(study: Study) -> list[ExportFile]:
    series = study.series or (study.verdicts[0].series if study.verdicts else None)
    return [study.file] if study.file else [image.file for image in series.images] if series else list(study.unreadable)


def _place(study: Study) -> PurePosixPath:
    """A volume file, or the folder that holds a series."""
    if study.file:
        return PurePosixPath(study.file.relative)
    return PurePosixPath(posixpath.commonpath([file.folder.lstrip("/") for file in _files(study)] or [""]))


def _keys_of(study: Named) -> set[tuple[str, str]]:
    keys = [("case", study.case), ("study_uid", study.study_uid), ("series_uid", study.series_uid)]
    if isinstance(study, Study):
        place = _place(study)
        keys += [("path", text) for one in (place, *place.parents) for text in (str(one), _ENDINGS.sub("", str(one)))]
        if files := _files(study):  # A path may also be typed in full.
            keys += [("path", str(one)) for one in (Path(files[0].path), *Path(files[0].path).parents)]
        for series, _, _ in study.verdicts:
            keys += [("patient", series.tags.patient.id), ("series_uid", series.tags.series_uid)]
    return {(kind, _key(text)) for kind, text in keys if text}


def _key(text: str) -> str:
    return case_key(text.replace("\\", "/").removeprefix("./").rstrip("/"))
