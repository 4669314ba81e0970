"""The stage that gives the vessels."""

from typing import Any

from hilum.chest.airways.tracing import wall_height
from hilum.chest.cues import bright_work, quiet_ct, vessel_cues
from hilum.chest.survey import Survey
from hilum.chest.vessels.naming import find_vessels, keep_guided
from hilum.core.volume import Volume


class VesselStage:
    """Traces the vessels, and tells arteries from veins. Needs the airways and the lobes."""

    def look_ahead(self, survey: Survey) -> None:
        if "airways" in survey.maps and not survey.too_thick:
            survey.start(*self._tracing(survey))

    def __call__(self, survey: Survey) -> None:
        if survey.too_thick:
            return survey.add("vessels", None, f"{survey.too_thick} to follow vessels")
        airways, lobes = survey.tree("airways"), survey.labels("lobes")
        vessels, reason = keep_guided(survey.shared(*self._tracing(survey)), airways, lobes)
        survey.add("vessels", vessels, reason if len(vessels.labels) else "no vessels stand out from the lungs")

    def _tracing(self, survey: Survey) -> tuple[Any, ...]:
        blurred, shapes, _ = survey.shared(*bright_work(survey))
        clear, _ = survey.shared(vessel_cues, shapes, survey.need("airways").working)
        walls = survey.shared(_walls, quiet_ct(survey))
        return find_vessels, clear, blurred, survey.lungs, survey.tree("airways"), walls


def _walls(ct: Volume) -> Volume:
    return ct.with_array(wall_height(ct.array, 4))
