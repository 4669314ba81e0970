"""Names the branches of an airway tree by the likeliest match with the usual plan, or with one that lacks a lobe."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from hilum.chest.airways.matching import COVER_WORTH, MIN_REACH_MM, Branches
from hilum.chest.airways.plan import PLANS, Bronchus, fanned_out, stump_of
from hilum.chest.geometry.skeleton import Skeleton
from hilum.core.scan import LEFT, RIGHT
from hilum.core.specs import load_labels
from hilum.core.vectors import unit

TRACHEAL_BRONCHUS_MM = 15.0
INTERMEDIUS_MM, LOBAR_MM = 20.0, 48.0
"""From the carina, the earliest start of the bronchus intermedius, and of any lobar bronchus but the right upper."""
APART_MM = 15.0
MIN_COSINE, STRAY_COSINE = 0.65, 0.2
KIN_COSINE = 0.03
"""What each node on a common way counts when a stray branch is given to a segment."""
ROOMS_LEFT = (0.5, 1.0, 0.75, 0.15)
ABSENCE, SEGMENT_MISFIT = 5.5, 2.6
"""What a reading pays for lacking a lobe, and at least for each segment whose misfit it thus saves."""
HOPELESS = 8.0
"""A reading that is this far behind is not tried with other `ROOMS_LEFT`."""


class Reading(NamedTuple):
    """One way to name bronchi: its log likelihood, 0 at best, and the names that start at nodes."""

    score: float
    marks: dict[int, str]


def name_bronchi(
    tree: Skeleton, sides: np.ndarray, *, present: Collection[int] = (), segmental: bool = True
) -> np.ndarray:
    """The airway label of each node of a tree that starts in the trachea.

    Args:
        tree: In the patient's frame.
        sides: For each node, the lung that it lies in, or 0.
        present: Lobes that are known to be there.
        segmental: If false, segmental bronchi get the label of their lobar bronchus.
    """
    spec = load_labels("airways")
    marks = np.zeros(len(tree.forest), np.uint8)
    marks[tree.forest.roots] = spec["trachea"].value
    for side, roots in _main_bronchi(tree, sides).items():
        for node, name in _Lung(tree, side, roots).read(present).marks.items():
            marks[node] = spec[name].value
    labels = tree.forest.inherit(marks)
    lobar = np.arange(256, dtype=np.uint8)
    for label in spec:
        if lobe := label.properties.get("lobe"):
            lobar[label.value] = spec[f"{lobe} bronchus"].value
    return labels if segmental else lobar[labels]


def _main_bronchi(tree: Skeleton, sides: np.ndarray) -> dict[int, list[int]]:
    """The nodes at which each lung's airways leave the trachea, the largest first."""
    forest = tree.forest
    volumes = forest.gather(tree.radii**2)
    lungs_reached = forest.gather(np.eye(3)[sides] * [0, 1, 1]).argmax(axis=1)
    path = [int(volumes.argmax())]
    while children := forest.children[path[-1]]:
        path.append(max(children, key=lambda child: volumes[child]))
    offshoots = [child for node in path for child in forest.children[node] if child not in path]
    if not offshoots:
        return {}
    # The bronchus of an airless lung can be smaller than a branch of the other's.
    crossing = [node for node in offshoots if 0 != lungs_reached[node] != lungs_reached[path[-1]] != 0]
    other = max([node for node in crossing if tree.reach[node] > INTERMEDIUS_MM] or offshoots, key=volumes.__getitem__)
    carina = path.index(forest.parents[other])
    across = forest.gather(tree.points[:, 0] * tree.radii**2) / volumes
    right, left = sorted((other, path[carina + 1]), key=lambda node: across[node])
    if lungs_reached[right] == lungs_reached[left] != 0:
        # One lung has no airways, so the largest fork is not the carina; the sharpest bend before it is.
        offsets = tree.points[path[: carina + 1]] - tree.points[path[0]]
        return {lungs_reached[right]: [path[np.linalg.norm(np.cross(offsets, offsets[-1]), axis=1).argmax() + 1]]}
    tracheal = [
        node
        for node in offshoots
        if forest.parents[node] in path[: carina + 1] and node not in (right, left)
        if lungs_reached[node] != LEFT and tree.reach[node] > TRACHEAL_BRONCHUS_MM
        if across[node] < tree.points[forest.parents[node], 0] - tree.radii[forest.parents[node]]
    ]
    return {RIGHT: [right, *tracheal], LEFT: [left]}


def _lobe_of(bronchus: Bronchus) -> int:
    return load_labels("lobes")[load_labels("airways")[bronchus.name].properties["lobe"]].value


def _headings(bronchus: Bronchus) -> np.ndarray:
    """(N, 3) directions in which one of its parts may leave the trunk, or two of them by a common stem."""
    own = [np.array(one.direction) for one in bronchus.parts or [bronchus]]
    return unit(np.array([first + second for first, second in combinations_with_replacement(own, 2)]))


