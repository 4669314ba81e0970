"""Joins each artery to a great artery and each vein to a great vein or the atrium, through vessels of its own kind."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from hilum.chest.geometry.chain import Chain
from hilum.chest.geometry.forest import Forest
from hilum.chest.geometry.skeleton import NamedTree, Skeleton
from hilum.chest.vessels.tracing import ATRIUM, Blood
from hilum.core.specs import load_labels

UNDETERMINED, ARTERY, VEIN = 1, 2, 3
CALIBRE_POWER = 6
CROSSING_COST = 1000.0
UNCLAIMED_SHARE = 0.6
MAX_CROSSING = 12
"""Voxels in a row that a vessel may share with one of the other kind."""
MIN_LOOSE_NODES = 70
"""A tree that reaches no great vessel keeps the kind that the airways give it only if it is this large."""
MAX_SWAPPED_VOXELS = 600
MOUTH_NODES, BESIDE_VEIN_MM = 5, 5.0
OVAL_MM = 3.8


class Lines(NamedTuple):
    """Centrelines as positions among the blood's voxels; `crossing` are those inside a vessel of the other kind."""

    forest: Forest
    voxels: np.ndarray
    labels: np.ndarray
    crossing: np.ndarray


def join_vessels(blood: Blood, kinds: np.ndarray, chain: Chain) -> NamedTree:
    """`kinds` has 1 for each voxel that seems to be artery, -1 for vein, and else 0; `chain` is the great vessels."""
    balls, clearance = _nearest_balls(blood, chain)
    signs = np.append(np.where(np.char.endswith(chain.names, "vein"), -1, 1), 0)
    kinds = np.where(blood.anchors != 0, blood.anchors, np.where(clearance < 0, signs[balls], kinds))
    paths = {kind: _paths(blood, kinds, kind) for kind in (1, -1)}
    kinds = np.where(_stranded(blood, paths[1], kinds, 1) | _stranded(blood, paths[-1], kinds, -1), -kinds, kinds)
    arteries, veins = (_lines(blood, paths[kind], kinds, kind) for kind in (1, -1))
    lines = Lines(arteries.forest + veins.forest, *map(np.concatenate, zip(arteries[1:], veins[1:], strict=True)))
    return _assembled(blood, lines, chain, balls, clearance)


def _nearest_balls(blood: Blood, chain: Chain) -> tuple[np.ndarray, np.ndarray]:
    """For each voxel the ball that it lies deepest in, or -1; and how far outside that ball it lies."""
    balls, clearance = np.full(len(blood.bulk), -1), np.full(len(blood.bulk), OVAL_MM)
    wide = np.flatnonzero(blood.bulk > 0.3)
    voxels = KDTree(blood.graph.points[wide], leafsize=64, balanced_tree=False, compact_nodes=False)
    for ball, (point, radius) in enumerate(zip(chain.points, chain.radii, strict=True)):
        near = wide[voxels.query_ball_point(point, radius + OVAL_MM, return_sorted=False)]
        outside = np.linalg.norm(blood.graph.points[near] - point, axis=1) - radius
        nearer = outside < clearance[near]
        balls[near[nearer]], clearance[near[nearer]] = ball, outside[nearer]
    return balls, clearance


def _paths(blood: Blood, kinds: np.ndarray, kind: int) -> Forest:
    """The ways from one kind's great vessels to every voxel."""
    costs = blood.calibres**-CALIBRE_POWER
    costs = costs * np.where(kinds == -kind, 3, 1) + CROSSING_COST * _foreign(blood, kinds, kind)
    return blood.graph.shortest_paths(blood.roots(blood.anchors == kind), costs)[1]


def _foreign(blood: Blood, kinds: np.ndarray, kind: int) -> np.ndarray:
    """1 in the other kind, and less in bulky tissue that no vessel has claimed."""
    return (kinds == -kind) + UNCLAIMED_SHARE * ((kinds == 0) & (blood.bulk > 0.4))


def _strayed(paths: Forest, foreign: np.ndarray) -> np.ndarray:
    """Where a way has run through foreign voxels for too long to be merely crossing them."""
    count = paths.spread(foreign)
    return count - paths.spread(count * (foreign == 0), np.maximum) > MAX_CROSSING


def _stranded(blood: Blood, paths: Forest, kinds: np.ndarray, kind: int) -> np.ndarray:
    """The small branches that their own kind cannot reach. They belong to the vessel that they hang on."""
    own, strayed = kinds == kind, _strayed(paths, _foreign(blood, kinds, kind))
    starts = strayed[paths.upstream] & ~strayed
    pieces = paths.inherit(np.cumsum(starts) * starts) * own
    return (pieces > 0) & (np.bincount(pieces)[pieces] < MAX_SWAPPED_VOXELS)


