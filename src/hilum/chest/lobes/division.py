"""The five lobes: each lung cut along its fissures, as far as the scan gives grounds for each cut."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from hilum.chest.geometry.filters import erode, smooth
from hilum.chest.geometry.grid import points_of, resize_field, resize_labels, values_at
from hilum.chest.lobes.fissures import Clues, FissurePoints, Fit, fit_border
from hilum.core.anatomy import Fissure
from hilum.core.errors import RefusedError
from hilum.core.scan import LEFT, RIGHT
from hilum.core.specs import load_labels
from hilum.core.vectors import unit
from hilum.core.volume import Volume, bounding_box

COARSE_MM = 3.0
MIN_LUNG_ML = 50
MIN_SEEN_SHARE = 0.25
MIN_AVASCULARITY = 0.2
STUMP_NODES = 12
CUT_SECTION_SHARE = 0.4
"""A lung whose first or last slice is this large, against its largest, goes on well beyond the scan."""


@dataclass(frozen=True)
class Border:
    """A fissure: the lobes on either side, and its usual place in the terms of `HeightField.dome`."""

    name: str
    normal: tuple[float, float, float]
    above: tuple[int, ...]
    below: int
    share_below: float
    bow: float = 0.0


BORDERS = {
    RIGHT: (
        Border("right oblique fissure", (0, -0.72, 0.69), (1, 2), 3, 0.47),
        Border("horizontal fissure", (0, -0.1, 1), (1,), 2, 0.3, bow=0.0012),
    ),
    LEFT: (Border("left oblique fissure", (0, -0.8, 0.6), (4,), 5, 0.47),),
}


@dataclass
class Lobes:
    """Labels on the working grid, the borders drawn, and for each lobe that is left out the reason."""

    labels: np.ndarray
    fissures: list[Fissure] = field(default_factory=list)
    missing: dict[int, str] = field(default_factory=dict)


def find_lobes(lungs: Volume, vessels: np.ndarray, fissures: FissurePoints, bronchi: dict[int, np.ndarray]) -> Lobes:
    """Cuts the lungs into lobes.

    Args:
        lungs: 1 right, 2 left, on the working grid.
        vessels: Mask of all vessels, down to the faintest.
        fissures: Where fissures show.
        bronchi: For each lobe whose bronchus was seen, (N, 3) points along its airways.
    """
    lobes = Lobes(np.zeros_like(lungs.array))
    for side, borders in BORDERS.items():
        box = bounding_box(lungs.array == side, 6)
        lung = lungs.crop(box).with_array(lungs.array[box] == side)
        if not lung.array.any():
            lobes.missing |= dict.fromkeys((*borders[0].above, borders[0].below), "its lung is not in the scan")
            continue
        coarse = lung.geometry.respaced(COARSE_MM)
        everywhere = points_of(np.ones(coarse.shape, bool), coarse)
        inside = resize_labels(lung.array, coarse.shape).ravel() > 0
        avascularity = _avascularity(vessels[box], lung.array, coarse.shape).ravel()
        own_fissures = fissures.subset(values_at(lungs, fissures.points) == side)
        clues = Clues(everywhere[inside], coarse.voxel_ml * 1000, avascularity[inside], own_fissures)
        undivided, cut_off = lung.array, _is_cut_off(lung.array)
        for border in borders:
            try:
                fit = _place(border, clues, bronchi, cut_off)
            except RefusedError as error:
                lobes.missing |= dict.fromkeys((*border.above, border.below), str(error))
                break
            lobes.fissures.append(Fissure(border.name, round(100 * fit.seen, 1)))
            heights = fit.surface.distances(everywhere).astype(np.float32).reshape(coarse.shape)
            above = resize_field(heights, undivided.shape) > 0
            lobes.labels[box][undivided & ~above] = border.below
            undivided = undivided & above
            clues = clues.above(fit.surface)
        else:
            lobes.labels[box][undivided] = borders[-1].above[0]
    return lobes


def _place(border: Border, clues: Clues, bronchi: dict[int, np.ndarray], cut_off: bool) -> Fit:
    """Fits a border, or raises RefusedError if the scan gives no grounds for one.

    Grounds are its fissure, or bronchi on both sides. A mere stump may lead to a lobe that is collapsed or was
    removed, so it needs a clear gap between vessels too; a lung that is cut off needs both fissure and bronchi.
    """
    if len(clues.lung) * clues.point_mm3 < 1000 * MIN_LUNG_ML:
        raise RefusedError(f"too little lung is in the scan to place the {border.name}")
    nowhere = np.empty((0, 3))
    above = np.concatenate([bronchi.get(lobe, nowhere) for lobe in border.above])
    below = bronchi.get(border.below, nowhere)
    fewest, lobe = min((len(above), border.above[0]), (len(below), border.below))
    cut_short = RefusedError(f"too much of the lung lies outside the scan to place the {border.name}")
    if cut_off and not fewest:
        raise cut_short
    clues = replace(clues, bronchi_above=above, bronchi_below=below)
    fit = fit_border(clues, unit(np.array(border.normal)), border.share_below, border.bow)
    if fit.seen >= MIN_SEEN_SHARE and fit.avascularity >= MIN_AVASCULARITY / 2:
        return fit
    if cut_off:
        raise cut_short
    if fewest <= STUMP_NODES and not (fewest and fit.avascularity >= MIN_AVASCULARITY):
        bronchus = f"{'more than a stump of ' if fewest else ''}the {load_labels('lobes')[lobe].name} bronchus"
        raise RefusedError(f"the scan shows neither the {border.name} nor {bronchus}")
    return fit


def _is_cut_off(lung: np.ndarray) -> bool:
    sections = np.count_nonzero(lung, axis=(1, 2))
    return bool(max(sections[0], sections[-1]) > CUT_SECTION_SHARE * sections.max())


def _avascularity(vessels: np.ndarray, lung: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """On a coarse grid, how much freer of vessels each place is than its surroundings; 0 in the lung's bare rind."""
    density = resize_field(smooth(vessels.astype(np.float32), 3), shape)
    inner = resize_labels(erode(lung, 5), shape) > 0
    if not (density[inner] > 0).any():
        return np.zeros(shape, np.float32)
    bare = np.exp(-density / (0.8 * np.median(density[inner & (density > 0)]))) * inner
    excess = (bare - smooth(bare, 6) / np.maximum(smooth(inner.astype(np.float32), 6), 1e-3)) * inner
    return excess / (3 * excess[inner].std() + 1e-6)
