"""The extent of ground glass and consolidation."""

from collections.abc import Iterable
from dataclasses import dataclass

BOTH_LUNGS = "both lungs"
SCORED_PERCENT = 1.0
"""Less of a lobe than this scores 0: normal lobes can hold as much, in scars and the measurement's error."""


@dataclass(frozen=True)
class Extent:
    """The opacities in one region. Percentages are of that region's volume, and `percent` is of both kinds."""

    ground_glass_ml: float
    ground_glass_percent: float
    consolidation_ml: float
    consolidation_percent: float
    percent: float

    @property
    def score(self) -> int:
        """A lobe's points (Pan et al., Radiology 2020): 1 under 5%, 2 to 25%, 3 under 50%, 4 to 75%, and 5 above."""
        share = self.percent
        return sum((share >= SCORED_PERCENT, share >= 5, share > 25, share >= 50, share > 75))


def severity_score(lobes: Iterable[Extent]) -> int | None:
    """The sum of the five lobes' points, 0 to 25; None with fewer lobes."""
    points = [lobe.score for lobe in lobes]
    return sum(points) if len(points) == 5 else None
