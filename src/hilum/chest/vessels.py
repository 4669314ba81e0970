"""Labels the vessels: artery or vein, and then the segment that each one serves."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from hilum.chest.artery_vein import arterial_odds
from hilum.chest.forest import Forest
from hilum.chest.grid import values_at
from hilum.chest.named_tree import NamedTree
from hilum.chest.skeleton import Skeleton
from hilum.chest.vessel_tree import trace_vessels
from hilum.core.specs import load_labels
from hilum.core.volume import Volume

UNDETERMINED, ARTERY, VEIN = 1, 2, 3
MIN_ODDS = 1.0
GUIDED_MM = 70.0
"""Further than this from every segmental bronchus, nothing tells which of two interlaced trees is the artery."""
ESCORT_MM = 7.0
PURITY = 0.75
"""A vessel is one segment's own from where this share of what lies beyond belongs to that segment."""
MIN_ESCORT_MM = 5.0
MIN_DRAINED_MM = 25.0


def find_vessels(mask: np.ndarray, blurred: Volume, lungs: Volume, airways: NamedTree, walls: Volume) -> NamedTree:
    """Arteries and veins; arteries carry the name of the bronchus that they follow."""
    bronchi, spec = airways.skeleton, load_labels("vessels")
    if not mask.any():
        return NamedTree(Skeleton.empty(lungs.geometry), np.zeros(0, np.uint8), spec)
    middle = lungs.geometry.to_patient([np.array(mask.shape) / 2])
    traced = trace_vessels(mask, blurred, lungs.array > 0, np.concatenate([middle, bronchi.points[bronchi.radii > 2.5]]))
    tree, segments = traced.skeleton, airways.served("segment")
    kinds = np.full(len(tree.points), UNDETERMINED, np.uint8)
    if not segments.any():
        return NamedTree(tree, kinds, spec)

    odds = arterial_odds(traced, bronchi, walls)
    guides = bronchi.points[segments > 0]
    guided = np.isfinite(KDTree(guides).query(tree.points, distance_upper_bound=GUIDED_MM)[0])
    guided = tree.forest.spread(guided, np.logical_or) & np.isin(values_at(lungs, tree.points), values_at(lungs, guides))
    kinds[guided & (odds >= MIN_ODDS)], kinds[guided & (odds <= -MIN_ODDS)] = ARTERY, VEIN
    nearest = KDTree(bronchi.points).query(tree.points, distance_upper_bound=ESCORT_MM)[1]
    return _name(NamedTree(tree, kinds, spec), ARTERY, np.append(segments, 0)[nearest], MIN_ESCORT_MM)


def name_veins(vessels: NamedTree, segments: Volume) -> NamedTree:
    """Gives veins the name of the segment that they drain. One that runs between two segments keeps none."""
    return _name(vessels, VEIN, values_at(segments, vessels.skeleton.points), MIN_DRAINED_MM)


def vessel_volumes(vessels: NamedTree) -> dict[str, float]:
    """Millilitres of each kind."""
    tree = vessels.skeleton
    counts = np.bincount(vessels.labels[tree.owners], minlength=256)
    return {
        kind: round(sum(int(counts[label.value]) for label in vessels.spec if label.properties["kind"] == kind) * tree.graph.geometry.voxel_ml, 1)
        for kind in ("artery", "vein", "undetermined")
        if counts.any()
    }


def _name(vessels: NamedTree, kind: int, votes: np.ndarray, min_length_mm: float) -> NamedTree:
    """Names each branch of one kind after the segment that the nodes beyond it mostly vote for."""
    tree, members, segments = vessels.skeleton, vessels.labels == kind, load_labels("segments")
    forest = Forest(np.where(members & members[tree.forest.upstream], tree.forest.parents, -1))
    lengths = np.zeros((len(votes), len(segments) + 1))
    lengths[np.arange(len(votes)), votes] = tree.steps * members * (votes > 0)
    lengths = forest.gather(lengths)
    longest = lengths.max(axis=1)
    pure = (longest >= PURITY * lengths.sum(axis=1)) & (longest >= min_length_mm)
    owners = forest.inherit(lengths.argmax(axis=1) * pure)
    key = vessels.spec[kind].properties["kind"]
    values = np.array([0, *(vessels.spec[segment.properties[key]].value for segment in segments)], np.uint8)
    return replace(vessels, labels=np.where(owners > 0, values[owners], vessels.labels))
