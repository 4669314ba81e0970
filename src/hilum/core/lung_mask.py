"""The result of segmenting the lungs."""

from dataclasses import dataclass

from hilum.core.volume import Volume

RIGHT, LEFT = 1, 2
SIDES = {"right": RIGHT, "left": LEFT}
AXES = ("transverse", "coronal", "sagittal")
"""The planes across axes 0, 1 and 2 of a canonical volume."""


@dataclass(frozen=True)
class Coverage:
    """How much of the lungs a scan shows.

    Attributes:
        lungs: The lungs that were found: "right", "left" or both.
        cut: Where lung meets the edge of the scan: any of "top", "bottom", "front", "back", "right", "left".
    """

    lungs: tuple[str, ...]
    cut: tuple[str, ...]

    @property
    def whole(self) -> bool:
        """Whether every lung that was found lies wholly inside the scan."""
        return not self.cut


@dataclass(frozen=True, eq=False)
class LungMask:
    """Both lungs of one scan.

    Attributes:
        labels: uint8 on the source grid; 1 is the right lung and 2 the left.
        agreement: For each of `AXES`, the Dice coefficient between that axis's own mask and the vote.
            Empty if the inferer was replaced by one that does not report it.
        coverage: Which lungs are there, and where they are cut off.
        notes: Sentences for the reader of a report; none for an ordinary, whole chest.
    """

    labels: Volume
    agreement: dict[str, float]
    coverage: Coverage
    notes: tuple[str, ...]
