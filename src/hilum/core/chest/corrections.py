"""What a user has corrected in one case."""

from __future__ import annotations

from dataclasses import dataclass, field

from hilum.core.anatomy import Point
from hilum.core.volume import Volume


@dataclass(frozen=True)
class BranchEdit:
    """Gives the branch nearest to `point`, and all beyond it that shared its name, another `name` or `kind`."""

    structure: str
    point: Point
    name: str | None = None
    kind: str | None = None


@dataclass(frozen=True)
class EditedMap:
    """A label map on the scan's grid, and the `file` of the case folder that it was read from."""

    file: str
    labels: Volume


@dataclass(frozen=True)
class Corrections:
    """Edited label maps by structure, and the branches that were renamed in the report, in order."""

    maps: dict[str, EditedMap] = field(default_factory=dict)
    branches: tuple[BranchEdit, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.maps or self.branches)
