"""A resection as a user asks for it, such as "left S6,left S10", "RUL" or "lingula,wedge"."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache

from hilum.core.anatomy import Findings, segments_of
from hilum.core.errors import RefusedError, UsageError
from hilum.core.specs import load_labels

WEDGE = "wedge"
_BETWEEN_NAMES = re.compile(r"[,;]|\band\b|\bwith\b", re.IGNORECASE)


@dataclass(frozen=True)
class Request:
    """Whole `segments` of one lung and, with `wedge`, whatever else lies within a nodule's margin."""

    text: str
    segments: frozenset[str]
    wedge: bool

    @classmethod
    def parse(cls, text: str) -> Request:
        """Raises UsageError for a name that is not known. A side holds for the names after it."""
        segments: set[str] = set()
        side, words = "", [word for piece in _BETWEEN_NAMES.split(text) if (word := piece.strip())]
        for word in (word for word in words if _key(word) != WEDGE):
            named = _spellings().get(_key(word)) or _spellings().get(side + _key(word))
            if not named:
                raise UsageError(
                    f"--resect {text!r}: {word!r} is not known; give segments with their side, such as 'left S1+2' or"
                    " 'right S6', or 'lingula', 'right basal segments', a lobe, a lung or 'wedge'"
                )
            segments |= named
            side = min(named).split()[0]
        if len({name.split()[0] for name in segments}) > 1 or not words:
            raise UsageError(f"--resect {text!r}: name parts of one lung, and repeat the option for the other")
        return cls(",".join(words), frozenset(segments), WEDGE in map(_key, words))

    def parts(self, findings: Findings) -> list[str]:
        """The parts of this chest that make up `segments`.

        Raises:
            RefusedError: If they would split a part, or one of them was not found.
        """
        divided = {one.lobe for one in (*findings.segments, *findings.segment_groups)}
        known = {name: _members(name) for name in findings.regions if name not in divided}
        chosen = [name for name, members in known.items() if members & self.segments]
        lobes = [lobe.name for lobe in findings.lobes if _members(lobe.name) <= self.segments]
        covered = frozenset().union(*map(_members, (*chosen, *lobes, *findings.absent_lobes)))
        if split := [name for name in chosen if not known[name] <= self.segments]:
            raise RefusedError(f"the segments of the {split[0]} were not told apart")
        inconstant = {one.name for one in load_labels("segments") if one.properties.get("inconstant")}
        if missing := sorted(self.segments - covered - inconstant) or sorted(self.segments if not chosen else ()):
            raise RefusedError(f"{missing[0]} was not found")
        return chosen


def _key(name: str) -> str:
    return re.sub(r"[\s_.-]+", "", name).casefold()


def _members(name: str) -> frozenset[str]:
    return _spellings()[_key(name)]


@cache
def _spellings() -> dict[str, frozenset[str]]:
    named = {one.name: set(one.properties.get("members", [one.name])) for one in load_labels("segments")}
    for lobe in load_labels("lobes"):
        own, side = {one.name for one in segments_of(lobe)}, lobe.properties["laterality"]
        named |= dict.fromkeys((lobe.name, f"{lobe.name}ctomy", lobe.properties["abbreviation"]), own)
        named[f"{side} lung"] = named[f"{side} pneumonectomy"] = named.get(f"{side} lung", set()) | own
    named["left lingula"] = named["lingula"]
    short = {re.sub(r"^([lr])(eft|ight) S", r"\1S", name): members for name, members in named.items()}
    return {_key(name): frozenset(members) for name, members in (named | short).items()}
