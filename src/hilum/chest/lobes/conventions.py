"""Lobes from another tool: renumbered by that tool's convention, and checked against where lobes lie."""

import numpy as np

from hilum.chest.geometry.filters import largest_near
from hilum.chest.lobes.division import Lobes
from hilum.core.chest.lobe_numbering import contradiction, conventions, fitting_conventions, renumbered
from hilum.core.errors import RefusedError, UsageError
from hilum.core.scan import SIDES
from hilum.core.specs import load_labels
from hilum.core.volume import Volume

MIN_OVERLAP = 0.7
FILLED_VOXELS = 12


def convert_lobes(labels: Volume, convention: str) -> Volume:
    """Renumbers the lobes of a label map to 1 to 5, dropping its other labels.

    Raises:
        RefusedError: If, read that way, there are no lobes or they lie where they cannot.
    """
    if convention.lower() not in conventions():
        raise UsageError(f"no lobe convention is called {convention!r}; choose from {', '.join(conventions())}")
    if fault := contradiction(labels, convention.lower()):
        hint = f"; they would fit {' or '.join(fitting)}" if (fitting := fitting_conventions(labels)) else ""
        raise RefusedError(f"read by the {convention} convention, the given lobes are wrong: {fault}{hint}")
    return renumbered(labels, convention.lower())


def adopt_lobes(given: Volume, lungs: Volume) -> Lobes:
    """Fits lobes numbered 1 to 5 to the lungs on the same grid, or raises RefusedError if they contradict them."""
    if fault := contradiction(given):
        raise RefusedError(f"the given lobes are wrong: {fault}")
    lobes = Lobes(np.zeros_like(lungs.array))
    for name, side in SIDES.items():
        values = [label.value for label in load_labels("lobes") if label.properties["laterality"] == name]
        own, lung = given.array * np.isin(given.array, values, kind="table"), lungs.array == side
        if np.count_nonzero(own * lung) < MIN_OVERLAP * np.count_nonzero(own):
            raise RefusedError(f"the given {name} lobes lie largely outside this scan's {name} lung")
        absent = [value for value in values if not (own == value).any()]
        lobes.missing |= dict.fromkeys(absent, "it is not among the given lobes")
        # Tools differ by a little in where the lung ends, but a lobe that is left out must stay out.
        for _ in range(0 if absent else FILLED_VOXELS // 2):
            own = np.where(own > 0, own, largest_near(own, 2))
        lobes.labels += own * lung
    return lobes
