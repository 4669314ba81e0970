"""Gives arteries the name of the bronchus that they follow, and veins that of the segment that they drain."""

import numpy as np
from scipy.spatial import KDTree

from hilum.chest.forest import Forest
from hilum.chest.skeleton import Skeleton

ESCORT_MM = 7.0
PURITY = 0.75
"""A vessel is one segment's own from where this share of what lies beyond belongs to that segment."""
MIN_ESCORT_MM = 5.0
MIN_DRAINED_MM = 25.0


def name_arteries(tree: Skeleton, arteries: np.ndarray, bronchi: Skeleton, bronchus_segments: np.ndarray) -> np.ndarray:
    """The segment of each node, or 0, given which nodes are `arteries` and the segment of each bronchial node."""
    distances, nearest = KDTree(bronchi.points).query(tree.points, distance_upper_bound=ESCORT_MM)
    followed = np.append(bronchus_segments, 0)[nearest]
    return _owners(tree, arteries, followed * np.isfinite(distances), MIN_ESCORT_MM)


def name_veins(tree: Skeleton, veins: np.ndarray, segments: np.ndarray) -> np.ndarray:
    """The segment of each node, or 0, given which nodes are `veins` and the segment that each lies in."""
    return _owners(tree, veins, segments, MIN_DRAINED_MM)


def _owners(tree: Skeleton, members: np.ndarray, votes: np.ndarray, min_length_mm: float) -> np.ndarray:
    forest = Forest(np.where(members & members[tree.forest.upstream], tree.forest.parents, -1))
    lengths = np.zeros((len(votes), votes.max() + 1), np.float32)
    lengths[np.arange(len(votes)), votes] = tree.steps * members * (votes > 0)
    lengths = forest.gather(lengths)
    longest = lengths.max(axis=1)
    pure = (longest >= PURITY * lengths.sum(axis=1)) & (longest >= min_length_mm)
    return forest.inherit(lengths.argmax(axis=1) * pure).astype(np.uint8)
