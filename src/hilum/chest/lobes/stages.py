"""The stages that give lobes and segments."""

from dataclasses import replace

from toolz import groupby

from hilum.chest.airways.naming import name_bronchi
from hilum.chest.cues import bright_work, vessel_cues
from hilum.chest.geometry.filters import dilate, erode
from hilum.chest.geometry.grid import values_at
from hilum.chest.lobes.conventions import adopt_lobes
from hilum.chest.lobes.division import MIDDLE_LOBE, MIN_SEEN_SHARE, Lobes, find_lobes
from hilum.chest.lobes.fissures import find_bright_sheets, find_marked_sheets
from hilum.chest.lobes.segments import find_segments
from hilum.chest.survey import Survey
from hilum.chest.vessels.naming import name_veins
from hilum.core.anatomy import Basis, Origin
from hilum.core.scan import RIGHT
from hilum.core.specs import load_labels
from hilum.core.volume import resample


class LobeStage:
    """Cuts the lungs at their fissures, or takes the user's lobes. Finding them needs the airways."""

    def look_ahead(self, survey: Survey) -> None:
        survey.start(*bright_work(survey))

    def __call__(self, survey: Survey) -> None:
        origins: dict[int, Origin] = {}
        if given := survey.given.get("lobes"):
            lobes = adopt_lobes(resample(given, survey.grid.geometry), survey.lungs)
            origins = {label.value: "given" for label in load_labels("lobes")}
        else:
            lobes = _found_lobes(survey)
        survey.fissures, survey.undetermined = lobes.fissures, dict(lobes.missing)
        survey.absent, survey.collapsed = lobes.absent, lobes.collapsed
        survey.add("lobes", lobes.labels, _by_reason(lobes.missing), origins, _lobe_bases(lobes))


class SegmentStage:
    """Divides the lobes into segments, and names the veins after them. Needs the lobes, airways and vessels."""

    def __call__(self, survey: Survey) -> None:
        trees = survey.tree("airways"), survey.tree("vessels")
        found = find_segments(
            survey.labels("lobes"), *trees, survey.too_thick, survey.collapsed, given=_given_lobes(survey)
        )
        survey.undetermined |= found.coarse
        survey.add("segments", found.labels, _by_reason(survey.undetermined), bases=found.bases)
        if "vessels" in survey.trees:  # A bare map keeps the names that it came with.
            anchored = [value for value, basis in found.bases.items() if basis.evidence != "usual anatomy"]
            vessels = survey.need("vessels")
            named = name_veins(found.vessels, survey.labels("segments"), anchored)
            survey.add("vessels", named, vessels.reason, vessels.origins)


def _found_lobes(survey: Survey) -> Lobes:
    own, airways = survey.need("airways"), survey.tree("airways")
    blurred, shapes, *_ = survey.shared(*bright_work(survey))
    _, faint = survey.shared(vessel_cues, shapes, own.working)
    fissures = find_marked_sheets(survey.marks.fissure, survey.lungs)
    fissures += find_bright_sheets(blurred, erode(survey.lungs.array == RIGHT, 3) & ~dilate(faint, 1))
    clues = survey.ct, survey.lungs, faint, fissures
    # Thick slices can hide a small middle lobe's bronchus and its fissure alike.
    present = {MIDDLE_LOBE} if survey.too_thick else set()
    lobes = find_lobes(*clues, airways, present)
    if not lobes.confirmed or own.origins:
        return lobes
    # The scan overrules a reading of the bronchi that lacks a lobe.
    sides = values_at(survey.lungs, airways.skeleton.points)
    names = name_bronchi(airways.skeleton, sides, present=lobes.confirmed, segmental=not survey.too_thick)
    survey.add("airways", replace(airways, labels=names), own.reason)
    return find_lobes(*clues, survey.tree("airways"), present | lobes.confirmed)


def _given_lobes(survey: Survey) -> set[int]:
    """Those in which the user named a segmental bronchus."""
    airways = survey.need("airways")
    named = [one for one in airways.spec if "segment" in one.properties and airways.origin_of(one.value) == "given"]
    return {load_labels("lobes")[one.properties["lobe"]].value for one in named}


def _lobe_bases(lobes: Lobes) -> dict[int, Basis]:
    """A lobe is seen if each fissure that borders it is. Nothing says where exactly a collapsed one ends."""
    unseen = {fissure.name for fissure in lobes.fissures if fissure.seen_percent < 100 * MIN_SEEN_SHARE}
    unseen |= {name for lobe in lobes.collapsed for name in load_labels("lobes")[lobe].properties["fissures"]}
    return {
        lobe.value: Basis.of("bronchi and vessels" if unseen & set(lobe.properties["fissures"]) else "fissure")
        for lobe in load_labels("lobes")
    }


def _by_reason(reasons: dict[int, str]) -> str | None:
    """One line for the lobes that share each reason."""
    named = {load_labels("lobes")[lobe].name: reasons[lobe] for lobe in sorted(reasons)}
    return "; ".join(f"{', '.join(names)}: {reason}" for reason, names in groupby(named.get, named).items()) or None
