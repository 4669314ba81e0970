from .anatomy import ChestAnalysis as ChestAnalysis
from .stages import AirwayStage as AirwayStage
from .stages import LobeStage as LobeStage
from .stages import NoduleStage as NoduleStage
from .stages import PlanStage as PlanStage
from .stages import SegmentStage as SegmentStage
from .stages import VesselStage as VesselStage
from .survey import Survey as Survey
