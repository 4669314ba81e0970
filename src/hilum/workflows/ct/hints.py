"""What a user adds to a lung run: nodules, another tool's lobes, resections to compare, and corrections."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from hilum.chest.planning.request import Request
from hilum.core.anatomy import Anatomy
from hilum.core.chest.corrections import BranchEdit, Corrections, EditedMap
from hilum.core.chest.nodules import NodulePoint
from hilum.core.errors import InputError, RefusedError, UsageError
from hilum.formats.case_names import Named as Identified
from hilum.formats.folders import file_sha256
from hilum.formats.tables.nodule_points import parse_point, read_nodule_points
from hilum.formats.tables.numbers import as_number
from hilum.formats.volumes import is_volume_file, read_volume
from hilum.workflows.ct.edits import CORRECTIONS, FORMAT_VERSION, NO_CORRECTIONS, read_corrections

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
_ONLY_STUDY = ""
_HIGHEST_MEASURE = 10_000


class Named(Identified, Protocol):
    """A study, by whichever of its names or its path a table's study column gives."""

    @property
    def path(self) -> str: ...


@dataclass(frozen=True)
class Asked:
    """What the user gives for one study.

    Attributes:
        nodules: A point for each, or a candidate's number.
        files: `lobes` and `nodule_mask`, where they are given.
        series_uid: The one on which corrections.json was made, and `text` that file's content.
    """

    nodules: tuple[NodulePoint | int, ...] = ()
    resections: tuple[str, ...] = ()
    lung_function: dict[str, float] = field(default_factory=dict)
    files: dict[str, Path] = field(default_factory=dict)
    lobes_convention: str = "hilum"
    branches: tuple[BranchEdit, ...] = ()
    series_uid: str | None = None
    text: bytes = b""

    def file_hashes(self) -> dict[str, str]:
        return {name: file_sha256(path) for name, path in self.files.items()}

    def arguments(self, study: Named, maps: Mapping[str, EditedMap]) -> dict[str, Any]:
        """The keyword arguments of `ChestAnalysis`, with the user's edited maps."""
        if self.series_uid and self.series_uid != study.series_uid:
            raise RefusedError(f"{CORRECTIONS} was made on the series {self.series_uid}: choose that with --series")
        arguments: dict[str, Any] = {name: read_volume(path) for name, path in self.files.items()}
        if "lobes" in arguments:
            from hilum.chest.lobes.conventions import convert_lobes  # A mask-only run must not wait for chest/.

            arguments["lobes"] = convert_lobes(arguments["lobes"], self.lobes_convention)
        if "nodules" in maps:
            arguments["nodule_mask"] = maps["nodules"].labels
        given = {
            "nodule_points": [one for one in self.nodules if not isinstance(one, int)],
            "nodule_numbers": [one for one in self.nodules if isinstance(one, int)],
            "resections": self.resections,
            "corrections": Corrections({name: one for name, one in maps.items() if name != "nodules"}, self.branches),
        }
        return arguments | self.lung_function | {name: value for name, value in given.items() if value}

    def as_corrections(self, study: Named, anatomy: Anatomy) -> dict[str, Any]:
        """A corrections.json that asks for the same, apart from files. The report's own edits start from it."""
        picked = (anatomy.findings.candidates[one - 1] for one in self.nodules if isinstance(one, int))
        points = [one for one in self.nodules if not isinstance(one, int)]
        points = list(dict.fromkeys([*points, *((*one.centre, one.diameter_mm) for one in picked)]))
        return {
            "format_version": FORMAT_VERSION,
            "case": study.case,
            "series_uid": study.series_uid or None,
            "branches": [{key: value for key, value in vars(edit).items() if value} for edit in self.branches],
            "nodules": [{"point": point[:3], "diameter_mm": (*point, None)[3]} for point in points],
            "resections": self.resections,
        }


