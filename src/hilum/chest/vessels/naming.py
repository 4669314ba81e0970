"""Labels the vessels: artery or vein, and then the segment that each one serves."""

from collections import Counter
from dataclasses import replace

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.linalg import spsolve
from scipy.spatial import KDTree

from hilum.chest.geometry.forest import Forest
from hilum.chest.geometry.grid import values_at
from hilum.chest.geometry.skeleton import NamedTree, Skeleton, spokes
from hilum.chest.vessels.tracing import VesselTree, trace_vessels
from hilum.core.anatomy import segments_of
from hilum.core.specs import load_labels
from hilum.core.vectors import unit
from hilum.core.volume import Volume

# Tells arteries from veins.
#
# Three things are weighed at once: each bronchus has an artery beside it; a vessel keeps its kind along its length;
# and two vessels that pass close to each other are mostly of opposite kinds, since neither tree crosses itself.


BRONCHUS_WEIGHT = 1.5
MAX_BRONCHUS_RADIUS_MM = 5.0
CHANGE_COST = 40.0
"""What a change of kind costs along a straight, even vessel; a millimetre of clear evidence is worth about 1."""
FORK_COST_SHARE = 0.7
NEIGHBOUR_MM = 7.0
NEIGHBOUR_WEIGHT = 1.5
ROUNDS = 8


def arterial_odds(vessels: VesselTree, bronchi: Skeleton, walls: Volume) -> np.ndarray:
    """For each node, log odds: positive for an artery, negative for a vein, near zero where nothing tells."""
    tree, calibres = vessels
    nodes = KDTree(tree.points)
    directions = tree.directions(3)
    beside_bronchus = _beside_bronchus(vessels, nodes, directions, bronchi)
    beside_lumen = _beside_lumen(vessels, directions, walls)
    # Both clues are stronger in some regions than in others, so each counts only against its surroundings.
    expected = np.clip((calibres - 0.25) / 0.3, 0, 1)
    weights = np.clip((calibres - 0.15) / 0.3, 0, 1)
    beside_bronchus, beside_lumen = (
        _centred(beside_bronchus, expected, tree.points),
        _centred(beside_lumen * weights, weights, tree.points),
    )
    evidence = BRONCHUS_WEIGHT * beside_bronchus + beside_lumen
    change_costs, neighbours = _change_costs(vessels), _neighbours(vessels, nodes)

    leaning = _relaxed(tree.forest, evidence, change_costs, neighbours)
    for _ in range(ROUNDS):
        odds = _beliefs(tree.forest, evidence - NEIGHBOUR_WEIGHT * (neighbours @ leaning), change_costs)
        leaning = 0.7 * leaning + 0.3 * np.tanh(odds / 10)
    return odds


def _beside_bronchus(vessels: VesselTree, nodes: KDTree, directions: np.ndarray, bronchi: Skeleton) -> np.ndarray:
    """Each stretch of bronchus casts one vote, shared among the vessels that run close and parallel to it."""
    tree, calibres = vessels
    small = bronchi.radii < MAX_BRONCHUS_RADIUS_MM
    distances, near = nodes.query(bronchi.points[small], k=list(range(1, min(40, nodes.n) + 1)))
    gaps = distances - bronchi.radii[small, None] - tree.radii[near]
    parallel = np.abs(np.einsum("ni,nki->nk", bronchi.directions()[small], directions[near]))
    fit = np.exp(-np.maximum(gaps - 1, 0) / 1.5) * np.clip((parallel - 0.7) / 0.25, 0, 1)
    fit = (fit * np.minimum(calibres[near] / 0.4, 1) ** 2) ** 2
    votes = 2 * fit / (fit.sum(axis=1, keepdims=True) + 0.1)
    return np.bincount(near.ravel(), votes.ravel(), nodes.n)


def _beside_lumen(vessels: VesselTree, directions: np.ndarray, walls: Volume) -> np.ndarray:
    """How clearly a walled lumen runs alongside, ranked from -1 to 1 among vessels of the same calibre."""
    tree, calibres = vessels
    around = spokes(directions)
    clearest = np.zeros(len(calibres))
    for gap_mm in (1.0, 2.0):
        ring = tree.points + (tree.radii[:, None] + gap_mm) * around
        along = [np.minimum(values_at(walls, ring + step_mm * directions), 300) for step_mm in (-3, -1, 1, 3)]
        clearest = np.maximum(clearest, np.mean(along, axis=0).max(axis=0))
    ranks = np.zeros(len(calibres))
    classes = (calibres * 12).astype(int)
    for members in (classes == value for value in np.unique(classes)):
        ordered = np.sort(clearest[members])
        below, up_to = (np.searchsorted(ordered, clearest[members], side) for side in ("left", "right"))
        ranks[members] = (below + up_to) / len(ordered) - 1
    return ranks


