"""Rooted trees held as arrays of parents, with sums and choices that run along them a level at a time."""

from __future__ import annotations

from functools import cached_property

import numpy as np


class Forest:
    """Nodes and their parents; a root's parent is negative."""

    def __init__(self, parents: np.ndarray) -> None:
        self.parents = parents

    def __len__(self) -> int:
        return len(self.parents)

    @cached_property
    def levels(self) -> list[np.ndarray]:
        """The nodes at each depth below the roots."""
        depths = (self.parents >= 0).astype(np.int32)
        ancestors = self.parents.copy()
        while (climbing := np.flatnonzero(ancestors >= 0)).size:  # Each round doubles the stride.
            depths[climbing] += depths[ancestors[climbing]]
            ancestors[climbing] = ancestors[ancestors[climbing]]
        order = np.argsort(depths, kind="stable")
        return np.split(order, np.cumsum(np.bincount(depths))[:-1])[1:]

    @cached_property
    def children(self) -> list[list[int]]:
        children: list[list[int]] = [[] for _ in range(len(self))]
        for node, parent in enumerate(self.parents.tolist()):
            if parent >= 0:
                children[parent].append(node)
        return children

    @property
    def roots(self) -> np.ndarray:
        return np.flatnonzero(self.parents < 0)

    @cached_property
    def upstream(self) -> np.ndarray:
        """Each node's parent, and a root itself."""
        return np.where(self.parents < 0, np.arange(len(self)), self.parents)

    def __add__(self, other: Forest) -> Forest:
        return Forest(np.concatenate([self.parents, np.where(other.parents < 0, -1, other.parents + len(self))]))

    def subset(self, kept: np.ndarray) -> Forest:
        """Of the kept nodes alone; one that loses its parent becomes a root."""
        joined = (self.parents >= 0) & kept[self.upstream]
        return Forest(np.where(joined, (np.cumsum(kept) - 1)[self.upstream], -1)[kept])

    def gather(self, values: np.ndarray, combine: np.ufunc = np.add) -> np.ndarray:
        """`values` combined over each node's subtree."""
        gathered = values.copy()
        for level in reversed(self.levels):
            combine.at(gathered, self.parents[level], gathered[level])
        return gathered

    def spread(self, values: np.ndarray, combine: np.ufunc = np.add) -> np.ndarray:
        """`values` combined along the path from the root to each node."""
        spread = values.copy()
        for level in self.levels:
            spread[level] = combine(spread[level], spread[self.parents[level]])
        return spread

    def inherit(self, labels: np.ndarray) -> np.ndarray:
        """Labels in which each 0 is replaced by the nearest label upstream."""
        inherited = labels.copy()
        for level in self.levels:
            inherited[level] = np.where(labels[level] == 0, inherited[self.parents[level]], labels[level])
        return inherited

    def best_path(self, gains: np.ndarray, credit: float = np.inf) -> np.ndarray:
        """The highest sum of `gains` along a path outwards from each node; what lies beyond counts `credit` at most."""
        best = gains.copy()
        for level in reversed(self.levels):
            parents = self.parents[level]
            np.maximum.at(best, parents, gains[parents] + np.minimum(best[level], credit))
        return best

    def ancestors(self, count: int) -> np.ndarray:
        """The node that lies `count` nodes upstream of each, or its root."""
        nodes = self.upstream
        for _ in range(count - 1):
            nodes = self.upstream[nodes]
        return nodes

    def heaviest_children(self, weights: np.ndarray) -> np.ndarray:
        """Which nodes outweigh all their siblings; roots do."""
        order = np.lexsort((-weights, self.parents))
        first = np.ones(len(self), bool)
        first[order[1:]] = np.diff(self.parents[order]) != 0
        return first | (self.parents < 0)
