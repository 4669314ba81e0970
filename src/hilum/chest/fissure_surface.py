"""A border between lobes as a height field: on the fissure where one shows, else through the gap between vessels."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np
from scipy import ndimage, sparse
from scipy.linalg import solveh_banded

from hilum.chest.fissure_points import FissurePoints
from hilum.chest.skeleton import unit

CELL_MM = 5.0
LAYER_MM = 2.0
P = dict(ves=1.5, fis=3.0, air=3.0, prior=0.12, rounds=((60, 0.35, 30.0), (20, 0.3, 6.0), (10, 0.25, 2.0)), blur=1.0, enough=0.35, tilt=0.5, fav=60,sig=3,sat=0.8,er=5,loc=6,ag=0.6, art=0.15)


@dataclass(frozen=True)
class Clues:
    """What places a border within one lung. Points are (N, 3) in LPS mm.

    Attributes:
        lung: Points of a regular grid, each standing for `point_mm3` of lung.
        bareness: For each of them, how much freer of vessels it is than usual.
        bronchi_above: Centrelines on the side that the normal points to; `bronchi_below` are the others.
    """

    lung: np.ndarray
    point_mm3: float
    bareness: np.ndarray
    fissures: FissurePoints
    bronchi_above: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))
    bronchi_below: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))

    def above(self, surface: Surface) -> Clues:
        """The clues above a border, less its own fissure and the gap between vessels along it."""
        heights = surface.distances(self.lung)
        bareness = self.bareness * np.clip((heights - 4) / 6, 0, 1)
        fissures = self.fissures.subset(surface.distances(self.fissures.points) > 4)
        return Clues(self.lung[heights > 0], self.point_mm3, bareness[heights > 0], fissures)


@dataclass(frozen=True)
class Surface:
    """Heights in mm over square cells of a plane; `axes` has the plane's two directions and its normal as columns."""

    axes: np.ndarray
    corner: np.ndarray
    heights: np.ndarray

    def cells(self, points: np.ndarray) -> np.ndarray:
        """(2, N) fractional cell indices."""
        return ((points @ self.axes[:, :2] - self.corner) / CELL_MM).T

    def distances(self, points: np.ndarray) -> np.ndarray:
        """How far above the surface points lie, along the plane's normal."""
        heights = ndimage.map_coordinates(self.heights, self.cells(points), order=1, mode="nearest")
        return points @ self.axes[:, 2] - heights

    def agreement(self, fissures: FissurePoints) -> np.ndarray:
        """The cosine between each fissure point's normal and the surface's."""
        cells = self.cells(fissures.points)
        slopes = [
            ndimage.map_coordinates(s, cells, order=1, mode="nearest") for s in np.gradient(self.heights, CELL_MM)
        ]
        normals = unit(np.stack([-slopes[0], -slopes[1], np.ones(cells.shape[1])], axis=1)) @ self.axes.T
        return np.abs((normals * fissures.normals).sum(axis=1))

    def columns(self, points: np.ndarray) -> np.ndarray:
        return np.ravel_multi_index(tuple(np.round(self.cells(points)).astype(int)), self.heights.shape, mode="clip")


def fit_surface(clues: Clues, normal: np.ndarray, share_below: float) -> Surface:
    first = _fit(clues, normal, share_below)
    if seen_share(first, clues) > P["enough"]:
        return first
    tilts = P["tilt"] * np.concatenate([first.axes.T[:2], -first.axes.T[:2]])
    others = [_fit(clues, unit(normal + tilt), share_below) for tilt in tilts]
    others = [other for other in others if bare_share(other, clues) > 0.8 * bare_share(first, clues)]
    import os
    if os.environ.get("DBG"): print([round(_energy(s, clues)) for s in (first, *others)])
    return min([first, *others], key=lambda s: _energy(s, clues) - P["fav"] * (s is first))


def _energy(surface, clues):
    return float(_costs(surface, clues, np.arange(-6, 7, LAYER_MM))[0][..., 3].sum())


def _fit(clues: Clues, normal: np.ndarray, share_below: float) -> Surface:
    """The border that best fits the clues, from a plane that has `share_below` of the lung under it."""
    across = unit(np.cross(normal, [1.0, 0, 0]))
    axes = np.stack([np.cross(across, normal), across, normal], axis=1)
    local = clues.lung @ axes
    corner = local[:, :2].min(axis=0)
    shape = np.ceil((local[:, :2].max(axis=0) - corner) / CELL_MM).astype(int) + 3
    plane = surface = Surface(axes, corner, np.full(shape, np.quantile(local[:, 2], share_below)))
    for reach_mm, step_cost, stiffness in P["rounds"]:
        offsets = np.arange(-reach_mm, reach_mm + 1, LAYER_MM)
        costs, inside = _costs(surface, clues, offsets)
        costs += (
            P["prior"]
            * inside.max(axis=2, keepdims=True)
            * (((surface.heights - plane.heights)[..., None] + offsets) / 25) ** 2
        )
        layers = _smooth_choice(costs, step_cost)
        weights = np.take_along_axis(inside, layers[..., None], axis=2)[..., 0]
        surface = _thin_plate(plane, surface.heights + offsets[layers], weights, stiffness)
    for band_mm in (6, 4, 3):
        distances = surface.distances(clues.fissures.points)
        near = (np.abs(distances) < band_mm) & (surface.agreement(clues.fissures) > 0.8)
        columns = surface.columns(clues.fissures.points[near])
        counts, sums = (np.bincount(columns, v, surface.heights.size).reshape(shape) for v in (None, distances[near]))
        weights = 0.02 + np.minimum(counts / 20, 1)
        surface = _thin_plate(plane, surface.heights + sums / np.maximum(counts, 1), weights, 0.3)
    return surface


