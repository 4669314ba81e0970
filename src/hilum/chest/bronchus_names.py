"""Names the branches of an airway tree by fitting the usual plan to it, one division at a time."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from hilum.chest.bronchial_plan import MAIN_BRONCHI, Division
from hilum.chest.skeleton import Skeleton
from hilum.core.lung_mask import RIGHT, SIDES
from hilum.core.specs import load_labels
from hilum.core.vectors import unit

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
