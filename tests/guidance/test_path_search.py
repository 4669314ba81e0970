import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.sparse import lil_array
from scipy.sparse.csgraph import dijkstra

from hilum.core.errors import UsageError
from hilum.guidance.cutting.search import (
    FrogLeaping,
    ShortestPath,
    build_lattice,
    choose_search,
    distance_to,
    lay_nodes,
)


def random_lattice(seed, stations=40, offsets=25):
    """A hilly cost, with one protected spot on the rough curve."""
    hills = gaussian_filter(np.random.default_rng(seed).normal(size=(100, 160)), 8)
    protected = np.zeros(hills.shape, bool)
    protected[48:53, 78:83] = True
    nodes = lay_nodes(np.array([[10.0, 45], [80, 50], [150, 40]]), stations=stations, offsets=offsets, half_width=20)
    return build_lattice(nodes, 1 + 8 * (hills - hills.min()) / np.ptp(hills), distance_to(protected) - 3)


@pytest.mark.parametrize("seed", range(3))
def test_shortest_path_costs_what_dijkstra_finds(seed):
    lattice = random_lattice(seed, stations=12, offsets=9)
    graph = lil_array((12 * 9, 12 * 9))
    for row, edges in enumerate(lattice.edge_costs):
        graph[row * 9 : row * 9 + 9, row * 9 + 9 : row * 9 + 18] = edges
    least = dijkstra(graph.tocsr(), indices=range(9), min_only=True)[-9:].min()
    assert lattice.cost(ShortestPath()(lattice)) == pytest.approx(least)


@pytest.mark.parametrize("seed", range(2))
def test_the_papers_frogs_come_close_to_the_exact_path_but_never_beat_it(seed):
    lattice = random_lattice(seed)
    assert lattice.nodes[..., 0].size == 1000
    least = lattice.cost(ShortestPath()(lattice))
    assert least < lattice.blocked_cost < lattice.cost(np.full(40, 12))
    assert least - 1e-9 <= lattice.cost(FrogLeaping()(lattice)) <= 1.02 * least


def test_frogs_are_seeded():
    lattice = random_lattice(1)
    first, again, other = (FrogLeaping(10, 2, 2, seed)(lattice) for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()


def test_an_unknown_search_is_refused():
    with pytest.raises(UsageError, match="shortest or frogs"):
        choose_search("toads", FrogLeaping())
