"""The colour in which each label is drawn."""

from collections.abc import Iterable
from itertools import cycle

from hilum.core.specs import shipped_label_sets
from hilum.guidance.canvas import Colour

SPARE_COLOURS: list[Colour] = [
    (0, 200, 255),
    (255, 220, 0),
    (190, 110, 255),
    (255, 130, 200),
    (70, 120, 255),
    (255, 150, 30),
]
"""No reds, which vanish against tissue, and no greens, which mean a safe path."""


def label_colours(names: Iterable[str]) -> dict[str, Colour]:
    """Colours from data_specs/, by the label set that has most of the names; a site's own names take spare ones."""
    wanted = list(names)
    sets = [{label.name: label.colour for label in labels} for labels in shipped_label_sets()]
    known: dict[str, Colour] = {}
    for colours in sorted(sets, key=lambda colours: len(colours.keys() & wanted)):
        known |= colours
    spare = cycle(SPARE_COLOURS)
    return {name: known.get(name) or next(spare) for name in wanted}
