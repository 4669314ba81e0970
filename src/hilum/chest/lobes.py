"""The five lobes: each lung cut along its fissures, as far as the scan gives grounds for each cut."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from hilum.chest.filters import erode, smooth
from hilum.chest.fissure_points import FissurePoints
from hilum.chest.fissure_surface import P, Clues, Surface, fit_surface, seen_share, bare_share
from hilum.chest.grid import points_of, resize_field, resize_labels, respaced, values_at
from hilum.chest.skeleton import unit
from hilum.core.anatomy import Fissure
from hilum.core.lung_mask import LEFT, RIGHT
from hilum.core.specs import load_labels
from hilum.core.volume import Volume, bounding_box

COARSE_MM = 3.0
MIN_SEEN_SHARE = 0.25
CUT_SECTION_SHARE = 0.4
"""A lung whose first or last slice is this large, against its largest, goes on well beyond the scan."""


@dataclass(frozen=True)
class Border:
    """A fissure: its usual upward normal in LPS, the lobes on either side, and the usual share of them below it."""

    name: str
    normal: tuple[float, float, float]
    above: tuple[int, ...]
    below: int
    share_below: float


BORDERS = {
    RIGHT: (
        Border("right oblique fissure", (0, -0.72, 0.69), (1, 2), 3, 0.47),
        Border("horizontal fissure", (0, -0.1, 1), (1,), 2, 0.3),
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
        coarse = respaced(lung.geometry, COARSE_MM)
        everywhere = points_of(np.ones(coarse.shape, bool), coarse)
        inside = resize_labels(lung.array, coarse.shape).ravel() > 0
        bareness = _bareness(vessels[box], lung.array, coarse.shape).ravel()
        own_fissures = fissures.subset(values_at(lungs, fissures.points) == side)
        clues = Clues(everywhere[inside], coarse.voxel_ml * 1000, bareness[inside], own_fissures)
        undivided, cut_off = lung.array, _is_cut_off(lung.array)
        for border in borders:
            try:
                surface, seen = _place(border, clues, bronchi, cut_off)
            except _UnsupportedError as error:
                lobes.missing |= dict.fromkeys((*border.above, border.below), str(error))
                break
            lobes.fissures.append(Fissure(border.name, round(100 * seen, 1)))
            heights = surface.distances(everywhere).astype(np.float32).reshape(coarse.shape)
            above = resize_field(heights, undivided.shape) > 0
            lobes.labels[box][undivided & ~above] = border.below
            undivided = undivided & above
            clues = clues.above(surface)
        else:
            lobes.labels[box][undivided] = borders[-1].above[0]
    return lobes


class _UnsupportedError(Exception):
    """The scan gives no grounds for a border."""


def _place(border: Border, clues: Clues, bronchi: dict[int, np.ndarray], cut_off: bool) -> tuple[Surface, float]:
    """The border and the share of it that is seen. It needs its fissure, or a whole lung and bronchi on both sides."""
    if len(clues.lung) < 500:
        raise _UnsupportedError(f"too little lung is in the scan to place the {border.name}")
    nowhere = np.empty((0, 3))
    above = np.concatenate([bronchi.get(lobe, nowhere) for lobe in border.above])
    below = bronchi.get(border.below, nowhere)
    clues = replace(clues, bronchi_above=above, bronchi_below=below)
    surface = fit_surface(clues, unit(np.array(border.normal)), border.share_below)
    seen = seen_share(surface, clues)
    import os

    if os.environ.get("DBG"):
        print(f"<{border.name[:7]} {seen:.2f} {bare_share(surface, clues):.2f} {len(above)} {len(below)}>", end=" ")
    unseen = [lobe for lobe, points in ((border.above[0], above), (border.below, below)) if not len(points)]
    if cut_off and (unseen or seen < MIN_SEEN_SHARE):
        raise _UnsupportedError(f"too much of the lung lies outside the scan to place the {border.name}")
    if unseen and seen < MIN_SEEN_SHARE:
        lobe = load_labels("lobes")[unseen[0]].name
        raise _UnsupportedError(f"neither the {border.name} nor the {lobe} bronchus shows in the scan")
    return surface, seen


def _is_cut_off(lung: np.ndarray) -> bool:
    sections = np.count_nonzero(lung, axis=(1, 2))
    return bool(max(sections[0], sections[-1]) > CUT_SECTION_SHARE * sections.max())


def _bareness(vessels: np.ndarray, lung: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """On a coarse grid, how much freer of vessels each place is than its surroundings; 0 in the lung's bare rind."""
    density = resize_field(smooth(vessels.astype(np.float32), P["sig"]), shape)
    inner = resize_labels(erode(lung, P["er"]), shape) > 0
    if not (density[inner] > 0).any():
        return np.zeros(shape, np.float32)
    bare = np.exp(-density / (P["sat"] * np.median(density[inner & (density > 0)]))) * inner
    excess = (bare - smooth(bare, P["loc"]) / np.maximum(smooth(inner.astype(np.float32), P["loc"]), 1e-3)) * inner
    return excess / (3 * excess[inner].std() + 1e-6)
