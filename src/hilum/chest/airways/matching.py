"""Gives each part of a bronchus the branch of a tree that is likeliest to be it."""

from collections.abc import Collection, Sequence
from itertools import combinations

import numpy as np

from hilum.chest.airways.plan import Bronchus
from hilum.chest.geometry.skeleton import Skeleton
from hilum.core.scan import RIGHT
from hilum.core.vectors import unit

MIN_REACH_MM, SURE_MM, STUMP_MM = 6.0, 20.0, 20.0
FARTHEST_MM = 160.0
CANDIDATES = ((0.0, 6), (14.0, 2))
"""How many stretches are tried for each part, if all parts start as usual and if they start later by some mm."""
START_MM = 7.0
"""The deviation of where a part starts."""
SHARED_VARIANCES = np.square([10.0, 10.0, 10.0, 8.0])
"""Of the turn in degrees and of the start that all parts have in common, as in a lobe that leans or a long chest."""
COVER_WORTH = 6.0
"""The log likelihood of taking in all the parent's branches, by length."""
STEM_WORTH, TAIL_MM = (3.0, 8.0), (12.0, 25.0)
"""For segments and for the trunk: the cost of parting siblings, and the error of a start from which it costs less."""


class Branches:
    """The airways of one lung. A branch is a node with all that lies beyond it.

    Attributes:
        starts: For each node, millimetres from the trachea; `lengths` and `directions` are those of its branch.
        near: The nodes at which a bronchus may start; `beyond` says for each node on which of their branches it lies.
        heads: For each node, the first of the stretch between two forks that it lies on.
    """

    def __init__(self, tree: Skeleton, side: int, roots: list[int]) -> None:
        forest, nodes = tree.forest, np.arange(len(tree.forest))
        self.tree, self.roots = tree, roots
        own = forest.spread(np.isin(nodes, roots), np.logical_or)
        self.starts = forest.spread(tree.steps * own) - tree.steps
        self.lengths = forest.gather(tree.steps) + 1e-6
        centres = forest.gather(tree.points * tree.steps[:, None]) / self.lengths[:, None]
        self.directions = unit(centres - tree.points[forest.ancestors(3)]) * [-1 if side == RIGHT else 1, 1, 1]
        self.near = np.union1d(nodes[own & (self.starts < FARTHEST_MM) & (tree.reach > MIN_REACH_MM)], roots)
        self.beyond = forest.spread(nodes[:, None] == self.near, np.logical_or)
        forks = np.bincount(forest.upstream[self.near], minlength=len(forest))[forest.upstream] != 1
        self.heads = forest.inherit(nodes * (forks | np.isin(nodes, roots)))

    def match(
        self, parts: Sequence[Bronchus], roots: list[int], *, trunk: bool = False
    ) -> tuple[float, dict[Bronchus, int]]:
        """The log likelihood, 0 at best, and a node from `roots` on for each part that is found.

        All combinations of the parts' candidates are scored at once, in an array with an axis for each part.
        """
        nodes = self.near[self.beyond[self.near][:, np.searchsorted(self.near, roots)].any(axis=1)]
        options, errors, gains = zip(*(self._candidates(part, nodes, roots, trunk) for part in parts), strict=True)
        axes = np.ix_(*(range(len(option)) for option in options))
        found = [option[axis] >= 0 for option, axis in zip(options, axes, strict=True)]
        weights = np.zeros(4) + 1 / SHARED_VARIANCES
        scores, pull = np.zeros(()), np.zeros(4)
        for part, error, gain, axis, is_found in zip(parts, errors, gains, axes, found, strict=True):
            weight = is_found[..., None] / _variances(part)
            scores = scores + gain[axis] - 0.5 * (weight * error[axis] ** 2).sum(axis=-1)
            weights, pull = weights + weight, pull + weight * error[axis]
        scores = scores + 0.5 * (pull**2 / weights).sum(axis=-1)

        ways = [self.beyond[option].astype(np.float32) * (option >= 0)[:, None] for option in options]

        def common(first: int, second: int) -> np.ndarray:
            """How many nodes lie on the ways to both parts."""
            return (ways[first] @ ways[second].T)[axes[first], axes[second]]

        for first, second in combinations(range(len(parts)), 2):
            both, together = found[first] & found[second], common(first, second)
            nested = both & (together == np.minimum(common(first, first), common(second, second)))
            scores = np.where(nested, -np.inf, scores)
            if parts[first].stem == parts[second].stem > 0:
                parted = np.zeros(scores.shape, bool)
                for third in (index for index, part in enumerate(parts) if part.stem != parts[first].stem):
                    with_third = np.maximum(common(first, third), common(second, third))
                    parted |= both & found[third] & (with_third > together + (-2 if trunk else 1))
                scores = scores - STEM_WORTH[trunk] * parted
        best = np.unravel_index(scores.argmax(), scores.shape)
        chosen = {part: int(option[index]) for part, option, index in zip(parts, options, best, strict=True)}
        most = COVER_WORTH + sum(part.worth for part in parts if not part.stump)
        return float(scores.max()) - most, {part: node for part, node in chosen.items() if node >= 0}

    def _candidates(self, part: Bronchus, nodes: np.ndarray, roots: list[int], trunk: bool) -> list[np.ndarray]:
        """The likeliest nodes, and -1 for none; their errors of turn and start; their gains."""
        usual = unit(np.array(part.direction))
        angles = np.degrees(np.arccos(np.clip(self.directions[nodes] @ usual, -1, 1)))
        late = self.starts[nodes] - self.starts[roots[0]] - part.start_mm
        if part.name == "right upper lobe bronchus":  # It may leave the trachea itself.
            late = np.where(self.heads[nodes] == roots[0], late, np.maximum(late, -START_MM))
        turns = unit(np.cross(usual, self.directions[nodes])) * angles[:, None]
        errors = np.c_[turns, TAIL_MM[trunk] * np.arcsinh(late / TAIL_MM[trunk])]
        if part.stump:
            on_trunk = self.lengths[self.tree.forest.upstream[self.heads[nodes]]] > 0.4 * self.lengths[roots[0]]
            gains = np.where(on_trunk & (self.lengths[self.heads[nodes]] < STUMP_MM), part.worth, -np.inf)
        else:
            gains = part.worth * np.sqrt(np.minimum(self.lengths[nodes] / (SURE_MM * (2 if part.parts else 1)), 1))
        gains += COVER_WORTH * self.lengths[nodes] / self.lengths[roots].sum()
        order = np.zeros(0, int)
        for delay_mm, count in CANDIDATES:
            misfits = ((errors - (0, 0, 0, delay_mm)) ** 2 / (_variances(part) + SHARED_VARIANCES)).sum(axis=1)
            ranked = np.argsort(0.5 * misfits - gains)
            firsts = np.sort(np.unique(self.heads[nodes[ranked]], return_index=True)[1])
            order = np.union1d(order, ranked[firsts[:count]])
        return [np.append(nodes[order], -1), np.vstack([errors[order], np.zeros(4)]), np.append(gains[order], 0)]

    def left_over(self, roots: Sequence[int], chosen: Collection[int]) -> list[int]:
        """Branches that leave the way from `roots` to `chosen`."""
        on_the_way = set(self.near[self.beyond[list(chosen)].any(axis=0)].tolist())
        waiting, found = list(roots), []
        for node in waiting:
            if node not in on_the_way:
                found.append(node)
            elif node not in chosen:
                waiting.extend(self.tree.forest.children[node])
        return found


def _variances(part: Bronchus) -> np.ndarray:
    return np.square([part.degrees] * 3 + [START_MM])