class Hints:
    """Nodules, lobes, resections and corrections, by study.

    Args:
        nodule: A candidate's number, a point `x,y,z` in millimetres, a table of points, a mask, or a list of these.
        nodule_frame: Of the points: `lps` or `ras`.
        lobes: A label map of lobes, to use instead of our own.
        lobes_convention: How that map numbers them.
        resect: A resection such as "left S6,left S10", or a list of them.
        fev1: Before the operation, in litres or percent of predicted; likewise `dlco`, in any unit.
        corrections: A corrections.json from a report, or a list of them.
    """

    def __init__(
        self,
        nodule: Any = None,
        nodule_frame: str = "lps",
        lobes: str | Path | None = None,
        lobes_convention: str = "hilum",
        resect: str | Sequence[str] | None = None,
        fev1: float | str | None = None,
        dlco: float | str | None = None,
        corrections: str | Path | Sequence[str | Path] | None = None,
    ) -> None:
        self.points: dict[str, list[NodulePoint | int]] = {}
        self.table: Path | None = None
        self.files = {"lobes": Path(str(lobes))} if lobes is not None else {}
        self.lobes_convention = lobes_convention
        self.resections = [Request.parse(str(text)).text for text in _listed(resect)]
        measures = {"fev1": fev1, "dlco": dlco}
        self.lung_function = {name: _measure(name, value) for name, value in measures.items() if value is not None}
        self.corrections = {Path(path): read_corrections(Path(path)) for path in _listed(corrections)}
        for entry in _entries(nodule):
            if re.fullmatch(r"\s*[1-9]\d{0,3}\s*", str(entry)):
                self.points.setdefault(_ONLY_STUDY, []).append(int(entry))
            elif is_volume_file(str(entry)):
                if "nodule_mask" in self.files:
                    raise UsageError("give one nodule mask, with a value for each nodule")
                self.files["nodule_mask"] = Path(entry)
            elif str(entry).lower().endswith(_TABLE_SUFFIXES):
                self.table = Path(entry)
                for name, points in read_nodule_points(self.table, nodule_frame).items():
                    self.points.setdefault(name, []).extend(points)
            else:
                self.points.setdefault(_ONLY_STUDY, []).append(parse_point(entry, nodule_frame))
        for path in self.files.values():
            if not path.is_file():
                raise InputError(path, "no such file")

    def __bool__(self) -> bool:
        return bool(self.points or self.files or self.resections or self.lung_function or self.corrections)

    def check(self, studies: Sequence[Named]) -> None:
        """Refuses hints that could reach the wrong study, or none."""
        usable = [study for study in studies if not getattr(study, "problem", None)]
        if len(usable) > 1 and (self.files or _ONLY_STUDY in self.points or self.resections or self.lung_function):
            raise UsageError(
                f"the input holds {len(usable)} studies, but a nodule, lobe map, resection or lung function belongs to"
                " one; choose it with --series, or give points in a table with a study column"
            )
        known = {name for study in studies for name in _names(study)}
        if unknown := [name for name in self.points if name not in known]:
            cause = f"no study in the input has the UID, case name or path {unknown[0]!r}"
            raise InputError(self.table or "nodule", cause)
        waiting = {study.case for study in studies}
        for path, content in self.corrections.items():
            if (case := content["case"]) not in waiting:
                raise InputError(path, f"is for the case {case!r}, which is not in the input, or has another such file")
            waiting.remove(case)

    def asked_of(self, study: Named, folder: Path) -> Asked:
        """With the corrections.json that the options give for the study, or else the one in its `folder`."""
        file = next((path for path, one in self.corrections.items() if one["case"] == study.case), folder / CORRECTIONS)
        edits = self.corrections.get(file) or (read_corrections(file) if file.is_file() else NO_CORRECTIONS)
        if edits.get("case", study.case) != study.case:
            raise InputError(CORRECTIONS, f"in the case's folder is for another case, {edits['case']!r}")
        marked = [(*one["point"], *filter(None, [one.get("diameter_mm")])) for one in edits["nodules"]]
        pointed = [point for name in _names(study) for point in self.points.get(name, ())]
        ticked = [Request.parse(text).text for text in edits["resections"]]
        return Asked(
            nodules=tuple(dict.fromkeys([*(tuple(map(float, one)) for one in marked), *pointed])),
            resections=tuple(dict.fromkeys([*ticked, *self.resections])),
            lung_function=self.lung_function,
            files=self.files,
            lobes_convention=self.lobes_convention,
            branches=tuple(BranchEdit(**one | {"point": tuple(one["point"])}) for one in edits["branches"]),
            series_uid=edits["series_uid"],
            text=file.read_bytes() if edits is not NO_CORRECTIONS else b"",
        )


def _listed(value: Any) -> list[Any]:
    """MONAI's command line makes a tuple of `RUL,wedge`, which is one resection all the same."""
    if isinstance(value, tuple) and all(isinstance(item, str) and item.isidentifier() for item in value):
        return [",".join(value)] if value else []
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _measure(name: str, value: float | str) -> float:
    number = as_number(str(value).strip().removesuffix("%"))
    if not 0 < number < _HIGHEST_MEASURE:
        raise UsageError(f"--{name} is a number above 0, in any unit, such as 2.4 or 85; not {value!r}")
    return float(number)


def _entries(nodule: Any) -> list[Any]:
    if nodule is None:
        return []
    is_list = isinstance(nodule, list | tuple) and not (
        nodule and isinstance(nodule[0], int | float) and len(nodule) > 2
    )
    return list(nodule) if is_list else [nodule]


def _names(study: Named) -> list[str]:
    path = file.relative if (file := getattr(study, "file", None)) else study.path  # `path` may be masked.
    return list(dict.fromkeys((_ONLY_STUDY, study.case, study.study_uid, study.series_uid, path)))
