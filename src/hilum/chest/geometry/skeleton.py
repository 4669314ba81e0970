"""Centrelines of tubes. A wave runs through the voxels from the root; each connected piece of its front is a node."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from hilum.chest.geometry.forest import Forest
from hilum.core.anatomy import Branch
from hilum.core.specs import LabelSet, load_labels
from hilum.core.vectors import unit
from hilum.core.volume import Geometry

STEPS = np.array([step for step in product((-1, 0, 1), repeat=3) if step > (0, 0, 0)])
"""One of each opposite pair among a voxel's 26 neighbours."""

FRONT_VOXELS = 2.0
"""Thickness of a front; more than a voxel's diagonal, so that a front holds together."""


@dataclass(frozen=True, eq=False)
class VoxelGraph:
    """The voxels of a mask, as flat indices, and the pairs of them that touch (as positions in `voxels`)."""

    geometry: Geometry
    voxels: np.ndarray
    first: np.ndarray
    second: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, mask: np.ndarray, geometry: Geometry) -> VoxelGraph:
        voxels = np.flatnonzero(mask)
        # Only the rows that hold a voxel are numbered, after an empty one that stands for all the others.
        planes, rows, columns = np.array(np.unravel_index(voxels, mask.shape), np.int32) + 1
        starts = np.zeros(np.add(mask.shape[:2], 2), np.int32)
        used = mask.any(axis=2)
        starts[1:-1, 1:-1][used] = np.arange(1, used.sum() + 1) * (mask.shape[2] + 2)
        numbers = np.zeros(starts.max() + mask.shape[2] + 2, np.int32)
        numbers[starts[planes, rows] + columns] = np.arange(1, len(voxels) + 1)
        neighbours = np.stack([numbers[starts[planes + z, rows + y] + columns + x] for z, y, x in STEPS.tolist()], 1)
        first, step = np.nonzero(neighbours)
        lengths = np.linalg.norm(STEPS * geometry.spacing, axis=1)
        return cls(geometry, voxels, first.astype(np.int32), neighbours[first, step] - 1, lengths[step])

    @cached_property
    def points(self) -> np.ndarray:
        return self.geometry.to_patient(np.transpose(np.unravel_index(self.voxels, self.geometry.shape)))

    def subset(self, kept: np.ndarray) -> VoxelGraph:
        numbers = np.cumsum(kept, dtype=np.int32) - 1
        edges = kept[self.first] & kept[self.second]
        first, second = numbers[self.first[edges]], numbers[self.second[edges]]
        return VoxelGraph(self.geometry, self.voxels[kept], first, second, self.lengths[edges])

    def split_by(self, values: np.ndarray) -> VoxelGraph:
        """The same voxels, joined only where their `values` are equal."""
        edges = values[self.first] == values[self.second]
        return VoxelGraph(self.geometry, self.voxels, self.first[edges], self.second[edges], self.lengths[edges])

    def _matrix(self, weights: np.ndarray, edges: np.ndarray | slice = slice(None)) -> sparse.csr_array:
        size = len(self.voxels)
        starts = np.concatenate([[0], np.cumsum(np.bincount(self.first[edges], minlength=size))]).astype(np.int32)
        return sparse.csr_array((weights[edges], self.second[edges], starts), shape=(size, size))

    def shortest_paths(self, roots: np.ndarray, costs: np.ndarray | None = None) -> tuple[np.ndarray, Forest]:
        """Each voxel's distance from the nearest root, at `costs` a millimetre, and the paths; inf where cut off."""
        weights = self.lengths if costs is None else self.lengths * (costs[self.first] + costs[self.second]) / 2
        distances, parents, _ = csgraph.dijkstra(
            self._matrix(weights), directed=False, indices=roots, min_only=True, return_predecessors=True
        )
        return distances, Forest(parents)

    def components(self, joined: np.ndarray | slice = slice(None)) -> np.ndarray:
        """For each voxel, the number of the piece that the `joined` pairs make it part of."""
        return csgraph.connected_components(self._matrix(self.lengths, joined), directed=False)[1]

    def paint(self, values: np.ndarray) -> np.ndarray:
        """A uint8 array of the whole grid with `values` at these voxels."""
        array = np.zeros(self.geometry.shape, np.uint8)
        array.ravel()[self.voxels] = values
        return array


