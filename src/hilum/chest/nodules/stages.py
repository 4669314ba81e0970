"""The stages that give the nodules."""

import numpy as np

from hilum.chest.nodules.outline import number_nodules, outline_nodules
from hilum.chest.survey import Survey
from hilum.core.anatomy import Origin

NOT_SEARCHED = "nodules were not searched for; point one out to have it measured"


class NoduleStage:
    """Outlines the nodules that the user pointed out. It comes first, so that none is taken for a vessel."""

    def __call__(self, survey: Survey) -> None:
        ct, lungs, mask = survey.source_ct, survey.source_lungs, survey.given.get("nodules")
        if mask is None and not len(survey.nodule_points):
            return survey.add("nodules", None, NOT_SEARCHED)
        labels = np.zeros(ct.array.shape, np.uint8) if mask is None else number_nodules(mask, lungs)
        given = labels.max()
        reason = "; ".join(outline_nodules(ct, lungs, survey.nodule_points, labels)) or None
        origins: dict[int, Origin] = {n + 1: "given" if n < given else "outlined" for n in range(labels.max())}
        survey.add("nodules", ct.with_array(labels), reason, origins)
