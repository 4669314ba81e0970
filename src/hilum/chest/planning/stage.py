"""The stage that plans resections."""

import numpy as np

from hilum.chest.planning.resection import Planner
from hilum.chest.survey import Survey
from hilum.core.volume import label_volumes_ml


class PlanStage:
    """Measures each nodule and plans its resection, in the smallest parts that earlier stages gave. Needs nodules."""

    def __call__(self, survey: Survey) -> None:
        nodules, lungs = survey.need("nodules"), survey.source_lungs
        if nodules.source is None:
            return
        none = np.zeros_like(survey.lungs.array)
        lobes, segments, airways = (
            survey.labels(name).array if name in survey.maps else none for name in ("lobes", "segments", "airways")
        )
        lung_ml = float(np.count_nonzero(lungs.array) * lungs.geometry.voxel_ml)
        planner = Planner(survey.lungs, lobes, segments, airways, survey.anatomy().findings, lung_ml, survey.margin_mm)
        survey.nodules = [
            planner.plan(value, survey.source_ct, nodules.source, nodules.origin_of(value))
            for value in label_volumes_ml(nodules.source)
        ]
