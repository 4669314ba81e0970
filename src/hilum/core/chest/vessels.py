"""The named branches of the pulmonary arteries and veins, and those that a resection divides. Points are LPS mm."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from hilum.core.specs import load_labels

Kind = Literal["artery", "vein"]


@dataclass(frozen=True)
class VesselBranch:
    """An artery or vein, from where it leaves its parent. A segment can have several of one name.

    Attributes:
        name: Its label among the vessels; or, for a stem that several segments share, a name such as "right A9+A10".
        parent: The name of the vessel that it leaves, and `parent_index` its place in the list, which is earlier.
            None where the tree stops.
        origin: On its centreline, just clear of its parent; `diameter_mm` is measured there.
        segments: All that it serves, through its own branches too.
        intersegmental: Whether it is a vein that runs between its `segments`.
        central: Whether it is a great vessel, which only a pneumonectomy or lobectomy divides.
    """

    name: str
    kind: Kind
    parent: str | None
    parent_index: int | None
    origin: tuple[float, float, float]
    diameter_mm: float
    segments: tuple[str, ...]
    intersegmental: bool = False
    central: bool = False


@dataclass(frozen=True)
class Division:
    """A vessel or bronchus to divide at `point`; `also_serves` are the segments that stay, and would lose it."""

    name: str
    kind: Kind | Literal["bronchus"]
    point: tuple[float, float, float]
    diameter_mm: float
    also_serves: tuple[str, ...] = ()


def divisions(branches: Sequence[VesselBranch], taken: Iterable[str]) -> tuple[Division, ...]:
    """The fewest vessels to divide, arteries first, to take these segments, groups of segments or lobes.

    A vein between a segment that goes and one that stays is kept, and so is the vein that it drains into.
    """
    gone, spec = _segments_in(taken), load_labels("vessels")
    owners = {label.name: label.properties.get("segment") for label in spec}
    # What drains or feeds each branch from the far side of a border with a segment that stays.
    bears_kept = [one.intersegmental and not gone.issuperset(one.segments) for one in branches]
    for index, one in reversed(list(enumerate(branches))):
        if one.parent_index is not None:
            bears_kept[one.parent_index] |= bears_kept[index]
    found, cut = [], set()
    for index, one in enumerate(branches):
        stay = tuple(name for name in one.segments if name not in gone)
        if one.parent_index in cut:
            cut.add(index)
        elif one.central and not _takes_all_of(spec[one.name].properties.get("lobes"), gone):
            continue
        elif one.segments and not bears_kept[index] and (owners.get(one.name) in gone or not stay):
            cut.add(index)
            found.append(Division(one.name, one.kind, one.origin, one.diameter_mm, stay))
    return tuple(sorted(found, key=lambda one: one.kind))


def _takes_all_of(lobes: list[str] | None, gone: set[str]) -> bool:
    """A great vessel can have branches that were not found, so its known ones do not justify dividing it."""
    return lobes is not None and _segments_in(lobes) <= gone | _inconstant()


def _inconstant() -> set[str]:
    return {one.name for one in load_labels("segments") if one.properties.get("inconstant")}


def _segments_in(parts: Iterable[str]) -> set[str]:
    names, spec = set(parts), load_labels("segments")
    names |= {member for one in spec if one.name in names for member in one.properties.get("members", ())}
    single = (one for one in spec if "members" not in one.properties)
    return {one.name for one in single if names & {one.name, one.properties["lobe"]}}
