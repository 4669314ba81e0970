"""The result of segmenting the lungs."""

from dataclasses import dataclass

from hilum.core.errors import RefusedError
from hilum.core.volume import Volume

RIGHT, LEFT = 1, 2
SIDES = {"right": RIGHT, "left": LEFT}
AXES = ("transverse", "coronal", "sagittal")
"""The planes across axes 0, 1 and 2 of a canonical volume."""
REVERSALS = {
    "mirrored": "The file is mirrored, as you said. Names give the patient's true sides; pictures, meshes and"
    " coordinates follow the file, so they are mirror images.",
    "situs-inversus": "The patient has situs inversus, as you said. Sides follow the header.",
}
"""What the user may say of a scan whose heart, aorta and bronchi are reversed, and the note that it then gets."""


class ReversedError(RefusedError):
    """Heart, aorta and bronchi are reversed, and only the user knows why."""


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
        reversed: One of `REVERSALS`; None for the usual chest, whatever the user said.
    """

    labels: Volume
    agreement: dict[str, float]
    coverage: Coverage
    notes: tuple[str, ...]
    reversed: str | None = None
