"""Which of the lung job's results go into DICOM objects, and so into a PACS."""

from collections.abc import Sequence
from pathlib import Path

from hilum.core.errors import UsageError
from hilum.core.specs import LabelSet, ct_structures, load_labels

_GROUPS = ("all", "scored")


class DicomOptions:
    """What the DICOM results hold. The lungs are always among them.

    Args:
        structures: `all`, `scored`, or a list of names; a site's own structure is named by its `.json` file.
        rtstruct: Whether there is an RT Structure Set too.
    """

    def __init__(self, structures: str | Sequence[str] = "all", rtstruct: bool = False) -> None:
        typed = [str(name).strip() for name in (structures.split(",") if isinstance(structures, str) else structures)]
        own = {load_labels(name).name for name in typed if Path(name).suffix == ".json"}
        wanted = {name.lower() for name in typed if Path(name).suffix != ".json"}
        known = [*_GROUPS, *(spec.name for spec in ct_structures())]
        if unknown := sorted(wanted.difference(known)):
            raise UsageError(f"dicom_structures has no {unknown[0]!r}; choose from {', '.join(known)}")
        self.wanted, self.rtstruct = sorted({"lungs", *wanted, *own}), rtstruct

    def holds(self, spec: LabelSet) -> bool:
        """A PACS shows a structure without our caveats, which is why it gets the scored ones alone by default."""
        in_group = "all" in self.wanted or ("scored" in self.wanted and spec.structure.scored)
        return spec.name in self.wanted or (in_group and spec.structure.dicom)


def result_files(*, rtstruct: bool) -> tuple[str, ...]:
    """In the order of sending: an archive has the SEG before the report that refers to it."""
    return ("segmentation.dcm", "measurements.dcm", *(["rtstruct.dcm"] if rtstruct else []))