def seen_share(surface: Surface, clues: Clues) -> float:
    """The share of the border, within the lung, on which a fissure shows."""
    crossed = np.unique(surface.columns(clues.lung[np.abs(surface.distances(clues.lung)) < LAYER_MM]))
    near = (np.abs(surface.distances(clues.fissures.points)) < LAYER_MM) & (surface.agreement(clues.fissures) > 0.9)
    counts = np.bincount(surface.columns(clues.fissures.points[near]), minlength=surface.heights.size)
    return float((counts[crossed] >= 5).mean()) if crossed.size else 0.0


def bare_share(surface: Surface, clues: Clues) -> float:
    on = (np.abs(surface.distances(clues.lung)) < LAYER_MM) & (clues.bareness != 0)
    return float(clues.bareness[on].mean()) if on.any() else 0.0


def _costs(surface: Surface, clues: Clues, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cost of moving each cell of the surface by each offset, and how much of the cell is then in the lung."""
    shape = (*surface.heights.shape, len(offsets))

    def tally(points: np.ndarray, *weights: np.ndarray | None, clip: bool = False) -> list[np.ndarray]:
        layers = np.round((surface.distances(points) - offsets[0]) / LAYER_MM).astype(int)
        bins = surface.columns(points) * (len(offsets) + 2) + np.clip(layers + 1, 0, len(offsets) + 1)
        sums = [
            np.bincount(bins, w, surface.heights.size * (len(offsets) + 2)).reshape(*shape[:2], -1) for w in weights
        ]
        return [one.astype(np.float32) for one in sums]

    def blur(counts: np.ndarray, layers: float) -> np.ndarray:
        return ndimage.gaussian_filter(counts[..., 1:-1], (P["blur"], P["blur"], layers), mode="nearest")

    per_cell = CELL_MM**2 * LAYER_MM / clues.point_mm3
    inside, bareness = (blur(counts, 0.7) / per_cell for counts in tally(clues.lung, None, clues.bareness))
    facing = np.clip((surface.agreement(clues.fissures) - 0.6) / 0.25, 0, 1)
    trust = np.minimum(clues.fissures.patch_sizes / 400, 1) ** 0.5
    fissure = blur(np.minimum(tally(clues.fissures.points, facing * trust)[0] / CELL_MM**2, 1), 0.8)
    wrong = (
        np.cumsum(tally(clues.bronchi_above, None)[0], axis=2)
        + np.cumsum(tally(clues.bronchi_below, None)[0][..., ::-1], axis=2)[..., ::-1]
    )
    return P["air"] * blur(wrong, 1) - P["ves"] * bareness - P["fis"] * fissure, inside


def _smooth_choice(costs: np.ndarray, step_cost: float) -> np.ndarray:
    """A cheap layer for each cell, at `step_cost` for each layer between neighbours, by semi-global matching."""
    ramp = step_cost * np.arange(costs.shape[2], dtype=np.float32)

    def sweep(rows: np.ndarray) -> np.ndarray:
        passed = np.zeros_like(rows)
        for index in range(1, len(rows)):
            last = rows[index - 1] + passed[index - 1]
            rising = np.minimum.accumulate(last - ramp, axis=1) + ramp
            falling = np.minimum.accumulate((last + ramp)[:, ::-1], axis=1)[:, ::-1] - ramp
            passed[index] = np.minimum(rising, falling) - last.min(axis=1, keepdims=True)
        return passed

    def both_ways(rows: np.ndarray) -> np.ndarray:
        return rows + sweep(rows) + sweep(rows[::-1])[::-1]

    def crosswise(rows: np.ndarray) -> np.ndarray:
        return both_ways(both_ways(rows).swapaxes(0, 1) / 3).swapaxes(0, 1)

    return (crosswise(costs) + crosswise(costs.swapaxes(0, 1)).swapaxes(0, 1)).argmin(axis=2)


def _thin_plate(plane: Surface, heights: np.ndarray, weights: np.ndarray, stiffness: float) -> Surface:
    """The surface that trades weighted distance from `heights` against bending."""
    weights = weights.ravel() + 1e-4
    bands = stiffness * _bending(*heights.shape)
    bands[0] += weights
    return replace(plane, heights=solveh_banded(bands, weights * heights.ravel(), lower=True).reshape(heights.shape))


@lru_cache(maxsize=1)
def _bending(rows: int, columns: int) -> np.ndarray:
    """The energy of a height field's curvature, and a little of its slope, as the lower bands of a matrix."""

    def squared(size: int, order: int) -> sparse.csr_array:
        differences = np.diff(np.eye(size), order, axis=0)
        return sparse.csr_array(differences.T @ differences)

    terms = {(2, 0): 1, (0, 2): 1, (1, 1): 2, (1, 0): 0.01, (0, 1): 0.01}
    energy = sum(weight * sparse.kron(squared(rows, i), squared(columns, j), "csr") for (i, j), weight in terms.items())
    return np.array([np.pad(energy.diagonal(-band), (0, band)) for band in range(2 * columns + 1)])
