"""Two ways to find a cheap path through a `Lattice`: exactly, and by the paper's shuffled frog leaping."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from hilum.core.errors import UsageError
from hilum.guidance.cutting_cost import Lattice


class PathSearch(Protocol):
    """Picks one node in every row of a lattice."""

    def __call__(self, lattice: Lattice) -> np.ndarray: ...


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