@dataclass(frozen=True, eq=False)
class Skeleton:
    """Centreline nodes, a voxel or two apart.

    Attributes:
        points: (N, 3) in LPS mm.
        radii: Of a circle with the tube's cross-section, in mm.
        graph: The tube's voxels; `owners` gives the node of each.
    """

    forest: Forest
    points: np.ndarray
    radii: np.ndarray
    graph: VoxelGraph
    owners: np.ndarray

    @classmethod
    def empty(cls, geometry: Geometry) -> Skeleton:
        none = np.zeros(0, int)
        return cls(Forest(none), np.zeros((0, 3)), np.zeros(0), VoxelGraph(geometry, none, none, none, none), none)

    @classmethod
    def trace(cls, graph: VoxelGraph, roots: np.ndarray) -> Skeleton:
        """The skeleton of the voxels that are connected to `roots` (positions in the graph)."""
        distances, paths = graph.shortest_paths(roots)
        reached = np.isfinite(distances)
        thickness = FRONT_VOXELS * graph.geometry.spacing.max()
        fronts = np.where(reached, distances, -thickness) // thickness
        pieces = graph.components(fronts[graph.first] == fronts[graph.second])
        by_distance = np.argsort(distances)[: reached.sum()]
        numbers, first_seen = np.unique(pieces[by_distance], return_index=True)
        node_of_piece = np.zeros(pieces.max() + 1, int)
        node_of_piece[numbers] = np.arange(len(numbers))
        owners = node_of_piece[pieces]
        entries = paths.parents[by_distance[first_seen]]
        parents = np.where(entries < 0, -1, owners[np.maximum(entries, 0)])

        graph, owners = graph.subset(reached), owners[reached]
        counts = np.bincount(owners)
        points = np.stack([np.bincount(owners, axis) for axis in graph.points.T], axis=1) / counts[:, None]
        radii = np.sqrt(counts * graph.geometry.voxel_ml * 1000 / thickness / np.pi)
        return cls(Forest(parents), points, radii, graph, owners)

    @cached_property
    def steps(self) -> np.ndarray:
        """Millimetres from each node's parent to it."""
        return np.linalg.norm(self.points - self.points[self.forest.upstream], axis=1)

    @cached_property
    def reach(self) -> np.ndarray:
        """Millimetres from each node's parent, through it, to its farthest tip."""
        return self.forest.best_path(self.steps)

    @cached_property
    def onward(self) -> np.ndarray:
        """Each node's child with the longest reach, and a tip itself."""
        onward = np.arange(len(self.forest))
        trunk = np.flatnonzero(self.forest.heaviest_children(self.reach) & (self.forest.parents >= 0))
        onward[self.forest.parents[trunk]] = trunk
        return onward

    def chords(self, span: int) -> tuple[np.ndarray, np.ndarray]:
        """The vectors to each node from `span` nodes upstream, and from it to `span` nodes onward."""
        ahead = self.onward
        for _ in range(span - 1):
            ahead = self.onward[ahead]
        return self.points - self.points[self.forest.ancestors(span)], self.points[ahead] - self.points

    def directions(self, span: int = 2) -> np.ndarray:
        """Unit vectors along the tube, outwards, taken over `span` nodes each way."""
        return unit(np.add(*self.chords(span)))

    def node_means(self, values: np.ndarray) -> np.ndarray:
        """The mean over each node of a value given for each voxel."""
        return np.bincount(self.owners, values) / np.bincount(self.owners)

    def without(self, nodes: np.ndarray, *, keep_voxels: bool) -> Skeleton:
        """The skeleton less `nodes` and all beyond them; their voxels go, or pass to the node that they left."""
        kept = ~self.forest.spread(nodes, np.logical_or)
        heirs = self.forest.inherit(np.cumsum(kept) * kept) - 1
        parents = self.forest.parents[kept]
        voxels = (heirs >= 0 if keep_voxels else kept)[self.owners]
        return Skeleton(
            Forest(np.where(parents < 0, -1, heirs[parents])),
            self.points[kept],
            self.radii[kept],
            self.graph if voxels.all() else self.graph.subset(voxels),
            heirs[self.owners[voxels]],
        )

    def without_spurs(self, length_mm: float) -> Skeleton:
        """The skeleton less side branches that stand out from their parent's wall by under `length_mm`."""
        side = ~self.forest.heaviest_children(self.reach)
        return self.without(side & (self.reach < length_mm + self.radii[self.forest.upstream]), keep_voxels=True)


def spokes(directions: np.ndarray, count: int = 12) -> np.ndarray:
    """(count, N, 3) unit vectors spread evenly round each of `directions`."""
    across = unit(np.cross(directions, np.eye(3)[np.abs(directions).argmin(axis=1)]))
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)[:, None, None]
    return np.cos(angles) * across + np.sin(angles) * np.cross(directions, across)


STEM_NODES = 7


@dataclass(frozen=True)
class NamedTree:
    """Airways or vessels; `labels` has a value of `spec` for each node."""

    skeleton: Skeleton
    labels: np.ndarray
    spec: LabelSet

    @classmethod
    def voted(cls, skeleton: Skeleton, labels: np.ndarray, spec: LabelSet) -> NamedTree:
        """Each node takes the commonest label of its voxels."""
        votes = np.zeros((len(skeleton.points), 256), np.int32)
        np.add.at(votes, (skeleton.owners, labels.ravel()[skeleton.graph.voxels]), 1)
        return cls(skeleton, votes.argmax(axis=1).astype(np.uint8), spec)

    def paint(self) -> np.ndarray:
        """The labels on the working grid."""
        return self.skeleton.graph.paint(self.labels[self.skeleton.owners])

    def are(self, kind: str) -> np.ndarray:
        """Which nodes have a label of that kind."""
        return np.isin(self.labels, [label.value for label in self.spec if label.properties.get("kind") == kind])

    def served(self, part: str) -> np.ndarray:
        """For each node, the value of the "lobe" or "segment" that it serves, or 0."""
        table, parts = np.zeros(256, np.uint8), load_labels(f"{part}s")
        for label in self.spec:
            if part in label.properties:
                table[label.value] = parts[label.properties[part]].value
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
