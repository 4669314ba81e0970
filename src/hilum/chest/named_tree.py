"""A skeleton whose nodes carry labels."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hilum.chest.skeleton import Skeleton
from hilum.core.anatomy import Branch
from hilum.core.specs import LabelSet, load_labels

STEM_NODES = 7


@dataclass(frozen=True)
class NamedTree:
    """Airways or vessels; `labels` has a value of `spec` for each node."""

    skeleton: Skeleton
    labels: np.ndarray
    spec: LabelSet

    def paint(self) -> np.ndarray:
        """The labels on the working grid."""
        return self.skeleton.graph.paint(self.labels[self.skeleton.owners])

    def served(self, part: str) -> np.ndarray:
        """For each node, the value of the "lobe" or "segment" that it serves, or 0."""
        table = np.zeros(256, np.uint8)
        for label in self.spec:
            if part in label.properties:
                table[label.value] = load_labels(f"{part}s")[label.properties[part]].value
        return table[self.labels]

    def points_by(self, part: str) -> dict[int, np.ndarray]:
        """The centreline points that serve each "lobe" or "segment"."""
        served = self.served(part)
        return {value: self.skeleton.points[served == value] for value in np.unique(served).tolist() if value}

    def diameter_mm(self, name: str) -> float | None:
        """Of a label's stem: its widest few nodes, less those that a fork swells. None if it has no node."""
        radii = np.sort(self.skeleton.radii[self.labels == self.spec[name].value])
        return round(2 * float(np.median(radii[-STEM_NODES:])), 1) if radii.size else None

    def branches(self) -> tuple[Branch, ...]:
        """The stretches between forks, each named by the label of its last node."""
        tree, names = self.skeleton, {label.value: label.name for label in self.spec}
        children = tree.forest.children
        found: list[Branch] = []
        waiting: list[tuple[int | None, list[int]]] = [(None, [root]) for root in tree.forest.roots.tolist()]
        for parent, nodes in waiting:
            while len(children[nodes[-1]]) == 1:
                nodes.append(children[nodes[-1]][0])
            waiting.extend((len(found), [nodes[-1], child]) for child in children[nodes[-1]])
            generation = 0 if parent is None else found[parent].generation + 1
            found.append(
                Branch(parent, names[self.labels[nodes[-1]]], generation, tree.points[nodes], tree.radii[nodes])
            )
        return tuple(found)
