"""Other tools' numbers for the lobes, and whether lobes that are read by them lie where lobes do."""

import numpy as np

from hilum.core.specs import load_labels, load_spec
from hilum.core.volume import Volume

_RIGHT_OF, _IN_FRONT_OF, _ABOVE = ("to the right of", (-1, 0, 0)), ("in front of", (0, -1, 0)), ("above", (0, 0, 1))
_POSITIONS = (
    *((right, _RIGHT_OF, left) for right in (1, 2, 3) for left in (4, 5)),
    (1, _ABOVE, 2),
    (1, _ABOVE, 3),
    (2, _IN_FRONT_OF, 3),
    (4, _ABOVE, 5),
)


def conventions() -> dict[str, list[int]]:
    """For each tool, its values for the five lobes."""
    return load_spec("labels/lobes")["conventions"]


def renumbered(labels: Volume, convention: str) -> Volume:
    """The lobes as 1 to 5, without the map's other labels."""
    lobes = np.zeros_like(labels.array, np.uint8)
    for lobe, value in enumerate(conventions()[convention], start=1):
        lobes[labels.array == value] = lobe
    return labels.with_array(lobes)


def contradiction(labels: Volume, convention: str = "hilum", fewest: int = 2) -> str | None:
    """Why the map cannot hold `fewest` or more lobes by this convention, if it cannot."""
    sample = labels.crop(tuple(slice(None, None, max(round(4 / step), 1)) for step in labels.geometry.spacing))
    spec, lobes = load_labels("lobes"), renumbered(sample, convention).array
    voxels = {label.value: np.argwhere(lobes == label.value) for label in spec}
    centres = {lobe: sample.geometry.to_patient(own.mean(axis=0)) for lobe, own in voxels.items() if len(own)}
    if len(centres) < fewest:
        return f"fewer than {'two' if fewest == 2 else fewest} lobes are labelled"
    for first, (relation, direction), second in _POSITIONS:
        if first in centres and second in centres and (centres[first] - centres[second]) @ direction <= 0:
            return f"the {spec[first].name} is not {relation} the {spec[second].name}"
    return None


def fitting_conventions(labels: Volume, fewest: int = 2) -> list[str]:
    return [name for name in conventions() if not contradiction(labels, name, fewest)]
