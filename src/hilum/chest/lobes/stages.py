"""The stages that give lobes and segments."""

from dataclasses import replace

from toolz import groupby

from hilum.chest.airways.naming import name_bronchi
from hilum.chest.cues import bright_work, vessel_cues
from hilum.chest.geometry.grid import values_at
from hilum.chest.lobes.conventions import adopt_lobes
from hilum.chest.lobes.division import MIN_SEEN_SHARE, find_lobes
from hilum.chest.lobes.fissures import find_marked_sheets
from hilum.chest.lobes.segments import find_segments
from hilum.chest.survey import Survey
from hilum.chest.vessels.naming import name_veins
from hilum.core.anatomy import Basis, Fissure, Origin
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
            _, shapes, fissures = survey.shared(*bright_work(survey))
            fissures += find_marked_sheets(survey.marks.fissure, survey.lungs)
            _, faint = survey.shared(vessel_cues, shapes, survey.need("airways").working)
            lobes = find_lobes(survey.ct, survey.lungs, faint, fissures, airways := survey.tree("airways"))
            if lobes.confirmed:  # The fissures overrule a reading of the bronchi that lacks a lobe.
                sides = values_at(survey.lungs, airways.skeleton.points)
                names = name_bronchi(airways.skeleton, sides, present=lobes.confirmed, segmental=not survey.too_thick)
                survey.add("airways", replace(airways, labels=names), survey.need("airways").reason)
                lobes = find_lobes(survey.ct, survey.lungs, faint, fissures, survey.tree("airways"))
        survey.fissures, survey.undetermined = lobes.fissures, dict(lobes.missing)
        survey.absent, survey.collapsed = lobes.absent, lobes.collapsed
        survey.add("lobes", lobes.labels, _by_reason(lobes.missing), origins, _lobe_bases(lobes.fissures))


class SegmentStage:
    """Divides the lobes into segments, and names the veins after them. Needs the lobes, airways and vessels."""

    def __call__(self, survey: Survey) -> None:
        trees = survey.tree("airways"), survey.tree("vessels")
        found = find_segments(survey.labels("lobes"), *trees, survey.too_thick, survey.collapsed)
        survey.undetermined |= found.coarse
        survey.add("segments", found.labels, _by_reason(survey.undetermined), bases=found.bases)
        if "vessels" in survey.trees:  # A bare map keeps the names that it came with.
            anchored = [value for value, basis in found.bases.items() if basis.evidence != "usual anatomy"]
            vessels = survey.need("vessels")
            named = name_veins(found.vessels, survey.labels("segments"), anchored)
            survey.add("vessels", named, vessels.reason, vessels.origins)


def _lobe_bases(fissures: list[Fissure]) -> dict[int, Basis]:
    """A lobe is seen if each fissure that borders it is."""
    unseen = {fissure.name for fissure in fissures if fissure.seen_percent < 100 * MIN_SEEN_SHARE}
    return {
        lobe.value: Basis.of("bronchi and vessels" if unseen & set(lobe.properties["fissures"]) else "fissure")
        for lobe in load_labels("lobes")
    }


def _by_reason(reasons: dict[int, str]) -> str | None:
    """One line for the lobes that share each reason."""
    named = {load_labels("lobes")[lobe].name: reasons[lobe] for lobe in sorted(reasons)}
    return "; ".join(f"{', '.join(names)}: {reason}" for reason, names in groupby(named.get, named).items()) or None
