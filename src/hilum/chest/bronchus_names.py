"""Names the branches of an airway tree by fitting the usual plan to it, one division at a time."""

from collections.abc import Sequence

import numpy as np

from hilum.chest.bronchial_plan import MAIN_BRONCHI, Division
from hilum.chest.skeleton import Skeleton, unit
from hilum.core.specs import load_labels

FREE_COSINE = 0.3
MIN_REACH_MM = 6.0

Choice = tuple[float, dict[int, int]]
"""A score, and the node chosen for each part of a division."""


def name_bronchi(tree: Skeleton, sides: np.ndarray | None = None, *, segmental: bool = True) -> np.ndarray:
    """The airway label of each node of a tree that starts in the trachea."""
    return _Naming(tree).labels()


class _Naming:
    def __init__(self, tree: Skeleton) -> None:
        self.tree = tree
        self.forest = tree.forest
        self.starts = self.forest.spread(tree.steps) - tree.steps
        self.volumes = self.forest.gather(tree.radii**2)
        self.lengths = self.forest.gather(tree.steps) + 1e-6
        self.centres = self.forest.gather(tree.points * tree.steps[:, None]) / self.lengths[:, None]
        self.spec = load_labels("airways")
        self.marks = np.zeros(len(self.forest), np.uint8)

    def labels(self) -> np.ndarray:
        self.marks[self.forest.parents < 0] = self.spec["trachea"].value
        for side, roots in self._main_bronchi().items():
            self._name(MAIN_BRONCHI[side], roots, np.array([-1 if side == "right" else 1, 1, 1]))
        return self.forest.inherit(self.marks)

    def _main_bronchi(self) -> dict[str, list[int]]:
        """The nodes at which each lung's airways leave the trachea."""
        volumes = self.volumes
        lesser = ~self.forest.heaviest_children(volumes)
        trachea = self._main_path(int(volumes.argmax()))
        sides = [node for node in np.flatnonzero(lesser) if self.forest.parents[node] in trachea]
        if not sides:
            return {}
        carina = self.forest.parents[max(sides, key=lambda node: volumes[node])]
        found: dict[str, list[int]] = {"right": [], "left": []}
        for node in self.forest.children[carina]:
            found["right" if self.centres[node, 0] < self.tree.points[carina, 0] else "left"].append(node)
        return found

    def _name(self, division: Division, roots: list[int], outwards: np.ndarray) -> None:
        if division.name:
            self.marks[roots] = self.spec[division.name].value
        if not division.parts or not roots:
            return
        starts = self.starts - self.starts[roots].min()
        if division.length_mm is None:
            origins = self.tree.points[self._first_fork(roots)]
        else:
            origins = self.tree.points[self.forest.upstream]
        parts = division.parts
        cosines = unit(self.centres - origins) @ (unit(np.array([part.direction for part in parts])) * outwards).T
        earliest, latest = np.array([part.starts_mm for part in parts]).T
        allowed = (cosines > [part.min_cosine for part in parts]) & (self.tree.reach[:, None] >= MIN_REACH_MM)
        allowed &= (earliest <= starts[:, None]) & (starts[:, None] <= latest)
        if len(roots) == 1:
            allowed[roots] = False
        scores = np.where(allowed, np.sqrt(self.lengths)[:, None] * (cosines - FREE_COSINE), -np.inf)
        chosen = _best(self._choices(roots, scores, starts <= latest.max()))
        if division.length_mm is not None and len(chosen) < 2:
            # With a part missing there is no fork to tell where the trunk ends.
            ends = [node for node in self._main_path(roots[0]) if starts[node] >= division.length_mm][:1]
            chosen = _best(self._choices(ends, scores, starts <= latest.max())) or chosen

        members = {part: [node] for part, node in chosen.items()}
        for node in self._left_over(roots, list(chosen.values())) if chosen else ():
            part = max(members, key=lambda part: scores[node, part])
            if allowed[node, part]:
                members[part].append(node)
            elif division.length_mm is not None and division.name != "left lower lobe bronchus":
                self.marks[node] = self.spec["unnamed bronchus"].value
        for part, nodes in members.items():
            self._name(parts[part], nodes, outwards)

    def _main_path(self, node: int) -> list[int]:
        path = [node]
        while children := self.forest.children[path[-1]]:
            path.append(max(children, key=lambda child: self.volumes[child]))
        return path

    def _next_fork(self, node: int) -> int:
        while len(children := self.forest.children[node]) == 1:
            node = children[0]
        return node

    def _first_fork(self, roots: Sequence[int]) -> int:
        """Where a bronchus first gives off a branch of some size; its start if it never does."""
        node = root = max(roots, key=lambda root: self.lengths[root])
        while children := self.forest.children[node := self._next_fork(node)]:
            children = sorted(children, key=lambda child: -self.lengths[child])
            if self.lengths[children[1]] > 0.06 * self.lengths[root]:
                return node
            node = children[0]
        return int(self.forest.upstream[root])

    def _choices(self, nodes: Sequence[int], scores: np.ndarray, near: np.ndarray) -> dict[frozenset[int], Choice]:
        """For each set of parts, the best way to give each of them one branch among `nodes` and beyond."""
        best: dict[frozenset[int], Choice] = {frozenset(): (0.0, {})}
        for node in nodes:
            if not near[node]:
                continue
            own = self._choices(self.forest.children[self._next_fork(node)], scores, near)
            for part in np.flatnonzero(np.isfinite(scores[node])).tolist():
                _offer(own, (scores[node, part], {part: node}))
            for parts, (score, chosen) in list(best.items()):
                for others, (more, also) in own.items():
                    if not parts & others:
                        _offer(best, (score + more, chosen | also))
        return best

    def _left_over(self, roots: Sequence[int], chosen: Sequence[int]) -> list[int]:
        """Branches that leave the trunk between `roots` and `chosen`."""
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
