"""What a resection of given parts takes, divides and leaves. It needs the findings alone, and no voxels."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from hilum.chest.planning.parts import in_order, in_words, listed, lobe_of, side_of
from hilum.core.anatomy import NOT_DETERMINED, Branch, Clearance, Findings, Resection, Segment
from hilum.core.chest.vessels import Division, divisions
from hilum.core.specs import load_labels

_STUMP_MM = 4.0
"""How far along a bronchus its point of division lies, clear of the fork that it leaves."""


def resect(
    findings: Findings,
    airways: Sequence[Branch],
    whole: Collection[str],
    wedges: Collection[str] = (),
    clearances: Mapping[str, Clearance] | None = None,
    margin_mm: float = 0.0,
    diameter_mm: float | None = None,
) -> Resection:
    """Takes the parts in `whole`, and of those in `wedges` what lies within `margin_mm` of a nodule.

    Args:
        clearances: That nodule's, and `diameter_mm` its size. Without them, no margin is given.
    """
    whole, wedges, clearances, regions = in_order(whole), in_order(wedges), clearances or {}, findings.regions
    lobes, cuts = _lobes_and_rest(findings, whole)
    taken = [*lobes, *cuts]
    segments = [one for name in whole if isinstance(one := regions[name], Segment)]
    errors = {part: border_error_mm(findings, part, part) for part in taken}
    errors |= {part: max((border_error_mm(findings, part, other) for other in taken), default=0) for part in wedges}
    measured = [regions[part].border_error_mm for part in taken]
    removed_ml = sum(regions[part].volume_ml for part in taken) + sum(clearances[part].wedge_ml for part in wedges)
    lost_ml = sum(regions[part].functioning_ml for part in taken)
    lost_ml += sum(clearances[part].wedge_functioning_ml for part in wedges)
    remaining_ml, functioning_ml = max(findings.lung_ml - removed_ml, 0), max(findings.functioning_ml - lost_ml, 0)
    share = functioning_ml / findings.functioning_ml if findings.functioning_ml else None
    achieved_mm, thinnest = _least_margin(clearances, whole, wedges, margin_mm)
    divided = to_divide(findings, airways, whole)
    kept = {one.name for one in findings.vessel_branches if one.intersegmental} - {one.name for one in divided}
    return Resection(
        procedure=_procedure(findings, lobes, cuts, wedges),
        segments=tuple(one.name for one in segments),
        lobes=tuple(lobes),
        wedges=tuple(wedges),
        bronchi=tuple(_bronchi(findings, whole)),
        arteries=tuple(one.artery for one in segments if one.artery != NOT_DETERMINED),
        veins=tuple(one.vein for one in segments if one.vein not in (NOT_DETERMINED, *kept)),
        divisions=divided,
        removed_ml=round(removed_ml, 1),
        remaining_ml=round(remaining_ml, 1),
        remaining_percent=round(100 * remaining_ml / findings.lung_ml, 1),
        functioning_ml=round(functioning_ml, 1),
        functioning_percent=None if share is None else round(100 * share, 1),
        ppo_fev1=None if share is None or findings.fev1 is None else round(findings.fev1 * share, 2),
        ppo_dlco=None if share is None or findings.dlco is None else round(findings.dlco * share, 2),
        margin_achieved_mm=achieved_mm,
        margin_to_diameter=round(achieved_mm / diameter_mm, 2) if achieved_mm is not None and diameter_mm else None,
        thinnest=thinnest,
        estimated=tuple(part for part, error in errors.items() if error),
        border_error_mm=max(filter(None, (*errors.values(), *measured)), default=None),
    )


def to_divide(findings: Findings, airways: Sequence[Branch], whole: Collection[str]) -> tuple[Division, ...]:
    """The bronchi, arteries and veins to divide, as far as they were found, to take these parts whole."""
    names, found = _bronchi(findings, whole), []
    for branch in airways:
        if branch.name in names and (branch.parent is None or not _lies_beyond(airways, branch.parent, names)):
            along = np.linalg.norm(branch.points - branch.points[0], axis=1)
            at = int(np.abs(along - _STUMP_MM).argmin())
            diameter_mm = round(2 * float(np.median(branch.radii_mm[at:])), 1)
            found.append(Division(branch.name, "bronchus", tuple(branch.points[at].round(1).tolist()), diameter_mm))
    return *found, *divisions(findings.vessel_branches, [*whole, *_lobes_and_rest(findings, whole)[0]])


def border_error_mm(findings: Findings, first: str, second: str) -> float:
    """The error of the border between two parts if it is estimated, else 0. Given one part twice, its own."""
    regions = findings.regions

    def error(name: str | None) -> float:
        return regions[name].border_error_mm or 0 if name in regions and regions[name].known == "estimated" else 0

    if lobe_of(first) != lobe_of(second):  # Both lobes are estimated if the fissure between them is.
        return min(error(lobe_of(first)), error(lobe_of(second)))
    return max(error(first), error(second))


def _lobes_and_rest(findings: Findings, whole: Collection[str]) -> tuple[list[str], list[str]]:
    """The lobes that these parts fill, and the parts of other lobes."""
    left = {one.lobe for one in (*findings.segments, *findings.segment_groups) if one.name not in whole}
    lobes = in_order(set(map(lobe_of, whole)) - left)
    return lobes, [part for part in in_order(whole) if lobe_of(part) not in lobes and part not in left]


def _whole_lungs(findings: Findings, lobes: list[str]) -> list[str]:
    staying = {side_of(one.name) for one in load_labels("lobes") if one.name not in (*lobes, *findings.absent_lobes)}
    return sorted(set(map(side_of, lobes)) - staying)


def _bronchi(findings: Findings, whole: Collection[str]) -> list[str]:
    lobes, cuts = _lobes_and_rest(findings, whole)
    sides, segments = _whole_lungs(findings, lobes), (*findings.segments, *findings.segment_groups)
    return [
        *(f"{side} main bronchus" for side in sides),
        *(f"{lobe} bronchus" for lobe in lobes if side_of(lobe) not in sides),
        *(one.bronchus for one in segments if one.name in cuts and one.bronchus != NOT_DETERMINED),
    ]


def _lies_beyond(airways: Sequence[Branch], index: int | None, names: Collection[str]) -> bool:
    return index is not None and (airways[index].name in names or _lies_beyond(airways, airways[index].parent, names))


def _procedure(findings: Findings, lobes: list[str], cuts: list[str], wedges: list[str]) -> str:
    if sides := _whole_lungs(findings, lobes):
        return f"{sides[0].capitalize()} pneumonectomy"
    steps = {"lobectomy": lobes, "segmentectomy": cuts, "a wedge": wedges}
    words = ", with ".join(f"{step} of {listed(list(map(in_words, parts)))}" for step, parts in steps.items() if parts)
    return words[0].upper() + words[1:]


def _least_margin(
    clearances: Mapping[str, Clearance], whole: list[str], wedges: list[str], margin_mm: float
) -> tuple[float | None, Clearance | None]:
    """From the nodule to the nearest lung that stays. A wedge is cut at the margin, so it has no one thinnest place."""
    staying = (one for part, one in clearances.items() if part not in (*whole, *wedges))
    nearest = min(staying, key=lambda one: one.mm, default=None)
    if wedges and (nearest is None or nearest.mm >= margin_mm):
        return round(margin_mm, 1), None
    return (nearest.mm if nearest else None), nearest
