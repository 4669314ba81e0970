"""What a cutting path costs, and two ways to find a cheap one: exactly, and by the paper's shuffled frog leaping.

Points are (x, y) in pixels of the maps given, with pixel centres at whole numbers.
"""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d

from hilum.core.errors import UsageError
from hilum.core.vectors import unit
from hilum.guidance.drawing.polylines import resample, values_at

SAMPLES_PER_EDGE = 4
FAR = 1e4  # pixels; the clearance everywhere when nothing is protected


@dataclass(frozen=True)
class CostFactors:
    """Weights of the cost per pixel of path.

    cost = length + alpha * positive * (distance from the tissue border, 0 to 1)
    + (1 - alpha) * negative * (1 - curve evidence) + penalty * (chance of protected tissue)

    Attributes:
        alpha: From 0 (keep to the rough curve) to 1 (keep to the tissue border).
        positive: The paper's positive factor: the pull towards the tissue border.
        negative: The paper's negative factor: the price of leaving the curve evidence.
        penalty: The paper's penalty factor: the price of tissue that may be protected.
        length: The price of length itself, which keeps the path taut.
    """

    alpha: float = 0.3
    positive: float = 8.0
    negative: float = 8.0
    penalty: float = 10.0
    length: float = 1.0


@dataclass(frozen=True)
class Lattice:
    """Candidate paths: a row of nodes across the rough curve at each station along it.

    A path takes one node in every row, so it is a vector of node indices.

    Attributes:
        nodes: (stations, offsets, 2) positions.
        edge_costs: (stations - 1, offsets, offsets) cost from a node to each node of the next row.
        blocked_cost: What an edge into protected tissue or its margin adds. It exceeds the cost of any clear
            path, but is finite so that a search can still rank paths by how often they are blocked.
    """

    nodes: np.ndarray
    edge_costs: np.ndarray
    blocked_cost: float

    def cost(self, paths: np.ndarray) -> np.ndarray:
        """Total cost of each path in (..., stations)."""
        steps, offsets, _ = self.edge_costs.shape
        edges = (np.arange(steps) * offsets + paths[..., :-1]) * offsets + paths[..., 1:]
        return self.edge_costs.ravel()[edges].sum(axis=-1)

    def points(self, path: np.ndarray) -> np.ndarray:
        """The (stations, 2) positions of one path."""
        return self.nodes[np.arange(len(path)), path]


def distance_to(mask: np.ndarray) -> np.ndarray:
    """Exact distance in pixels from every pixel to the nearest one set in `mask`."""
    if not mask.any():
        return np.full(mask.shape, FAR, np.float32)
    return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)


def cost_map(evidence: np.ndarray, off_border: np.ndarray, risk: np.ndarray, factors: CostFactors) -> np.ndarray:
    """Cost per pixel of path, from three maps in 0 to 1 (see `CostFactors`)."""
    return (
        factors.length
        + factors.alpha * factors.positive * off_border
        + (1 - factors.alpha) * factors.negative * (1 - evidence)
        + factors.penalty * risk
    ).astype(np.float32)


def lay_nodes(rough: np.ndarray, *, stations: int, offsets: int, half_width: float) -> np.ndarray:
    """Spread (stations, offsets, 2) nodes over a corridor that reaches `half_width` pixels to each side."""
    spine = resample(rough, stations)
    step = max(float(np.linalg.norm(spine[1] - spine[0])), 1e-6)
    # Directions are averaged over the corridor's width, or rows would cross inside every bend.
    along = gaussian_filter1d(np.gradient(spine, axis=0), min(half_width / step, stations), axis=0, mode="nearest")
    across = unit(along)[:, ::-1] * (-1, 1)
    return spine[:, None] + np.linspace(-half_width, half_width, offsets)[None, :, None] * across[:, None]


def build_lattice(nodes: np.ndarray, cost: np.ndarray, slack: np.ndarray) -> Lattice:
    """Price every edge between neighbouring rows of nodes.

    Args:
        nodes: From `lay_nodes`; those outside the picture are moved to its edge.
        cost: From `cost_map`.
        slack: Distance from each pixel to protected tissue, less the margin.
    """
    height, width = cost.shape
    nodes = np.clip(nodes, 0, (width - 1, height - 1)).astype(np.float32)
    starts = nodes[:-1, :, None]
    spans = nodes[1:, None, :] - starts
    lengths = np.hypot(spans[..., 0], spans[..., 1])
    shares = (np.arange(SAMPLES_PER_EDGE, dtype=np.float32) + 0.5) / SAMPLES_PER_EDGE
    samples = np.stack([starts + share * spans for share in shares])
    costs = (values_at(cost, samples).mean(axis=0) * lengths).astype(np.float64)
    # A distance changes no faster than one moves, so this bounds it along the whole edge. The 1.5 px
    # cover rounding to a pixel, here and in `stays_clear`.
    blocked = values_at(slack, samples).min(axis=0) <= lengths / (2 * SAMPLES_PER_EDGE) + 1.5
    blocked_cost = float(costs.max(axis=(1, 2)).sum()) + 1
    return Lattice(nodes, costs + blocked * blocked_cost, blocked_cost)


