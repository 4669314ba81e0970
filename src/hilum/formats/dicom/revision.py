"""Numbers the results of one study, so that an archive that holds several shows which one is current."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from pydicom import dcmread
from pydicom.errors import InvalidDicomError


@dataclass(frozen=True)
class Revision:
    """Which result of a study this is.

    Attributes:
        predecessor: The series and instance UID of the report that it replaces.
    """

    number: int = 1
    predecessor: tuple[str, str] | None = None

    @classmethod
    def after(cls, report: Path) -> Revision:
        """The revision that follows an earlier measurement report; the first, if there is none."""
        try:
            earlier = dcmread(report)
            return cls(int(earlier.InstanceNumber) + 1, (earlier.SeriesInstanceUID, earlier.SOPInstanceUID))
        except (OSError, InvalidDicomError, AttributeError):
            return cls()

    def describe(self, kind: str) -> str:
        """A series description."""
        return f"Hilum {kind}" + (f", version {self.number}, replaces earlier ones" if self.number > 1 else "")


FIRST = Revision()
