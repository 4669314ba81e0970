"""Lobes from another tool: renumbered by that tool's convention, and checked against where lobes lie."""

import numpy as np

from hilum.chest.geometry.filters import largest_near
from hilum.chest.geometry.grid import points_of
from hilum.chest.lobes.division import Lobes
from hilum.core.errors import RefusedError, UsageError
from hilum.core.scan import SIDES
from hilum.core.specs import load_labels, load_spec
from hilum.core.volume import Volume

MIN_OVERLAP = 0.7
FILLED_VOXELS = 12
_RIGHT_OF, _IN_FRONT_OF, _ABOVE = ("to the right of", (-1, 0, 0)), ("in front of", (0, -1, 0)), ("above", (0, 0, 1))
_POSITIONS = (
    *((right, _RIGHT_OF, left) for right in (1, 2, 3) for left in (4, 5)),
    (1, _ABOVE, 2),
    (1, _ABOVE, 3),
    (2, _IN_FRONT_OF, 3),
    (4, _ABOVE, 5),
)


def convert_lobes(labels: Volume, convention: str) -> Volume:
    """Renumbers the lobes of a label map to 1 to 5, dropping its other labels.

    Raises:
        RefusedError: If, read that way, there are no lobes or they lie where they cannot.
    """
    conventions = load_spec("labels/lobes")["conventions"]
    if (values := conventions.get(convention.lower())) is None:
        raise UsageError(f"no lobe convention is called {convention!r}; choose from {', '.join(conventions)}")
    sample = labels.crop(tuple(slice(None, None, max(round(4 / step), 1)) for step in labels.geometry.spacing))
    if fault := _contradiction(_renumbered(sample, values)):
        fitting = [name for name, other in conventions.items() if not _contradiction(_renumbered(sample, other))]
        hint = f"; they would fit {' or '.join(fitting)}" if fitting else ""
        raise RefusedError(f"read by the {convention} convention, the given lobes are wrong: {fault}{hint}")
    return _renumbered(labels, values)


def adopt_lobes(given: Volume, lungs: Volume) -> Lobes:
    """Fits lobes numbered 1 to 5 to the lungs on the same grid, or raises RefusedError if they contradict them."""
    if fault := _contradiction(given.crop((slice(None, None, 3),) * 3)):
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


def _renumbered(labels: Volume, values: list[int]) -> Volume:
    lobes = np.zeros_like(labels.array, np.uint8)
    for lobe, value in enumerate(values, start=1):
        lobes[labels.array == value] = lobe
    return labels.with_array(lobes)


def _contradiction(lobes: Volume) -> str | None:
    spec = load_labels("lobes")
    points = {label.value: points_of(lobes.array == label.value, lobes.geometry) for label in spec}
    centres = {lobe: own.mean(axis=0) for lobe, own in points.items() if len(own)}
    if len(centres) < 2:
        return "fewer than two lobes are labelled"
    for first, (relation, direction), second in _POSITIONS:
        if first in centres and second in centres and (centres[first] - centres[second]) @ direction <= 0:
            return f"the {spec[first].name} is not {relation} the {spec[second].name}"
    return None
