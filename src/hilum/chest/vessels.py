"""Labels the vessels: artery or vein, and then the segment that each one serves."""

from collections import Counter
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
MIN_ODDS = 1.5
HILAR_RADIUS_MM = 2.5
MAX_TO_BRONCHUS_MM = 7.0
MIN_SEGMENT_SHARE = 0.75
"""A vessel is one segment's own from where this share of what lies beyond belongs to that segment."""
MIN_ALONG_BRONCHUS_MM = 5.0
MIN_DRAINED_MM = 25.0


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
    nearest = KDTree(bronchi.points).query(tree.points, distance_upper_bound=MAX_TO_BRONCHUS_MM)[1]
    return _name(NamedTree(tree, kinds, spec), ARTERY, np.append(segments, 0)[nearest], MIN_ALONG_BRONCHUS_MM)


def keep_guided(vessels: NamedTree, airways: NamedTree, lobes: Volume) -> tuple[NamedTree, str | None]:
    """Leaves vessels undetermined, and says so, outside the lobes that show half of their segmental bronchi.

    Elsewhere two interlaced trees can still be told apart, but nothing tells which of them is the artery.
    """
    seen = airways.points_by("segment")
    guided = [
        lobe
        for lobe in load_labels("lobes")
        if np.mean([one.value in seen for one in load_labels("segments") if one.properties["lobe"] == lobe.name]) >= 0.5
    ]
    kept = np.isin(values_at(lobes, vessels.skeleton.points), [lobe.value for lobe in guided])
    others = [lobe.name for lobe in load_labels("lobes") if lobe not in guided or not (lobes.array == lobe.value).any()]
    reason = f"{', '.join(others)}: too little shows to tell arteries from veins" if others and not kept.all() else None
    return replace(vessels, labels=np.where(kept, vessels.labels, UNDETERMINED).astype(np.uint8)), reason


def name_veins(vessels: NamedTree, segments: Volume) -> NamedTree:
    """Gives veins the name of the segment that they drain. One that runs between two segments keeps none."""
    return _name(vessels, VEIN, values_at(segments, vessels.skeleton.points), MIN_DRAINED_MM)


def vessel_volumes(vessels: NamedTree) -> dict[str, float]:
    """Millilitres of each kind."""
    tree = vessels.skeleton
    voxels = np.bincount(vessels.labels[tree.owners], minlength=256)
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
    values = np.array([0, *(vessels.spec[segment.properties[key]].value for segment in segments)], np.uint8)
    return replace(vessels, labels=np.where(owners > 0, values[owners], vessels.labels))
