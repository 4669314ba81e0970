"""Whether an archive's reply meets a query. An archive ignores a key that it does not support, and says nothing."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from pydicom.datadict import dictionary_has_tag, dictionary_VR
from pydicom.tag import Tag

Match = dict[str, Any]
"""One result of a search, in the DICOM JSON model."""


def values_of(matches: Sequence[Match], key: str) -> list[str]:
    """The matches' values for a keyword or tag, or for a dotted path through sequences. An empty one is ""."""
    name, _, rest = key.partition(".")
    tag = f"{Tag(name):08X}"
    values = [value for match in matches if tag in match for value in match[tag].get("Value") or [{}]]
    if rest:
        return values_of(values, rest)
    spellings = (list(value.values()) or [""] if isinstance(value, dict) else [value] for value in values)
    return ["" if text is None else str(text) for texts in spellings for text in texts]


def meets(matches: Sequence[Match], key: str, wanted: str) -> bool | None:
    """Whether any of the matches has the wanted value, by PS3.4 C.2.2.2; None if they all lack the attribute."""
    tag = Tag(key.rpartition(".")[2])
    vr = dictionary_VR(tag) if dictionary_has_tag(tag) else "LO"
    values = [part for value in values_of(matches, key) for part in value.split("\\")]
    if wanted == "*":
        return True
    options = re.split(r"[,\\]" if vr in ("UI", "CS") else r"\\", wanted)
    return any(_is_match(value, option, vr) for value in values for option in options) if values else None


def _is_match(value: str, wanted: str, vr: str) -> bool:
    if vr in ("DA", "TM", "DT"):
        first, last = (re.sub(r"\D", "", end) for end in (wanted.partition("-")[0], wanted.rpartition("-")[2]))
        digits = re.sub(r"\D", "", value)
        return bool(digits) and digits.ljust(len(first), "0") >= first and digits[: len(last)] <= last
    if vr in ("IS", "DS") and all(re.fullmatch(r"[-+]?\d+\.?\d*", text) for text in (value, wanted)):
        return float(value) == float(wanted)
    value, wanted = _plain(value), _plain(wanted).replace("[", "[[]")
    # A name may be stored with or without the separators of its empty last parts.
    return any(fnmatchcase(value + "^" * count, wanted) for count in range(5 if vr == "PN" else 1))


def _plain(text: str) -> str:
    """Without case and accents, which many archives ignore."""
    letters = unicodedata.normalize("NFD", text.rstrip("^ ").strip().casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))
