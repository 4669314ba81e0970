"""The stage that plans resections."""

import numpy as np

from hilum.chest.planning.parts import Parts
from hilum.chest.planning.planner import Planner
from hilum.chest.planning.resection import resect
from hilum.chest.survey import Survey
from hilum.core.errors import RefusedError
from hilum.core.volume import label_volumes_ml


class PlanStage:
    """Measures each nodule, plans its resection, and works out those that the user asked for. Needs nodules."""

    replans = True

    def __call__(self, survey: Survey) -> None:
        nodules = survey.need("nodules")
        if nodules.source is None and not survey.requests:
            return
        anatomy, possible = survey.anatomy(), []
        findings, airways = anatomy.findings, anatomy.airway_tree
        for request in survey.requests:
            try:
                whole = request.parts(findings)
                if request.wedge and nodules.source is None:
                    raise RefusedError("a wedge needs a nodule")
            except RefusedError as error:
                survey.notes.append(f"The resection {request.text!r} is not worked out: {error}.")
            else:
                possible.append(request)
                survey.resections += [resect(findings, airways, whole)] if not request.wedge else []
        if nodules.source is not None:
            none, names = np.zeros_like(survey.lungs.array), ("lobes", "segments", "airways")
            maps = (survey.labels(name).array if name in survey.maps else none for name in names)
            planner = Planner(Parts(survey.lungs, *maps), findings, airways, survey.margin_mm, possible)
            survey.nodules = [
                planner.plan(value, survey.source_ct, nodules.source, nodules.origin_of(value))
                for value in label_volumes_ml(nodules.source)
            ]
