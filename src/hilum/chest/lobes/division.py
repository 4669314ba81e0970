"""The lobes that exist: each lung cut along its fissures, as far as the scan gives grounds for each cut."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from hilum.chest.airways.onward import ways_onward
from hilum.chest.geometry.filters import erode, smooth
from hilum.chest.geometry.grid import points_of, resize_field, resize_labels, values_at
from hilum.chest.geometry.skeleton import NamedTree
from hilum.chest.lobes.fissures import WELL_SEEN_SHARE, Clues, FissurePoints, Fit, fit_border
from hilum.chest.lobes.plausibility import collapsed_lobe, oddity, unserved_share
from hilum.core.anatomy import Fissure
from hilum.core.errors import RefusedError
from hilum.core.scan import LEFT, RIGHT
from hilum.core.specs import load_labels
from hilum.core.vectors import unit
from hilum.core.volume import Volume, bounding_box

COARSE_MM = 3.0
MIN_LUNG_ML = 50
MIN_SEEN_SHARE = 0.25
KEPT_SHARE = 0.8
"""Of a well-seen fissure, what a fit nearer to the usual surface must still follow."""
MIN_AVASCULARITY, CLEAR_AVASCULARITY = 0.2, 0.3
STUMP_NODES = 12
ONWARD_MM = (10.0, 25.0)
"""Between points on a bronchus's way onward, which thus count less than it does; and the shortest that has one."""
MIDDLE_LOBE = 2
MAX_UNSERVED_SHARE = {1: 0.2, 2: 0.11, 3: 0.22, 4: 0.25, 5: 0.25}
"""Of a lung, if a lobe is to be absent: about half of what that lobe would hold."""
BESIDE_COLLAPSE = 0.25
"""Of that, where an airless piece takes up some of the ground: it may be a mass in a lobe that holds air."""
MAX_COLLAPSED_SHARE = 0.5
"""Of a lung. A larger airless piece has not shrunk, and may lie in any of the lobes."""
HILAR_BRONCHI = {1: "bronchus intermedius", 4: "left main bronchus"}
ABSENT = "removed or wholly collapsed, as its bronchus ends blind and the other lobes fill the lung"
CUT_SECTION_SHARE = 0.4
"""A lung whose first or last slice is this large, against its largest, goes on well beyond the scan."""


@dataclass(frozen=True)
class Border:
    """A fissure: the lobes on either side, and its usual place in the terms of `HeightField.dome`.

    `min_gap` is the avascularity that it needs if it is not seen. The bronchi of one left lobe can pass for two.
    """

    name: str
    normal: tuple[float, float, float]
    above: tuple[int, ...]
    below: int
    share_below: float
    bow: float = 0.0
    min_gap: float = -np.inf

    def fits(self, clues: Clues) -> Iterator[Fit]:
        return fit_border(clues, unit(np.array(self.normal)), self.share_below, self.bow)


BORDERS = {
    RIGHT: (
        Border("right oblique fissure", (0, -0.72, 0.69), (1, 2), 3, 0.47),
        Border("horizontal fissure", (0, -0.1, 1), (1,), 2, 0.3, bow=0.0012),
    ),
    LEFT: (Border("left oblique fissure", (0, -0.8, 0.6), (4,), 5, 0.47, min_gap=0.15),),
}
UPPER_LOBE_FIRST = (
    Border("horizontal fissure", (0.05, 0.29, -0.95), (2, 3), 1, 0.38, bow=0.0019),
    Border("right oblique fissure", (-0.05, -0.83, 0.66), (2,), 3, 0.72, bow=-0.0012),
)
"""The other way to cut a right lung, for a flat oblique fissure whose surface would stray on to the horizontal one."""
OTHER_ORDER_COST = 60.0
BORDERS_WITHOUT = {
    1: (Border("right oblique fissure", (0, -0.93, 0.37), (2,), 3, 0.72),),
    2: (Border("right oblique fissure", (0, -0.6, 0.8), (1,), 3, 0.53),),
    3: (Border("horizontal fissure", (0, -0.1, 1), (1,), 2, 0.3, bow=0.0012),),
    4: (),
    5: (),
}


@dataclass
class Lobes:
    """Labels on the working grid, and the borders drawn.

    Attributes:
        missing: For each lobe that is left out, the reason.
        absent: Those of them that are gone, where the others fill the lung.
        collapsed: Lobes that are drawn, but airless behind a blocked bronchus.
        confirmed: The lobes of a lung whose bronchi's names leave one out, though its fissures show.
    """

    labels: np.ndarray
    fissures: list[Fissure] = field(default_factory=list)
    missing: dict[int, str] = field(default_factory=dict)
    absent: set[int] = field(default_factory=set)
    collapsed: set[int] = field(default_factory=set)
    confirmed: set[int] = field(default_factory=set)


