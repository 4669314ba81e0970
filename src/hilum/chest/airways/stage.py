"""The stage that gives the airways."""

from hilum.chest.airways.naming import name_bronchi
from hilum.chest.airways.tracing import find_airways
from hilum.chest.cues import quiet_ct
from hilum.chest.geometry.grid import values_at
from hilum.chest.geometry.skeleton import NamedTree
from hilum.chest.survey import Survey
from hilum.core.errors import RefusedError
from hilum.core.specs import load_labels


class AirwayStage:
    """Traces the airways from the trachea, and names the bronchi."""

    def __call__(self, survey: Survey) -> None:
        too_thick = survey.too_thick
        try:
            tree = find_airways(quiet_ct(survey), survey.lungs.array > 0, survey.marks.airway)
        except RefusedError as error:
            return survey.add("airways", None, str(error))
        labels = name_bronchi(tree, values_at(survey.lungs, tree.points), segmental=not too_thick)
        reason = too_thick and f"{too_thick} to name the segmental bronchi"
        survey.add("airways", NamedTree(tree, labels, load_labels("airways")), reason)