class _Lung(Branches):
    """Reads the airways of one lung: first what leaves the trunk, then the segments of each."""

    def __init__(self, tree: Skeleton, side: int, roots: list[int]) -> None:
        super().__init__(tree, side, roots)
        self.side, self.lobes = side, sorted(set(map(_lobe_of, PLANS[side])))

    def read(self, present: Collection[int]) -> Reading:
        """The best reading, with all lobes or, unless one was confirmed as `present`, without one."""
        readings = [self._read_trunk(PLANS[self.side])]
        for lobe in () if set(present) & set(self.lobes) else self.lobes:
            readings.append(self._read_without(lobe, ROOMS_LEFT[0]))
            if readings[-1].score > readings[0].score - HOPELESS:
                readings.extend(self._read_without(lobe, room_left) for room_left in ROOMS_LEFT[1:])
        score, marks = max(readings, key=lambda reading: reading.score)
        labels = [load_labels("airways")[name].properties for name in set(marks.values())]
        if sum("lobe" in one for one in labels) <= 2 and len({one["lobe"] for one in labels if "lobe" in one}) == 1:
            # With no other to compare it to, a lone bronchus could be any.
            marks = {node: name if node in self.roots else "unnamed bronchus" for node, name in marks.items()}
        return Reading(score, marks)

    def _read_without(self, lobe: int, room_left: float) -> Reading:
        gone = [part for part in PLANS[self.side] if _lobe_of(part) == lobe]
        stay = [fanned_out(part, lobe, room_left) for part in PLANS[self.side] if part not in gone]
        score, marks = self._read_trunk([*stay, stump_of(gone[-1])])
        lost, kept = (sum(len(part.parts) or 1 for part in parts) for parts in (gone, stay))
        return Reading(score - ABSENCE - lost * max(SEGMENT_MISFIT, -score / kept), marks)

    def _read_trunk(self, parts: Sequence[Bronchus]) -> Reading:
        score, chosen = self.match(parts, self.roots, trunk=True)
        marks = dict.fromkeys(self.roots, f"{'right' if self.side == RIGHT else 'left'} main bronchus")
        chosen |= {part: self._origin(part, chosen, self.roots) for part in chosen if not part.parts and not part.stump}
        members = {part: [node] for part, node in chosen.items()}
        for node in self.left_over(self.roots, chosen.values()):
            # A segmental bronchus may leave the trunk by itself: near its lobe's, or anywhere above an upper lobe's.
            fits = {
                part: (_headings(part) @ self.directions[node]).max()
                for part, first in chosen.items()
                if not part.stump and self.starts[node] - self.starts[self.heads[first]] < APART_MM
                if not part.stem or self.starts[self.heads[first]] - self.starts[node] < APART_MM
            }
            if fits and max(fits.values()) > MIN_COSINE and self.tree.reach[node] > MIN_REACH_MM:
                members[max(fits, key=fits.__getitem__)].append(node)
            elif node != self.roots[0]:
                marks[node] = "unnamed bronchus"
        marks |= self._stems(chosen)
        for part in parts:
            reading = self._read_fan(part, members.get(part, []))
            score, marks = score + reading.score, marks | reading.marks
        return Reading(score, marks)

    def _stems(self, chosen: dict[Bronchus, int]) -> dict[int, str]:
        """Where the bronchus intermedius and each lobar bronchus start: at their fork, or failing one as usual."""
        stems = (
            [("bronchus intermedius", INTERMEDIUS_MM, [part for part in chosen if part.stem])]
            if self.side == RIGHT
            else []
        )
        for lobe in self.lobes:
            group = [part for part in chosen if _lobe_of(part) == lobe]
            stems.append((f"{load_labels('lobes')[lobe].name} bronchus", 0.0 if lobe == 1 else LOBAR_MM, group))
        marks: dict[int, str] = {}
        for name, earliest_mm, group in stems:
            if group:
                ways = self.beyond[[chosen[part] for part in group]].all(axis=0)
                others = self.beyond[[node for part, node in chosen.items() if part not in group]].any(axis=0)
                nodes = self.near[ways & ~others & (self.starts[self.near] >= earliest_mm)]
                nodes = nodes[self.heads[nodes] != self.roots[0]] if not earliest_mm else nodes
                marks |= dict.fromkeys(nodes[np.argsort(self.starts[nodes])][:1].tolist(), name)
        return marks

    def _read_fan(self, bronchus: Bronchus, roots: list[int]) -> Reading:
        marks = dict.fromkeys(roots, bronchus.name)
        if not bronchus.parts:
            return Reading(0.0, marks)
        if not roots:
            return Reading(-sum(part.worth for part in bronchus.parts) - COVER_WORTH, marks)
        score, chosen = self.match(bronchus.parts, roots)
        chosen = {part: self._origin(part, chosen, roots) for part in chosen}
        marks |= {node: part.name for part, node in chosen.items()}
        usual = unit(np.array([part.direction for part in bronchus.parts]))
        least = STRAY_COSINE if len(chosen) == len(usual) else MIN_COSINE  # In a whole fan, each twig has its place.
        for node in self.left_over(roots, chosen.values()):
            cosines = usual @ self.directions[node]
            kin = [np.count_nonzero(self.beyond[node] & self.beyond[chosen.get(one, node)]) for one in bronchus.parts]
            best = (cosines + KIN_COSINE * np.array(kin)).argmax()
            if bronchus.parts[best] in chosen and cosines[best] > least:
                marks[node] = bronchus.parts[best].name
        return Reading(score, marks)

    def _origin(self, part: Bronchus, chosen: dict[Bronchus, int], roots: list[int]) -> int:
        """Where a name starts: as far upstream as the branch is the part's own, and heads its way."""
        others = self.beyond[[node for other, node in chosen.items() if other != part]].any(axis=0)
        nodes = self.near[self.beyond[chosen[part]] & ~others]
        nodes = nodes[(self.starts[nodes] >= self.starts[roots].min()) & (self.heads[nodes] != self.heads[roots[0]])]
        nodes = nodes[self.directions[nodes] @ unit(np.array(part.direction)) > MIN_COSINE]
        return int(min([chosen[part], *nodes], key=lambda node: self.starts[node]))