def find_lobes(
    ct: Volume,
    lungs: Volume,
    vessels: np.ndarray,
    fissures: FissurePoints,
    airways: NamedTree,
    present: Collection[int] = (),
) -> Lobes:
    """Cuts the lungs into lobes.

    Args:
        ct: On the working grid, as are the others.
        lungs: 1 right, 2 left.
        vessels: Mask of all vessels, down to the faintest.
        fissures: Where fissures show.
        airways: With their names.
        present: Lobes that may not be called absent or collapsed.
    """
    lobes = Lobes(np.zeros_like(lungs.array))
    for side, borders in BORDERS.items():
        box = bounding_box(lungs.array == side, 6)
        mask = lungs.crop(box).with_array(lungs.array[box] == side)
        values = [*borders[0].above, borders[0].below]
        if not mask.array.any():
            lobes.missing |= dict.fromkeys(values, "its lung was not found")
            continue
        own_fissures = fissures.subset(values_at(lungs, fissures.points) == side)
        lung = _Lung(mask, vessels[box], own_fissures, airways)
        undivided = mask.array
        if lost := lung.lost_lobe(borders, ct.crop(box), airways, present):
            lobe, airless = lost
            borders, undivided = BORDERS_WITHOUT[lobe], undivided & ~airless
            values.remove(lobe)
            lobes.labels[box][mask.array & airless] = lobe
            (lobes.collapsed if airless.any() else lobes.absent).add(lobe)
            if not airless.any():
                lobes.missing[lobe] = ABSENT
        lobes.confirmed |= lung.confirmed
        cuts, refusal = lung.cut(borders, whole=not lost)
        if side == RIGHT and not lost and (refusal or not _is_seen(cuts[-1][1])):
            others, fault = lung.cut(UPPER_LOBE_FIRST, whole=True)
            if others and _is_seen(others[0][1]) and _cost(others) + OTHER_ORDER_COST < _cost(cuts):
                cuts, refusal = others, fault
        for border, fit in cuts:
            lobes.fissures.append(Fissure(border.name, round(100 * fit.seen, 1)))
            heights = fit.surface.distances(lung.everywhere).astype(np.float32).reshape(lung.coarse.shape)
            above = resize_field(heights, undivided.shape) > 0
            lobes.labels[box][undivided & ~above] = border.below
            undivided = undivided & above
            values.remove(border.below)
        if refusal:
            lobes.missing |= dict.fromkeys(values, refusal)
        else:
            lobes.labels[box][undivided] = values[0]
    return lobes


