"""Keeps patient names, IDs and birth dates out of the file names and header text that Hilum prints."""

import re
from collections.abc import Iterable

from hilum.core.text import one_line

MASK = "***"
_SHORTEST_ID = 3  # shorter ones would mask the numbers in file names, and identify nobody
_KINDS = (".zip", ".dcm", ".dicom", ".ima")
_IMPERSONAL_STEM = re.compile(r"([a-z]*|[A-Z]{1,3})[._-]?\d{0,5}|\d(\.\d+){4,}")


def identifiers(name: str, patient_id: str, birth_date: str) -> tuple[str, ...]:
    """Patterns for the ways in which a patient turns up in text."""
    patterns = []
    for part in re.split(r"[\^=\s,_]+", name):
        if len(part) > 3 or (len(part) > 1 and not part.isascii()):
            patterns.append(re.escape(part))
        elif len(part) > 1 and part.isalpha():
            patterns.append(rf"(?<![a-z]){part}(?![a-z])")
    if len(patient_id) >= _SHORTEST_ID:
        patterns.append(re.escape(patient_id))
    if date := re.fullmatch(r"(\d{4})\D?(\d\d)\D?(\d\d)", birth_date):
        year, month, day = date.groups()
        patterns += [r"\D?".join(order) for order in ((year, month, day), (day, month, year), (month, day, year))]
    return tuple(patterns)


def impersonal(file_name: str) -> str:
    """The name of a file whose patient is not known, masked unless it is like `IM0070.dcm`, `export.zip` or a UID."""
    stem, suffix = re.fullmatch(r"(.*?)(\.[A-Za-z]{2,5})?", file_name, re.DOTALL).groups("")  # type: ignore[union-attr]
    return file_name if _IMPERSONAL_STEM.fullmatch(stem) else MASK + (suffix if suffix.lower() in _KINDS else "")


def redact(text: str, patterns: Iterable[str]) -> str:
    """`text` on one printable line, with whatever matches the patterns masked."""
    if longest_first := sorted(set(patterns), key=lambda pattern: (-len(pattern), pattern)):
        text = re.sub("|".join(longest_first), MASK, text, flags=re.IGNORECASE)
    return one_line(text)