PathSearch = Callable[[Lattice], np.ndarray]
"""Picks one node in every row of a lattice."""


class ShortestPath:
    """The cheapest path there is, by dynamic programming over the rows."""

    def __call__(self, lattice: Lattice) -> np.ndarray:
        cheapest = np.zeros(lattice.edge_costs.shape[1])
        came_from = []
        for edges in lattice.edge_costs:
            arrivals = cheapest[:, None] + edges
            came_from.append(arrivals.argmin(axis=0))
            cheapest = arrivals.min(axis=0)
        path = [cheapest.argmin()]
        for previous in reversed(came_from):
            path.append(previous[path[-1]])
        return np.array(path[::-1])


@dataclass(frozen=True)
class FrogLeaping:
    """Shuffled frog leaping, with the paper's settings as defaults. A frog is one path.

    Each iteration ranks the frogs and deals them into memeplexes. In every memeplex at once, the worse half
    leap towards its best frog; those that did not improve leap towards the best of all; those that still did
    not start afresh near their memeplex's best.

    Attributes:
        frogs: Size of the population, rounded down to a multiple of `memeplexes`.
        iterations: How often the population is shuffled.
        memeplexes: Number of sub-populations.
        seed: The same seed gives the same path.
    """

    frogs: int = 2400
    iterations: int = 95
    memeplexes: int = 40
    seed: int = 0

    def __call__(self, lattice: Lattice) -> np.ndarray:
        random = np.random.default_rng(self.seed)
        stations, offsets = lattice.nodes.shape[:2]
        memeplexes = max(1, min(self.memeplexes, self.frogs // 2))
        count = max(2, self.frogs // memeplexes) * memeplexes
        frogs = _bend(np.full((count, stations), offsets // 2), offsets, random)
        frogs[0] = offsets // 2  # the rough curve itself, so the answer is never worse than it
        costs = lattice.cost(frogs)
        for _ in range(self.iterations):
            ranking = costs.argsort(kind="stable")
            frogs, costs = frogs[ranking], costs[ranking]
            # Dealt like cards, the frog of rank r joins memeplex r % memeplexes, whose best has that rank.
            leaping = np.arange(count // 2, count)
            for leap_to_overall_best in (False, True):
                leaders = frogs[0] if leap_to_overall_best else frogs[leaping % memeplexes]
                landed = _leap(frogs[leaping], leaders, random)
                landed_costs = lattice.cost(landed)
                better = landed_costs < costs[leaping]
                frogs[leaping[better]], costs[leaping[better]] = landed[better], landed_costs[better]
                leaping = leaping[~better]
            frogs[leaping] = _bend(frogs[leaping % memeplexes], offsets, random)
            costs[leaping] = lattice.cost(frogs[leaping])
        return frogs[costs.argmin()]


def choose_search(name: str, frogs: FrogLeaping) -> PathSearch:
    """The search called `shortest`, or `frogs`."""
    searches: dict[str, PathSearch] = {"shortest": ShortestPath(), "frogs": frogs}
    if name not in searches:
        raise UsageError(f"search must be {' or '.join(searches)}, got {name!r}")
    return searches[name]


def _stretches(shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
    """For each frog, weights that are 1 at a random station and fall to 0 over a random reach."""
    count, stations = shape
    centres = random.uniform(0, stations - 1, (count, 1))
    reaches = stations ** random.random((count, 1))
    return np.clip(2 - 2 * np.abs(np.arange(stations) - centres) / reaches, 0, 1)


def _leap(frogs: np.ndarray, leaders: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Move a stretch of each path onto its leader's. Moving stations one by one would only make it jagged."""
    return frogs + np.rint(_stretches(frogs.shape, random) * (leaders - frogs)).astype(frogs.dtype)


def _bend(frogs: np.ndarray, offsets: int, random: np.random.Generator) -> np.ndarray:
    """Push a stretch of each path sideways, mostly by a little."""
    pushes = random.choice([-1, 1], (len(frogs), 1)) * offsets ** random.random((len(frogs), 1))
    return (frogs + np.rint(_stretches(frogs.shape, random) * pushes).astype(frogs.dtype)).clip(0, offsets - 1)
