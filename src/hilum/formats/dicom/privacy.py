"""Keeps patient names, IDs and birth dates out of the file names and header text that Hilum prints."""

import re
import unicodedata
from collections.abc import Iterable

from toolz import groupby

from hilum.core.text import first_few, one_line

MASK = "***"
_HOW_TO_FIND = "`hilum inspect --paths` gives the file names"
_SHORTEST_ID = 3  # shorter ones would mask the numbers in file names, and identify nobody
_SPELT_OUT = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "å": "aa", "ø": "oe", "æ": "ae"})
_UNSTRUCK = str.maketrans("øłđı", "oldi")
_KIND = re.compile(r"\.(zip|dcm|dicom|ima|nii(\.gz)?|nrrd|nhdr|mh[ad])$", re.IGNORECASE)
_WORD = r"(i|im|img|images?|ct|slice|scan|series|study|dicom(dir)?|export|file|folder)"
_COUNTER = r"(0\d{3,7}|\d{1,3})"
_IMPERSONAL_STEM = re.compile(rf"{_WORD}[._-]?(\d{{1,5}}([_-]{_COUNTER})?)?|(ct\.?)?[12](\.\d+){{5,}}", re.IGNORECASE)
_SLICE_NUMBER = re.compile(rf"(\d{{1,2}}-)?{_COUNTER}")


def identifiers(name: str, patient_id: str, birth_date: str) -> tuple[str, ...]:
    """Patterns for the ways in which a patient turns up in text."""
    name = unicodedata.normalize("NFC", name).casefold()
    plain = [_without_accents(name.translate(table)) for table in (_SPELT_OUT, _UNSTRUCK)]
    spellings = " ".join([name, *plain, *(re.sub(r"[^\w^=\s,]", gap, one) for one in plain for gap in ("", " "))])
    patterns = []
    for part in dict.fromkeys(re.split(r"[\^=\s,_]+", spellings)):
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


def safe_file_name(file_name: str, patterns: Iterable[str] = (), *, is_slice: bool = False) -> str:
    """A file's name if it is like `IM0070.dcm`, `export.zip` or a UID, which spell nobody; else `***` and its kind.

    Args:
        patterns: Of the patients at hand, whose ID may look like a counter.
        is_slice: Lets `0070.dcm` pass too. Elsewhere, a bare number is likely a patient's.
    """
    stem = _KIND.sub("", file_name)
    is_plain = _IMPERSONAL_STEM.fullmatch(stem) or (is_slice and _SLICE_NUMBER.fullmatch(stem))
    return file_name if is_plain and redact(stem, patterns) == stem else MASK + file_name[len(stem) :]


def describe_files(problems: Iterable[tuple[str, str]]) -> str:
    """Pairs of a file's name and what is wrong with it, on one line that gives each cause once."""
    phrases = []
    for cause, pairs in groupby(1, problems).items():
        first, *rest = (name for name, _ in pairs)
        others = first_few(rest, 2, ", ") if rest and MASK not in "".join(rest[:2]) else f"{len(rest)} more"
        phrases.append(f"{first} {cause}" + (f" (also {others})" if rest else ""))
    text = first_few(phrases)
    return f"{text}; {_HOW_TO_FIND}" if MASK in text else text


def redact(text: str, patterns: Iterable[str]) -> str:
    """`text` on one printable line, with whatever matches the patterns masked."""
    if longest_first := sorted(set(patterns), key=lambda pattern: (-len(pattern), pattern)):
        text = re.sub("|".join(longest_first), MASK, text, flags=re.IGNORECASE)
    return one_line(text)


def _without_accents(text: str) -> str:
    return "".join(letter for letter in unicodedata.normalize("NFD", text) if not unicodedata.combining(letter))