def _lines(blood: Blood, paths: Forest, kinds: np.ndarray, kind: int) -> Lines:
    voxels = np.flatnonzero(central := blood.centrelines(paths, blood.in_tube & (kinds == kind)))
    forest, own = paths.subset(central), kinds[voxels] == kind
    forest = Forest(
        np.where(_strayed(forest, _foreign(blood, kinds, kind)[voxels])[forest.upstream], -1, forest.parents)
    )
    kept = forest.spread(own, np.logical_or) & forest.gather(own & blood.in_tube[voxels], np.logical_or)
    forest, voxels = forest.subset(kept), voxels[kept]
    is_sure = (blood.anchors[voxels] == kind) | (forest.gather(np.ones(len(forest))) >= MIN_LOOSE_NODES)
    labels = np.where(forest.spread(is_sure, np.logical_or), ARTERY if kind == 1 else VEIN, UNDETERMINED)
    return Lines(forest, voxels, labels, kinds[voxels] == -kind)


def _sources(blood: Blood, lines: Lines, chain: Chain) -> np.ndarray:
    """For each node the source of its tree. A vein that meets the atrium beside a great vein is taken to join that."""
    roots = lines.forest.roots
    sources = np.zeros(len(lines.forest), int)
    sources[roots] = blood.sources[lines.voxels[roots]]
    if (veins := np.flatnonzero(np.char.endswith(chain.names, "vein"))).size:
        roots = roots[sources[roots] == ATRIUM]
        gaps = cdist(blood.graph.points[lines.voxels[roots]], chain.points[veins]) - chain.radii[veins]
        sources[roots] = np.where(gaps.min(axis=1) < BESIDE_VEIN_MM, veins[gaps.argmin(axis=1)] + 1, ATRIUM)
    return lines.forest.inherit(sources)


def _labels(blood: Blood, lines: Lines, chain: Chain, sources: np.ndarray, clearance: np.ndarray) -> np.ndarray:
    """A line has the name of its great vessel until it leaves it."""
    forest, voxels, labels, crossing = lines
    inside = forest.spread((sources > 0) & (clearance[voxels] < 1) & ~crossing, np.logical_and)
    labels = np.where(inside, np.append(0, _values(chain))[sources.clip(0)], labels)
    if (mouths := (sources == ATRIUM) & (forest.spread(np.ones(len(forest))) <= MOUTH_NODES)).any():
        spec, across = load_labels("vessels"), blood.graph.points[:, 0]
        is_left = (
            forest.inherit((1 + (across[voxels] > across[blood.sources == ATRIUM].mean())) * (forest.parents < 0)) > 1
        )
        labels[mouths] = np.where(
            is_left[mouths], spec["left pulmonary vein"].value, spec["right pulmonary vein"].value
        )
    return labels


def _values(chain: Chain) -> np.ndarray:
    spec = load_labels("vessels")
    return np.array([spec[name].value for name in chain.names.tolist()], int)


def _assembled(blood: Blood, lines: Lines, chain: Chain, balls: np.ndarray, clearance: np.ndarray) -> NamedTree:
    """One tree of the balls and the lines. A ball from which no vessel of the lungs comes is left out."""
    count, points, radii = len(chain.radii), blood.graph.points[lines.voxels], blood.radii(lines.voxels, lines.forest)
    parents, sources = (chain.forest + lines.forest).parents, _sources(blood, lines, chain)
    parents[count + lines.forest.roots] = np.maximum(sources[lines.forest.roots] - 1, -1)
    forest = Forest(parents)
    used = forest.gather(np.arange(len(forest)) >= count, np.logical_or)

    radii = np.minimum(radii, lines.forest.gather(radii * ~lines.crossing, np.maximum))
    owners, beyond = blood.owners(points, np.where(lines.crossing, -3, radii))
    owners[owners >= 0] += count
    # A great vessel is seldom round, so a ball also takes the blood nearby that gets shallower away from it.
    in_ball = (clearance < 1.2) | (blood.depth > 0) & (clearance + blood.depth < OVAL_MM)
    in_ball &= (balls >= 0) & used[balls] & ((owners < 0) | (clearance < np.maximum(beyond, -1) + 1))
    owners[in_ball] = balls[in_ball]
    owners[blood.sources == ATRIUM] = -1
    for nodes in (~lines.crossing, lines.crossing):
        owners[lines.voxels[nodes]] = count + np.flatnonzero(nodes)

    points, radii = np.concatenate([chain.points, points]), np.concatenate([chain.radii + 1, radii])
    owners, graph = (np.cumsum(used) - 1)[owners[owners >= 0]], blood.graph.subset(owners >= 0)
    labels = np.concatenate([_values(chain), _labels(blood, lines, chain, sources, clearance)])[used].astype(np.uint8)
    return NamedTree(
        Skeleton(forest.subset(used), points[used], radii[used], graph, owners), labels, load_labels("vessels")
    )