class _Lung:
    """One lung's mask, and what places its borders. By lobe, `bronchi` and their ways `onward` are (N, 3) points."""

    def __init__(self, mask: Volume, vessels: np.ndarray, fissures: FissurePoints, airways: NamedTree) -> None:
        self.mask, self.bronchi, self.cut_off = mask, airways.points_by("lobe"), _is_cut_off(mask.array)
        self.onward = {
            lobe: ways_onward(airways.skeleton, np.flatnonzero(airways.served("lobe") == lobe), mask, *ONWARD_MM)
            for lobe in self.bronchi
        }
        self.confirmed: set[int] = set()
        self.coarse = mask.geometry.respaced(COARSE_MM)
        self.everywhere = points_of(np.ones(self.coarse.shape, bool), self.coarse)
        self.inside = resize_labels(mask.array, self.coarse.shape) > 0
        avascularity = _avascularity(vessels, mask.array, self.coarse.shape)[self.inside]
        self.clues = Clues(self.everywhere[self.inside.ravel()], self.coarse.voxel_ml * 1000, avascularity, fissures)

    def lost_lobe(
        self, borders: tuple[Border, ...], ct: Volume, airways: NamedTree, present: Collection[int]
    ) -> tuple[int, np.ndarray] | None:
        """The lobe that holds no air, if there is one, and a mask of what is left of it.

        Its bronchus is at most a stump, the other lobes' bronchi serve its ground, and the lung lacks a fissure.
        """
        values = (*borders[0].above, borders[0].below)
        (fewest, lobe), (next_fewest, _), *_ = sorted((len(self._bronchi(lobe)), lobe) for lobe in values)
        trunk = airways.skeleton.points[airways.labels == airways.spec[HILAR_BRONCHI[values[0]]].value]
        if (
            fewest > STUMP_NODES
            or lobe in present
            or next_fewest < fewest + STUMP_NODES // 2
            or self.cut_off
            or not len(trunk)
            or _is_small(self.clues)
        ):
            return None
        hilum = trunk[trunk[:, 2].argmin()]
        coarse_ct = Volume(resize_field(smooth(ct.array, 1.5), self.coarse.shape), self.coarse)
        airless = collapsed_lobe(lobe, coarse_ct, self.inside, hilum)
        if np.count_nonzero(airless) > MAX_COLLAPSED_SHARE * np.count_nonzero(self.inside):
            return None
        others = self._bronchi(*(other for other in values if other != lobe))
        share = unserved_share(lobe, points_of(self.inside & ~airless, self.coarse), others, hilum)
        is_served = share <= MAX_UNSERVED_SHARE[lobe] * (BESIDE_COLLAPSE if airless.any() else 1)
        if (is_served or airless.any()) and self._has_all(borders, lobe):
            self.confirmed.update(values)
        elif is_served:
            return lobe, resize_field(airless.astype(np.float32), self.mask.array.shape) > 0.3
        return None

    def _has_all(self, borders: tuple[Border, ...], lobe: int) -> bool:
        """Whether the borders of a whole lung show, although the bronchus of `lobe` was not found."""
        fits, clues = [], self.clues
        for border in borders:
            if _is_small(clues):
                return False
            # Bronchi that were read as if a large lobe were gone would hold a border off its fissure.
            fits.append(next(self._fits(border, clues) if lobe == MIDDLE_LOBE else border.fits(clues)))
            clues = clues.above(fits[-1].surface)
        # Without a middle lobe, the one fissure that is left can pass for both; but only one gap runs between vessels.
        if lobe == MIDDLE_LOBE:
            return fits[-1].avascularity >= MIN_AVASCULARITY
        return all(map(_is_seen, fits)) or (len(fits) == 1 and fits[0].avascularity >= CLEAR_AVASCULARITY)

    def cut(self, borders: tuple[Border, ...], *, whole: bool) -> tuple[list[tuple[Border, Fit]], str | None]:
        """Places the borders in turn, each in what lies above the last; and why the next has no place, if so."""
        cuts, clues = list[tuple[Border, Fit]](), self.clues
        for border in borders:
            try:
                fit = self.place(border, clues, whole=whole)
            except RefusedError as error:
                return cuts, str(error)
            cuts.append((border, fit))
            clues = clues.above(fit.surface)
        return cuts, None

    def place(self, border: Border, clues: Clues, *, whole: bool) -> Fit:
        """Fits a border, or raises RefusedError if the scan gives no grounds for one.

        Grounds are its fissure, or bronchi on both sides; a lung that is cut off needs both. The middle lobe's bronchus
        is often lost early, so its stump will do with a gap between vessels. In a `whole` lung, the lobes must lie as
        real ones do.
        """
        if _is_small(clues):
            raise RefusedError(f"too little lung is in the scan to place the {border.name}")
        sides = (len(self._bronchi(*border.above)), border.above[0]), (len(self._bronchi(border.below)), border.below)
        fewest, lobe = min(sides)
        cut_short = RefusedError(f"too much of the lung lies outside the scan to place the {border.name}")
        if self.cut_off and not fewest:
            raise cut_short
        fault, most_seen = None, 0.0
        for fit in self._fits(border, clues):
            if fewest > STUMP_NODES:
                grounded = fit.avascularity >= border.min_gap or fit.seen >= MIN_SEEN_SHARE / 2
            else:
                grounded = fewest > 0 and lobe == MIDDLE_LOBE and fit.avascularity >= MIN_AVASCULARITY
            leaves_fissure = most_seen > WELL_SEEN_SHARE and not (_is_seen(fit) and fit.seen > KEPT_SHARE * most_seen)
            if leaves_fissure or (not _is_seen(fit) and (self.cut_off or not grounded)):
                break
            if self.cut_off or not whole or not (odd := self._oddity(border, clues, fit)):
                return fit
            fault, most_seen = fault or odd, max(most_seen, fit.seen)
        if self.cut_off:
            raise cut_short
        bronchus = f"{'more than a stump of ' if fewest else ''}the {load_labels('lobes')[lobe].name} bronchus"
        lacking = bronchus if fewest <= STUMP_NODES else "a gap between vessels in its place"
        raise RefusedError(fault or f"neither the {border.name} nor {lacking} was found")

    def _bronchi(self, *lobes: int) -> np.ndarray:
        return np.concatenate([self.bronchi.get(lobe, np.empty((0, 3))) for lobe in lobes])

    def _fits(self, border: Border, clues: Clues) -> Iterator[Fit]:
        above, below = (
            np.vstack([self._bronchi(*lobes), *(self.onward[lobe] for lobe in lobes if lobe in self.onward)])
            for lobes in (border.above, (border.below,))
        )
        return border.fits(replace(clues, bronchi_above=above, bronchi_below=below))

    def _oddity(self, border: Border, clues: Clues, fit: Fit) -> str | None:
        above = fit.surface.distances(clues.lung) > 0
        made = {border.below: ~above} | ({border.above[0]: above} if len(border.above) == 1 else {})
        for lobe, own in made.items():
            if fault := oddity(lobe, clues.lung[own], self.clues.lung, well_seen=fit.seen > WELL_SEEN_SHARE):
                return f"the likeliest {border.name} leaves the {load_labels('lobes')[lobe].name} {fault} to be real"
        return None


def _is_seen(fit: Fit) -> bool:
    return fit.seen >= MIN_SEEN_SHARE and fit.avascularity >= MIN_AVASCULARITY / 2


def _cost(cuts: list[tuple[Border, Fit]]) -> float:
    return sum(fit.cost for _, fit in cuts)


def _is_small(clues: Clues) -> bool:
    return len(clues.lung) * clues.point_mm3 < 1000 * MIN_LUNG_ML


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
