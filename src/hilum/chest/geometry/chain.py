"""Tubes as chains of overlapping balls, which settle where they fit."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from hilum.chest.geometry.forest import Forest
from hilum.chest.geometry.grid import values_at
from hilum.core.volume import Box, Volume

SHIFTS_MM = np.arange(-18, 19, 2.0)
STRAY_MM, BEND_MM = 3.0, 4.2
"""For a cost of 1, a ball may move by its radius plus the first, or by the second against its neighbour."""
FILL_COSTS = (0, 0.3, 1, 1.3, 2.2), (5, -2, -7, -7.5, -3)
"""By the room at a place, as a multiple of the ball's radius."""


@dataclass(frozen=True)
class Chain:
    """Named balls, parents first; points are LPS mm."""

    forest: Forest
    names: np.ndarray
    points: np.ndarray
    radii: np.ndarray

    @classmethod
    def empty(cls) -> Chain:
        return cls(Forest(np.zeros(0, int)), np.zeros(0, str), np.zeros((0, 3)), np.zeros(0))

    def subset(self, kept: np.ndarray) -> Chain:
        return Chain(self.forest.subset(kept), self.names[kept], self.points[kept], self.radii[kept])

    def __add__(self, other: Chain) -> Chain:
        pairs = (self.names, other.names), (self.points, other.points), (self.radii, other.radii)
        return Chain(self.forest + other.forest, *map(np.concatenate, pairs))

    def settled(self, room: Volume, tip_costs: Volume | None = None) -> Chain:
        """The best places for all balls at once, by dynamic programming. Each takes the radius that has `room`."""
        shifts = np.stack(np.meshgrid(*[SHIFTS_MM] * 3, indexing="ij"), axis=-1)
        places, parents = self.points[:, None, None, None] + shifts, self.forest.parents
        radii = self.radii[:, None, None, None]
        costs = (shifts**2).sum(axis=-1) / (radii + STRAY_MM) ** 2
        costs += np.interp(values_at(room, places) / radii, *FILL_COSTS)
        if tip_costs:
            tips = np.setdiff1d(np.arange(len(parents)), parents)
            costs[tips] += values_at(tip_costs, places[tips])
        bends = ((SHIFTS_MM[:, None] - SHIFTS_MM) / BEND_MM) ** 2
        for ball in np.flatnonzero(parents >= 0)[::-1]:
            message = costs[ball]
            for _ in range(3):  # The cost of a bend is a sum over the axes, so they can be taken in turn.
                message = (message[..., None] + bends[:, None, None]).min(axis=0)
            costs[parents[ball]] += message
        chosen = np.zeros((len(parents), 3))
        for ball, parent in enumerate(parents):
            pull = ((shifts - chosen[parent]) ** 2).sum(axis=-1) / BEND_MM**2 * (parent >= 0)
            chosen[ball] = shifts.reshape(-1, 3)[(costs[ball] + pull).argmin()]
        points = self.points + chosen
        indices = room.geometry.to_index(points)
        is_inside = ((indices >= 0) & (indices <= np.subtract(room.array.shape, 1))).all(axis=1)
        return replace(self, points=points, radii=values_at(room, points) * is_inside)

    def distances(self, grid: Volume, margin_mm: float) -> Iterator[tuple[Box, np.ndarray]]:
        """For each ball, a box of a 1 mm grid that holds it and the margin, and the distances from its centre."""
        for point, radius in zip(self.points, self.radii, strict=True):
            box = box_around(grid, point[None], radius + margin_mm)
            part = grid.geometry.crop(box)
            axes = zip(part.shape, part.to_index(point).tolist(), strict=True)
            z, y, x = np.ix_(*((np.arange(size, dtype=np.float32) - centre) ** 2 for size, centre in axes))
            yield box, np.sqrt(z + y + x)

    def clearance(self, grid: Volume, limit_mm: float) -> np.ndarray:
        """How far each voxel lies outside all balls, up to the limit."""
        least = np.full(grid.array.shape, limit_mm, np.float32)
        for radius, (box, distances) in zip(self.radii.tolist(), self.distances(grid, limit_mm), strict=True):
            np.minimum(least[box], distances - radius, out=least[box])
        return least


def box_around(grid: Volume, points: np.ndarray, margin: float) -> Box:
    indices = grid.geometry.to_index(points)
    ends = np.array([indices.min(axis=0) - margin, indices.max(axis=0) + margin + 1]).clip(0).astype(int)
    return tuple(map(slice, *ends.tolist()))