def _centred(values: np.ndarray, weights: np.ndarray, points: np.ndarray) -> np.ndarray:
    """`values` less what their `weights` would lead one to expect from the surrounding centimetre or two."""
    cells = tuple(((points - points.min(axis=0)) // 5).astype(int).T)

    def nearby(amounts: np.ndarray) -> np.ndarray:
        sums = np.zeros(np.max(cells, axis=1) + 1, np.float32)
        np.add.at(sums, cells, amounts)
        return ndimage.gaussian_filter(sums, 2.0, truncate=3)[cells]

    return values - weights * nearby(values) / (nearby(weights) + 1e-6)


def _change_costs(vessels: VesselTree) -> np.ndarray:
    """What it costs a node to differ from its parent: less at a neck, bend or fork, where vessels may only touch."""
    tree, calibres = vessels
    necks = calibres / tree.forest.gather(calibres, np.maximum)
    behind, ahead = tree.chords(5)
    straight = np.clip(((unit(behind) * unit(ahead)).sum(axis=1) + 0.1) / 0.9, 0.05, 1)
    straight[~ahead.any(axis=1) | ~behind.any(axis=1)] = 1
    forks = np.bincount(tree.forest.upstream, tree.reach > 15, len(calibres))[tree.forest.upstream] > 1
    return CHANGE_COST * necks**4 * np.minimum(calibres / 0.5, 1) * straight * np.where(forks, FORK_COST_SHARE, 1)


def _neighbours(vessels: VesselTree, nodes: KDTree) -> sparse.csr_array:
    """Symmetric weights between nodes that are close in space but not along the tree."""
    pairs = nodes.query_pairs(NEIGHBOUR_MM, output_type="ndarray")
    pairs = pairs[vessels.calibres[pairs].min(axis=1) < 0.6]
    pairs = pairs[~vessels.skeleton.forest.are_close(pairs[:, 0], pairs[:, 1], steps=40)]
    crowding = np.bincount(pairs.ravel(), minlength=nodes.n)[pairs].prod(axis=1)
    one_way = sparse.csr_array((1 / np.sqrt(crowding), tuple(pairs.T)), shape=(nodes.n, nodes.n))
    return one_way + one_way.T


def _relaxed(tree: Forest, evidence: np.ndarray, change_costs: np.ndarray, neighbours: sparse.csr_array) -> np.ndarray:
    """A first answer, from -1 to 1, by least squares; unlike a search, it cannot get stuck."""
    joined = sparse.csr_array((4 * change_costs, (np.arange(len(tree)), tree.upstream)), shape=neighbours.shape)
    joined = joined + joined.T
    system = sparse.diags_array(joined.sum(axis=1) + neighbours.sum(axis=1) + 0.002) - joined + neighbours
    solution = spsolve(system.tocsc(), evidence, permc_spec="MMD_AT_PLUS_A")
    return np.tanh(solution / (np.median(np.abs(solution)) + 1e-9))


def _beliefs(tree: Forest, evidence: np.ndarray, change_costs: np.ndarray) -> np.ndarray:
    """Max-product belief propagation, which is exact on a tree."""
    beliefs = evidence.copy()
    for level in reversed(tree.levels):
        np.add.at(beliefs, tree.parents[level], beliefs[level].clip(-change_costs[level], change_costs[level]))
    for level in tree.levels:
        limits = -change_costs[level], change_costs[level]
        beliefs[level] += (beliefs[tree.parents[level]] - beliefs[level].clip(*limits)).clip(*limits)
    return beliefs


UNDETERMINED, ARTERY, VEIN = 1, 2, 3
MIN_ODDS = 1.5
HILAR_RADIUS_MM = 2.5
MAX_TO_BRONCHUS_MM = 7.0
MIN_SEGMENT_SHARE = 0.75
"""A vessel is one segment's own from where this share of what lies beyond belongs to that segment."""
MIN_ALONG_BRONCHUS_MM = 5.0
MIN_DRAINED_MM = 25.0
MIN_SUPPLIED_MM = 40.0


def find_vessels(mask: np.ndarray, blurred: Volume, lungs: Volume, airways: NamedTree, walls: Volume) -> NamedTree:
    """Arteries and veins; arteries carry the name of the bronchus that they follow."""
    bronchi, spec = airways.skeleton, load_labels("vessels")
    if not mask.any():
        return NamedTree(Skeleton.empty(lungs.geometry), np.zeros(0, np.uint8), spec)
    middle = lungs.geometry.to_patient([np.array(mask.shape) / 2])
    hila = np.concatenate([middle, bronchi.points[bronchi.radii > HILAR_RADIUS_MM]])
    traced = trace_vessels(mask, blurred, lungs.array > 0, hila)
    tree, segments = traced.skeleton, airways.served("segment")
    kinds = np.full(len(tree.points), UNDETERMINED, np.uint8)
    if not segments.any():
        return NamedTree(tree, kinds, spec)

    odds = arterial_odds(traced, bronchi, walls)
    kinds[odds >= MIN_ODDS], kinds[odds <= -MIN_ODDS] = ARTERY, VEIN
    return _name(NamedTree(tree, kinds, spec), ARTERY, _bronchi_beside(tree, airways), MIN_ALONG_BRONCHUS_MM)


def _bronchi_beside(tree: Skeleton, airways: NamedTree) -> np.ndarray:
    """For each node, the segment whose bronchus runs beside it, or 0."""
    nearest = KDTree(airways.skeleton.points).query(tree.points, distance_upper_bound=MAX_TO_BRONCHUS_MM)[1]
    return np.append(airways.served("segment"), 0)[nearest]


def name_lone_arteries(vessels: NamedTree, airways: NamedTree, grounds: np.ndarray, wanted: list[int]) -> NamedTree:
    """Names the arteries that follow no named bronchus and spread in the ground of a `wanted` segment.

    `grounds` gives the segment that each node seems to lie in, or 0.
    """
    tree = vessels.skeleton
    arteries = np.isin(vessels.labels, [one.value for one in vessels.spec if one.properties["kind"] == "artery"])
    lone = arteries & ~tree.forest.gather(arteries & (_bronchi_beside(tree, airways) > 0), np.logical_or)
    named = _name(replace(vessels, labels=np.where(lone, ARTERY, UNDETERMINED)), ARTERY, grounds, MIN_SUPPLIED_MM)
    return _adopt(vessels, named, wanted)


def keep_guided(vessels: NamedTree, airways: NamedTree, lobes: Volume) -> tuple[NamedTree, str | None]:
    """Leaves vessels undetermined, and says so, outside the lobes where half of the segmental bronchi were found.

    Elsewhere two interlaced trees can still be told apart, but nothing tells which of them is the artery.
    """
    seen = airways.points_by("segment")
    guided = [lobe for lobe in load_labels("lobes") if np.mean([one.value in seen for one in segments_of(lobe)]) >= 0.5]
    kept = np.isin(values_at(lobes, vessels.skeleton.points), [lobe.value for lobe in guided])
    others = [lobe.name for lobe in load_labels("lobes") if lobe not in guided or not (lobes.array == lobe.value).any()]
    reason = (
        f"{', '.join(others)}: too few bronchi were found to tell arteries from veins"
        if others and not kept.all()
        else None
    )
    return replace(vessels, labels=np.where(kept, vessels.labels, UNDETERMINED).astype(np.uint8)), reason


def name_veins(vessels: NamedTree, segments: Volume, wanted: list[int]) -> NamedTree:
    """Names the veins that drain a `wanted` segment. One that runs between two segments keeps no name."""
    named = _name(vessels, VEIN, values_at(segments, vessels.skeleton.points), MIN_DRAINED_MM)
    return _adopt(vessels, named, wanted)


def _adopt(vessels: NamedTree, named: NamedTree, segments: list[int]) -> NamedTree:
    """The vessels, with those names from `named` that belong to the segments."""
    labels = np.where(np.isin(named.served("segment"), segments), named.labels, vessels.labels)
    return replace(vessels, labels=labels.astype(np.uint8))


def vessel_volumes(vessels: NamedTree, lungs: Volume | None = None) -> dict[str, float]:
    """Millilitres of each kind inside the lungs."""
    tree = vessels.skeleton
    inside = lungs.array.ravel()[tree.graph.voxels] > 0 if lungs else slice(None)
    voxels = np.bincount(vessels.labels[tree.owners[inside]], minlength=256)
    counts = Counter[str]()
    for label in vessels.spec:
        counts[label.properties["kind"]] += int(voxels[label.value])
    return {kind: round(count * tree.graph.geometry.voxel_ml, 1) for kind, count in counts.items() if voxels.any()}


def _name(vessels: NamedTree, kind: int, votes: np.ndarray, min_length_mm: float) -> NamedTree:
    """Names each branch of one kind after the segment that the nodes beyond it mostly vote for."""
    tree, members, segments = vessels.skeleton, vessels.labels == kind, load_labels("segments")
    forest = Forest(np.where(members & members[tree.forest.upstream], tree.forest.parents, -1))
    lengths = np.zeros((len(votes), len(segments) + 1))
    lengths[np.arange(len(votes)), votes] = tree.steps * members * (votes > 0)
    lengths = forest.gather(lengths)
    longest = lengths.max(axis=1)
    pure = (longest >= MIN_SEGMENT_SHARE * lengths.sum(axis=1)) & (longest >= min_length_mm)
    owners = forest.inherit(lengths.argmax(axis=1) * pure)
    key = vessels.spec[kind].properties["kind"]
    names = [segment.properties.get(key, kind) for segment in segments]  # A group's vessels have no name of their own.
    values = np.array([0, *(vessels.spec[name].value for name in names)], np.uint8)
    return replace(vessels, labels=np.where(owners > 0, values[owners], vessels.labels))
