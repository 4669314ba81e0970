"""Names the branches of an airway tree by fitting the usual plan to it, one division at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from hilum.chest.geometry.skeleton import Skeleton
from hilum.core.scan import RIGHT, SIDES
from hilum.core.specs import load_labels
from hilum.core.vectors import unit


@dataclass(frozen=True)
class Division:
    """A bronchus and the parts into which it divides.

    The parts of a trunk leave it one by one, so each one's direction is taken from its own start. The parts of any
    other bronchus fan out, and their directions are taken from its first fork.

    Attributes:
        name: Its airway label; None if it keeps its parent's.
        direction: Towards the middle of all its branches: outwards, back, up.
        starts_mm: The stretch of its parent on which it can start.
        min_cosine: A branch that strays further from `direction` cannot be this bronchus.
        max_share: Nor can one that holds more of its parent's branches, by length.
        trunk_mm: For a trunk, its usual length. If it shows no fork, its one remaining part starts there.
        swings: Whether the fan of its parts turns as a whole with the shape of the chest.
        adopts: Whether one of its branches often starts from its neighbour instead, as B9 does from B8.
    """

    name: str | None
    direction: tuple[float, float, float]
    parts: tuple[Division, ...] = ()
    starts_mm: tuple[float, float] = (0, 45)
    min_cosine: float = 0.65
    max_share: float = 1.0
    trunk_mm: float | None = None
    swings: bool = False
    adopts: bool = False


_RIGHT_UPPER = (
    Division("right B1", (0.25, 0.0, 0.97), starts_mm=(0, 36)),
    Division("right B2", (0.55, 0.7, 0.45), starts_mm=(0, 36)),
    Division("right B3", (0.45, -0.88, 0.12), starts_mm=(0, 36)),
)
_RIGHT_MIDDLE = (
    Division("right B4", (0.85, -0.4, -0.3), starts_mm=(0, 34)),
    Division("right B5", (0.2, -0.88, -0.42), starts_mm=(0, 34)),
)
_RIGHT_REAR_BASAL = (
    Division("right B9", (0.72, 0.17, -0.67), starts_mm=(0, 32)),
    Division("right B10", (0.18, 0.55, -0.81), starts_mm=(0, 32), min_cosine=0.82),
)
_RIGHT_OUTER_BASAL = (
    Division("right B8", (0.62, -0.25, -0.74)),
    Division(None, (0.36, 0.42, -0.83), _RIGHT_REAR_BASAL, adopts=True),
)
_RIGHT_BASAL = (
    Division("right B7", (-0.5, 0.12, -0.85), starts_mm=(0, 30), min_cosine=0.5, max_share=0.4),
    Division(None, (0.45, 0.25, -0.85), _RIGHT_OUTER_BASAL, swings=True),
)
_INTERMEDIUS = (
    Division("right middle lobe bronchus", (0.37, -0.86, -0.33), _RIGHT_MIDDLE, (20, 60), 0.75),
    Division("right B6", (0.3, 0.93, 0.1), starts_mm=(22, 70)),
    Division("right lower lobe bronchus", (0.38, 0.3, -0.87), _RIGHT_BASAL, (15, 70), trunk_mm=2),
)
_RIGHT = (
    Division("right upper lobe bronchus", (0.72, -0.25, 0.6), _RIGHT_UPPER, min_cosine=0.5),
    Division("bronchus intermedius", (0.3, 0.1, -0.95), _INTERMEDIUS, (8, 50), trunk_mm=36),
)

_UPPER_DIVISION = (
    Division("left B1+2", (0.25, 0.25, 0.93), starts_mm=(0, 28)),
    Division("left B3", (0.45, -0.8, 0.4), starts_mm=(0, 28)),
)
_LINGULA = (
    Division("left B4", (0.85, -0.52, 0.0), starts_mm=(0, 43), min_cosine=0.45),
    Division("left B5", (0.5, -0.45, -0.74), starts_mm=(0, 43)),
)
_LEFT_UPPER = (
    Division(None, (0.35, -0.3, 0.88), _UPPER_DIVISION, (0, 28), 0.6),
    Division(None, (0.62, -0.58, -0.52), _LINGULA, (0, 32)),
)
_LEFT_REAR_BASAL = (
    Division("left B9", (0.68, 0.22, -0.7), starts_mm=(0, 32)),
    Division("left B10", (0.18, 0.45, -0.87), starts_mm=(0, 32), min_cosine=0.82),
)
_LEFT_BASAL = (
    Division("left B7+8", (0.5, -0.25, -0.83), starts_mm=(0, 55)),
    Division(None, (0.38, 0.4, -0.83), _LEFT_REAR_BASAL, (0, 55), adopts=True),
)
_LEFT_LOWER = (
    Division("left B6", (0.2, 0.92, 0.3), starts_mm=(0, 32)),
    Division(None, (0.38, 0.15, -0.9), _LEFT_BASAL, (5, 35), swings=True),
)
_LEFT = (
    Division("left upper lobe bronchus", (0.58, -0.52, 0.6), _LEFT_UPPER, (25, 80), 0.45, trunk_mm=14),
    Division("left lower lobe bronchus", (0.33, 0.42, -0.85), _LEFT_LOWER, (30, 80), trunk_mm=15),
)

MAIN_BRONCHI = {
    "right": Division("right main bronchus", (0.5, 0.1, -0.85), _RIGHT, trunk_mm=25),
    "left": Division("left main bronchus", (0.75, 0.15, -0.65), _LEFT, trunk_mm=55),
}


MIN_REACH_MM, MIN_LOBAR_MM = 6.0, 12.0
TRACHEAL_BRONCHUS_MM = 15.0
NEUTRAL_COSINE = 0.3
DISPLACED_COSINE = 0.08
APART_MM = 15.0
STUNTED_SHARE = 0.5
FAN_MM = 45.0
STRAY_COSINE = 0.2
SWING = 0.7
_STEM = ("right middle lobe bronchus", "right lower lobe bronchus")

Choice = tuple[float, dict[int, int]]
"""A score, and the node chosen for each part of a division."""


def name_bronchi(tree: Skeleton, sides: np.ndarray, *, segmental: bool = True) -> np.ndarray:
    """The airway label of each node of a tree that starts in the trachea.

    Args:
        tree: In the patient's frame.
        sides: For each node, the lung that it lies in, or 0.
        segmental: If false, segmental bronchi get the label of their lobar bronchus.
    """
    spec = load_labels("airways")
    labels = _Naming(tree, sides).labels()
    lobar = np.zeros(256, np.uint8)
    for label in spec:
        if lobe := label.properties.get("lobe"):
            lobar[label.value] = spec[f"{lobe} bronchus"].value
    # The stem of the right lower lobe bronchus, from the middle lobe's to B6, was still counted to the trunk.
    middle, lower = (tree.forest.gather(lobar[labels] == spec[name].value, np.logical_or) for name in _STEM)
    labels[(labels == spec["bronchus intermedius"].value) & lower & ~middle & middle.any()] = spec[_STEM[1]].value
    return labels if segmental else np.where(lobar[labels] > 0, lobar[labels], labels)


class _Naming:
    def __init__(self, tree: Skeleton, sides: np.ndarray) -> None:
        self.tree = tree
        self.forest = tree.forest
        self.starts = self.forest.spread(tree.steps) - tree.steps
        self.volumes = self.forest.gather(tree.radii**2)
        self.lengths = self.forest.gather(tree.steps) + 1e-6
        self.centres = self.forest.gather(tree.points * tree.steps[:, None]) / self.lengths[:, None]
        counts = self.forest.gather(np.eye(3)[sides] * [0, 1, 1])
        self.lungs_reached = counts.argmax(axis=1)
        self.spec = load_labels("airways")
        self.marks = np.zeros(len(self.forest), np.uint8)

    def labels(self) -> np.ndarray:
        self.marks[self.forest.roots] = self.spec["trachea"].value
        for side, roots in self._main_bronchi().items():
            if roots:
                self._name(MAIN_BRONCHI[side], roots, np.diag([-1.0 if side == "right" else 1.0, 1.0, 1.0]))
        return self.forest.inherit(self.marks)

    def _main_bronchi(self) -> dict[str, list[int]]:
        """The nodes at which each lung's airways leave the trachea, the largest first."""
        path = self._main_path(int(self.volumes.argmax()))
        offshoots = [child for node in path for child in self.forest.children[node] if child not in path]
        if not offshoots:
            return {}
        other = max(offshoots, key=lambda node: self.volumes[node])
        carina = path.index(self.forest.parents[other])
        right, left = sorted((other, path[carina + 1]), key=lambda node: self.centres[node, 0])
        if self.lungs_reached[right] == self.lungs_reached[left] != 0:
            # One lung has no airways, so the largest fork is not the carina; the sharpest bend before it is.
            offsets = self.tree.points[path[: carina + 1]] - self.tree.points[path[0]]
            bend = np.linalg.norm(np.cross(offsets, offsets[-1]), axis=1).argmax()
            return {side: [path[bend + 1]] for side, value in SIDES.items() if value == self.lungs_reached[right]}
        tracheal = [
            node
            for node in offshoots
            if self.forest.parents[node] in path[: carina + 1] and node not in (right, left)
            if self.lungs_reached[node] == RIGHT and self.tree.reach[node] > TRACHEAL_BRONCHUS_MM
        ]
        return {"right": [right, *tracheal], "left": [left]}

    def _name(self, division: Division, roots: list[int], frame: np.ndarray) -> None:
        """Names the branches from `roots` on; `frame` turns the plan's directions, as rows, into the patient's."""
        if division.name:
            self.marks[roots] = self.spec[division.name].value
        if not division.parts:
            return
        origins = self.tree.points[self.forest.upstream if division.trunk_mm else self._first_fork(roots)]
        usual = unit(np.array([part.direction for part in division.parts]))
        if division.swings and (seen := self.centres[roots[0]] - origins).any():
            swing, _ = Rotation.align_vectors(unit(seen), unit(usual.sum(axis=0)) @ frame)
            frame = Rotation.from_rotvec(SWING * swing.as_rotvec()).apply(frame)
        starts = np.maximum(self.starts - self.starts[roots[0]], 0)
        cosines = unit(self.centres - origins) @ (usual @ frame).T
        fits = self._fits(division.parts, roots, starts, cosines)
        # The root of the length favours parts of like size over one large part and some twigs.
        scores = np.sqrt(self.lengths)[:, None] * (fits - NEUTRAL_COSINE)
        near = starts <= max(part.starts_mm[1] for part in division.parts)
        chosen = _best(self._choices(roots, scores, near))
        if division.trunk_mm and len(chosen) < 2:
            # With a part missing there is no fork to tell where the trunk ends.
            ends = [node for node in self._main_path(roots[0]) if starts[node] >= division.trunk_mm][:1]
            chosen = _best(self._choices(ends, scores, near)) or chosen
        if not chosen:
            return

        if division.trunk_mm:
            for part, node in chosen.items():
                fits[(np.abs(starts - starts[node]) > APART_MM), part] = -np.inf
        elif len(chosen) == len(usual):
            fits = np.where(cosines > STRAY_COSINE, cosines, -np.inf)  # In a whole fan, each twig has its place.
        fits[:, [part not in chosen for part in range(len(usual))]] = -np.inf
        members = {part: [node] for part, node in chosen.items()}
        for node in self._left_over(roots, list(chosen.values())):
            if np.isfinite(fits[node].max()):
                members[int(fits[node].argmax())].append(node)
            elif division.name and "lobe" not in self.spec[division.name].properties:
                self.marks[node] = self.spec["unnamed bronchus"].value
        if not division.trunk_mm:
            self._hand_over(members, fits, [part.adopts for part in division.parts])
        for part, nodes in members.items():
            self._name(division.parts[part], sorted(nodes, key=lambda node: -self.lengths[node]), frame)

    def _fits(self, parts: Sequence[Division], roots: list[int], starts: np.ndarray, cosines: np.ndarray) -> np.ndarray:
        """`cosines` (nodes, parts), with -inf where the branch from a node on cannot be the part."""
        earliest, latest = np.array([part.starts_mm for part in parts]).T
        possible = cosines > [part.min_cosine for part in parts]
        possible &= self.tree.reach[:, None] >= [
            MIN_LOBAR_MM if part.name and part.parts else MIN_REACH_MM for part in parts
        ]
        possible &= (earliest <= starts[:, None]) & (starts[:, None] <= latest)
        possible &= self.lengths[:, None] <= self.lengths[roots].sum() * np.array([part.max_share for part in parts])
        if len(roots) == 1:
            possible[roots] = False
        return np.where(possible, cosines, -np.inf)

    def _hand_over(self, members: dict[int, list[int]], fits: np.ndarray, adopts: list[bool]) -> None:
        """Where a part's first fork sends a branch into the ground of another, it is the other's, displaced.

        A part that `adopts` takes it if it plainly fits better. Where no part does, only a stunted one takes it.
        """
        lengths = np.array([self.lengths[members.get(part, [])].sum() for part in range(fits.shape[1])])
        if any(adopts):
            handicaps = np.where(adopts, DISPLACED_COSINE, np.inf)
        else:
            handicaps = np.where(lengths < STUNTED_SHARE * lengths.mean(), 0, np.inf)
        for part, nodes in members.items():
            children = self.forest.children[self._first_fork(nodes[:1])]
            claims = fits[children] - np.where(np.arange(len(lengths)) == part, 0, handicaps)
            owners = np.where(claims.max(axis=1) > claims[:, part], claims.argmax(axis=1), part).tolist()
            if nodes[0] not in children and part in owners and len(set(owners)) > 1:
                del nodes[0]
                for child, owner in zip(children, owners, strict=True):
                    members[owner].append(child)

    def _main_path(self, node: int) -> list[int]:
        path = [node]
        while children := self.forest.children[path[-1]]:
            path.append(max(children, key=lambda child: self.volumes[child]))
        return path

    def _first_fork(self, roots: list[int]) -> int:
        """Where a bronchus first gives off a branch of some size; its start if it never does."""
        if len(roots) > 1 and self.lengths[roots[1]] > 0.3 * self.lengths[roots[0]]:
            return int(self.forest.upstream[min(roots[:2], key=lambda root: self.starts[root])])
        path = self._main_path(roots[0])
        near = [node for node in path if self.starts[node] - self.starts[path[0]] < FAN_MM]
        given_off = [
            self.lengths[node] - self.lengths[child] - self.tree.steps[node]
            for node, child in zip(near, path[1:], strict=False)
        ]
        if max(given_off, default=0) < 1:
            return int(self.forest.upstream[path[0]])
        return next(node for node, length in zip(near, given_off, strict=False) if length >= 0.5 * max(given_off))

    def _choices(self, nodes: Sequence[int], scores: np.ndarray, near: np.ndarray) -> dict[frozenset[int], Choice]:
        """For each set of parts, the best way to give each of them one branch among `nodes` and the `near` beyond."""
        best: dict[frozenset[int], Choice] = {frozenset(): (0.0, {})}
        for node in filter(near.__getitem__, nodes):
            children = self.forest.children[node]
            while len(children) == 1:
                children = self.forest.children[children[0]]
            own = self._choices(children, scores, near)
            for part in np.flatnonzero(np.isfinite(scores[node])).tolist():
                _offer(own, (scores[node, part], {part: node}))
            for parts, (score, chosen) in list(best.items()):
                for others, (more, also) in own.items():
                    if not parts & others:
                        _offer(best, (score + more, chosen | also))
        return best

    def _left_over(self, roots: Sequence[int], chosen: Sequence[int]) -> list[int]:
        """Branches that leave the way from `roots` to `chosen`."""
        on_the_way = self.forest.gather(np.isin(np.arange(len(self.forest)), chosen), np.logical_or)
        waiting, found = list(roots), []
        for node in waiting:
            if not on_the_way[node]:
                found.append(node)
            elif node not in chosen:
                waiting.extend(self.forest.children[node])
        return found


def _offer(best: dict[frozenset[int], Choice], choice: Choice) -> None:
    parts = frozenset(choice[1])
    if parts not in best or choice[0] > best[parts][0]:
        best[parts] = choice


def _best(choices: dict[frozenset[int], Choice]) -> dict[int, int]:
    return max(choices.values(), key=lambda choice: choice[0])[1]
