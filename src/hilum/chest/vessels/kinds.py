"""Tells arteries from veins: by the great vessel that each joins, unless the airways say otherwise where two touch."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from hilum.chest.geometry.forest import Forest
from hilum.chest.geometry.grid import values_at
from hilum.chest.geometry.skeleton import NamedTree, Skeleton, spokes
from hilum.chest.vessels.tracing import VesselTree
from hilum.core.vectors import unit
from hilum.core.volume import Volume

ANCHOR_WEIGHT, BRONCHUS_WEIGHT, LUMEN_WEIGHT, CONTRAST_WEIGHT = 1000.0, 1.2, 2.5, 15.0
MIN_CONTRAST_HU = 70
BALANCE_WEIGHT, USUAL_SURPLUS, MAX_TURNS = 0.5, 0.25, 12
MAX_BRONCHUS_RADIUS_MM = 5.0
CHANGE_COST = 50.0
"""What a change of kind costs along a straight, even vessel 3 mm wide."""


def find_kinds(vessels: VesselTree, airways: NamedTree, lumens: Volume, contrast: np.ndarray) -> np.ndarray:
    """For each node, 1 for an artery and -1 for a vein. `lumens` are the network's airway marks."""
    tree, calibres, anchors = vessels
    bronchi, directions = airways.skeleton, tree.directions(3)
    beside_bronchus = _beside_bronchus(vessels, KDTree(tree.points), directions, bronchi)
    beside_lumen = _beside_lumen(vessels, directions, lumens)
    # Both clues are stronger in some regions than in others, so each counts only against its surroundings.
    expected, weights = np.clip((calibres - 0.25) / 0.3, 0, 1), np.minimum(calibres / 0.3, 1)
    evidence = BRONCHUS_WEIGHT * _centred(beside_bronchus, expected, tree.points)
    evidence += LUMEN_WEIGHT * _centred(beside_lumen * weights, weights, tree.points)
    evidence += CONTRAST_WEIGHT * contrast + ANCHOR_WEIGHT * anchors
    named = airways.served("lobe") > 0
    regions = np.zeros(len(calibres), int)
    if named.any():
        nearest = KDTree(bronchi.points[named]).query(tree.points, eps=1)[1]
        regions = np.unique(airways.labels[named], return_inverse=True)[1][nearest]
    return _balanced(tree.forest, evidence, _change_costs(vessels), regions)


def _balanced(tree: Forest, evidence: np.ndarray, change_costs: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """Every region holds both kinds. Where one has taken nearly all, turns the branches that resist it least."""
    sizes, evidence = np.bincount(regions, minlength=1), evidence.copy()

    def penalty(surplus: np.ndarray) -> np.ndarray:
        return BALANCE_WEIGHT * np.maximum(np.abs(surplus) - USUAL_SURPLUS * sizes, 0) ** 2 @ (1 / np.maximum(sizes, 1))

    for _ in range(MAX_TURNS):
        beyond, kinds = _beliefs(tree, evidence, change_costs)
        is_joined = (kinds == kinds[tree.upstream]) & (tree.parents >= 0)
        counts = np.zeros((len(kinds), len(sizes)), np.float32)
        counts[np.arange(len(kinds)), regions] = kinds
        surplus, counts = counts.sum(axis=0), Forest(np.where(is_joined, tree.parents, -1)).gather(counts)
        costs = beyond * kinds + change_costs * np.where(is_joined, 1, -1) * (tree.parents >= 0)
        gains = penalty(surplus) - penalty(surplus - 2 * counts) - costs
        if gains[node := gains.argmax()] < 1:
            break
        evidence[tree.upstream[node]] += ANCHOR_WEIGHT * kinds[tree.upstream[node]] * is_joined[node]
        evidence[node] -= ANCHOR_WEIGHT * kinds[node]
    return kinds


def arterial_contrast(tree: Skeleton, ct: Volume, arterial_hu: float, venous_hu: float) -> np.ndarray:
    """From 1 for a node as dense as the arteries to -1 for one like the veins; 0 if the two are much alike."""
    if abs(arterial_hu - venous_hu) < MIN_CONTRAST_HU:
        return np.zeros(len(tree.radii))
    around = values_at(ct, tree.points + np.vstack([np.eye(3), -np.eye(3)])[:, None])
    brightness = (2 * around.mean(axis=0) - arterial_hu - venous_hu) / abs(arterial_hu - venous_hu)
    # Blur dims a thin vessel, and a calcified node or the vena cava outshines both kinds.
    brightness *= (np.abs(brightness) < 2) & ((brightness > 0) | (tree.radii > 3.5) & (around.min(axis=0) > 0))
    return np.sign(arterial_hu - venous_hu) * brightness.clip(-1, 1)


def _beside_bronchus(vessels: VesselTree, nodes: KDTree, directions: np.ndarray, bronchi: Skeleton) -> np.ndarray:
    """Each stretch of bronchus casts one vote, shared among the vessels that run close and parallel to it."""
    tree, calibres, _ = vessels
    small = bronchi.radii < MAX_BRONCHUS_RADIUS_MM
    distances, near = nodes.query(bronchi.points[small], k=list(range(1, min(40, nodes.n) + 1)))
    gaps = distances - bronchi.radii[small, None] - tree.radii[near]
    parallel = np.abs(np.einsum("ni,nki->nk", bronchi.directions()[small], directions[near]))
    fit = np.exp(-np.maximum(gaps - 1, 0) / 1.5) * np.clip((parallel - 0.7) / 0.25, 0, 1)
    fit = (fit * np.minimum(calibres[near] / 0.4, 1) ** 2) ** 2
    votes = 2 * fit / (fit.sum(axis=1, keepdims=True) + 0.1)
    return np.bincount(near.ravel(), votes.ravel(), nodes.n)


def _beside_lumen(vessels: VesselTree, directions: np.ndarray, lumens: Volume) -> np.ndarray:
    """How clearly a lumen runs alongside, ranked from -1 to 1 among vessels of the same calibre."""
    tree, calibres, _ = vessels
    around = spokes(directions)
    clearest = np.zeros(len(calibres))
    for gap_mm in (1.0, 2.5):
        ring = tree.points + (tree.radii[:, None] + gap_mm) * around
        along = [values_at(lumens, ring + step_mm * directions) for step_mm in (-2.5, 0, 2.5)]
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
    """What it costs a node to differ from its parent: less at a neck or a bend, where two vessels may only touch."""
    tree, calibres, _ = vessels
    necks = np.minimum(calibres / np.minimum(tree.forest.gather(calibres, np.maximum), 1), 1)
    behind, ahead = tree.chords(5)
    straight = np.clip(((unit(behind) * unit(ahead)).sum(axis=1) + 0.1) / 0.9, 0.15, 1)
    straight[~ahead.any(axis=1) | ~behind.any(axis=1)] = 1
    return CHANGE_COST * necks**3 * np.minimum(calibres / 0.5, 2) * straight


def _beliefs(tree: Forest, evidence: np.ndarray, change_costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log odds of each node by all that lies beyond it, and the best kinds, which on a tree are exact."""
    beyond = evidence.copy()
    for level in reversed(tree.levels):
        np.add.at(beyond, tree.parents[level], beyond[level].clip(-change_costs[level], change_costs[level]))
    decided = (np.abs(beyond) > change_costs) | (tree.parents < 0)
    return beyond, tree.inherit(np.where(beyond > 0, 1, -1) * decided)
