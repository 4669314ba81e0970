from .anatomy import ChestAnalysis as ChestAnalysis
from .survey import Survey as Survey
