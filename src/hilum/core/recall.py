"""How many objects of a class a set of weights finds, and whether that is enough to rely on."""

from typing import NamedTuple

LEAST_RECALL = 0.9
LEAST_OBJECTS = 30  # weights that miss one in ten find all of so many in only 4% of trials


class Recall(NamedTuple):
    """Of the `labelled` objects in validation frames, how many were `found`.

    Attributes:
        held_out: False if the weights learnt from those frames' videos, so that the figure flatters.
    """

    found: int = 0
    labelled: int = 0
    held_out: bool = True

    @property
    def is_reliable(self) -> bool:
        return self.held_out and self.labelled >= LEAST_OBJECTS and self.found >= LEAST_RECALL * self.labelled

    @property
    def text(self) -> str:
        if not self.labelled:
            return "recall not validated"
        counts = f"{self.found} of {self.labelled} found"
        if not self.held_out:
            return f"recall not validated ({counts} in training videos)"
        if self.labelled < LEAST_OBJECTS:
            return f"recall not validated ({counts}, too few to tell)"
        return f"recall {100 * self.found // self.labelled}% ({counts})"
