"""Which of the lung job's results go into DICOM objects, and so into a PACS."""

from collections.abc import Sequence

from hilum.core.errors import UsageError

STRUCTURES = ("lungs", "lobes", "segments", "airways", "vessels", "nodules")
SCORED_STRUCTURES = ("lungs",)
"""Those scored against clinicians' contours. A PACS shows a structure without our caveats, so it gets these alone."""


def choose_structures(names: str | Sequence[str]) -> tuple[str, ...]:
    """The label maps meant by `all`, `scored` or a list of names. The lungs are always among them."""
    groups = {"all": STRUCTURES, "scored": SCORED_STRUCTURES, **{name: (name,) for name in STRUCTURES}}
    wanted = [str(name).strip().lower() for name in (names.split(",") if isinstance(names, str) else names)]
    if unknown := [name for name in wanted if name not in groups]:
        raise UsageError(f"dicom_structures has no {unknown[0]!r}; choose from {', '.join(groups)}")
    return tuple(name for name in STRUCTURES if name == "lungs" or any(name in groups[group] for group in wanted))


def result_files(*, rtstruct: bool) -> tuple[str, ...]:
    """In the order of sending: an archive has the SEG before the report that refers to it."""
    return ("segmentation.dcm", "measurements.dcm", *(["rtstruct.dcm"] if rtstruct else []))
