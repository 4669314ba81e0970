"""What a user adds to a lung run: where the nodules are, and another tool's lobes."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from hilum.core.anatomy import Point
from hilum.core.errors import InputError, UsageError
from hilum.formats.tables.nodule_points import parse_point, read_nodule_points
from hilum.formats.volumes import is_volume_file, read_volume

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
_ONLY_STUDY = ""


class Named(Protocol):
    """A study, by whichever of these a table's study column gives."""

    @property
    def case(self) -> str: ...
    @property
    def study_uid(self) -> str: ...
    @property
    def series_uid(self) -> str: ...
    @property
    def path(self) -> str: ...


class Hints:
    """Nodules and lobes, by study.

    Args:
        nodule: A point `x,y,z` in millimetres, a table of points, a mask, or a list of these.
        nodule_frame: Of the points: `lps` or `ras`.
        lobes: A label map of lobes, to use instead of our own.
        lobes_convention: How that map numbers them.
    """

    def __init__(
        self,
        nodule: Any = None,
        nodule_frame: str = "lps",
        lobes: str | Path | None = None,
        lobes_convention: str = "hilum",
    ) -> None:
        self.points: dict[str, list[Point]] = {}
        self.table: Path | None = None
        self.files = {"lobes": Path(str(lobes))} if lobes is not None else {}
        self.lobes_convention = lobes_convention
        for entry in _entries(nodule):
            if is_volume_file(str(entry)):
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
        return bool(self.points or self.files)

    def check(self, studies: Sequence[Named]) -> None:
        """Refuses hints that could reach the wrong study, or none."""
        usable = [study for study in studies if not getattr(study, "problem", None)]
        if len(usable) > 1 and (self.files or _ONLY_STUDY in self.points):
            raise UsageError(
                f"the input holds {len(usable)} studies, but a point, mask or lobe map belongs to one; "
                "choose it with --series, or give points in a table with a study column"
            )
        known = {name for study in studies for name in _names(study)}
        if unknown := [name for name in self.points if name not in known]:
            cause = f"no study in the input has the UID, case name or path {unknown[0]!r}"
            raise InputError(self.table or "nodule", cause)

    def points_of(self, study: Named) -> list[Point]:
        return [point for name in _names(study) for point in self.points.get(name, ())]

    def arguments_for(self, study: Named) -> dict[str, Any]:
        """The keyword arguments of `ChestAnalysis` for one study."""
        arguments: dict[str, Any] = {name: read_volume(path) for name, path in self.files.items()}
        if "lobes" in arguments:
            from hilum.chest.lobes.conventions import convert_lobes  # A mask-only run must not wait for chest/.

            arguments["lobes"] = convert_lobes(arguments["lobes"], self.lobes_convention)
        if points := self.points_of(study):
            arguments["nodule_points"] = points
        return arguments

    def fingerprint(self, study: Named) -> str:
        """Changes with this study's hints alone, so that another row in the table redoes no other study."""
        contents = {name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in self.files.items()}
        return repr((self.points_of(study), contents))


def _entries(nodule: Any) -> list[Any]:
    if nodule is None:
        return []
    is_list = isinstance(nodule, list | tuple) and not (nodule and isinstance(nodule[0], int | float))
    return list(nodule) if is_list else [nodule]


def _names(study: Named) -> list[str]:
    path = file.relative if (file := getattr(study, "file", None)) else study.path  # `path` may be masked.
    return list(dict.fromkeys((_ONLY_STUDY, study.case, study.study_uid, study.series_uid, path)))
