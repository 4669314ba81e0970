"""Keeps patient names, IDs and birth dates out of the file names and header text that Hilum prints."""

import re
from collections.abc import Iterable

from hilum.core.text import one_line

MASK = "***"
_SHORTEST_ID = 3  # shorter ones would mask the numbers in file names, and identify nobody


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


def redact(text: str, patterns: Iterable[str]) -> str:
    """`text` on one printable line, with whatever matches the patterns masked."""
    if longest_first := sorted(set(patterns), key=lambda pattern: (-len(pattern), pattern)):
        text = re.sub("|".join(longest_first), MASK, text, flags=re.IGNORECASE)
    return one_line(text)
