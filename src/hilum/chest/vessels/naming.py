"""Names arteries and veins after the segments that they serve."""

from collections import Counter
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from hilum.chest.geometry.forest import Forest
from hilum.chest.geometry.grid import values_at
from hilum.chest.geometry.skeleton import STEPS, NamedTree, Skeleton
from hilum.chest.vessels.joining import ARTERY, UNDETERMINED, VEIN
from hilum.core.specs import load_labels
from hilum.core.vectors import unit
from hilum.core.volume import Volume

MIN_KIND_SHARE = 0.15
MAX_TO_BRONCHUS_MM = 7.0
MIN_SEGMENT_SHARE = 0.75
"""A vessel is one segment's own from where this share of what lies beyond belongs to that segment."""
MIN_ALONG_BRONCHUS_MM = 5.0
MIN_DRAINED_MM, TWIG_MM = 25.0, 18.0
MIN_SUPPLIED_MM = 40.0
MIN_CROSSING_MM = 30.0
"""Of a branch that leaves one segment's vessel for another segment."""
MIN_INTERSEGMENTAL_MM, BORDER_MM = 60.0, 8.0
MIN_SIDE_SHARE, MIN_PAIR_SHARE = 0.15, 0.8
"""Of an intersegmental vein's branches, what each of its two segments holds, and both."""


def name_arteries(vessels: NamedTree, airways: NamedTree) -> NamedTree:
    """Gives each artery the name of the bronchus that it follows."""
    return _name(vessels, ARTERY, _bronchi_beside(vessels.skeleton, airways), MIN_ALONG_BRONCHUS_MM)


def name_great_veins(vessels: NamedTree, airways: NamedTree) -> NamedTree:
    """Where a superior or inferior vein is lacking, the vein to the atrium that drains most of its lobes is that."""
    tree, labels, lobes = vessels.skeleton, vessels.labels.copy(), airways.served("lobe")
    if not lobes.any():
        return vessels
    drained = lobes[lobes > 0][KDTree(airways.skeleton.points[lobes > 0]).query(tree.points, eps=1)[1]]
    roots = tree.forest.inherit((np.arange(len(labels)) + 1) * (tree.forest.parents < 0)) - 1
    for label in (one for one in vessels.spec if one.properties["kind"] == "vein" and "lobes" in one.properties):
        own = vessels.are("vein") & np.isin(
            drained, [load_labels("lobes")[name].value for name in label.properties["lobes"]]
        )
        if label.value in labels or "common" in label.name or not own.any():
            continue
        holds = roots == np.bincount(roots[own]).argmax()
        if (holds & own).sum() > max(MIN_SEGMENT_SHARE * holds.sum(), own.sum() / 2):
            labels[holds & (labels == vessels.spec[f"{label.properties['laterality']} pulmonary vein"].value)] = (
                label.value
            )
    return replace(vessels, labels=labels)


def _bronchi_beside(tree: Skeleton, airways: NamedTree) -> np.ndarray:
    """For each node, the segment whose bronchus runs beside it, or 0."""
    nearest = KDTree(airways.skeleton.points).query(tree.points, distance_upper_bound=MAX_TO_BRONCHUS_MM)[1]
    return np.append(airways.served("segment"), 0)[nearest]


def name_lone_arteries(vessels: NamedTree, airways: NamedTree, grounds: np.ndarray, wanted: list[int]) -> NamedTree:
    """Names the arteries that follow no named bronchus and spread in the ground of a `wanted` segment.

    `grounds` gives the segment that each node seems to lie in, or 0.
    """
    tree = vessels.skeleton
    arteries = vessels.are("artery")
    lone = (vessels.labels == ARTERY) & ~tree.forest.gather(
        arteries & (_bronchi_beside(tree, airways) > 0), np.logical_or
    )
    named = _name(replace(vessels, labels=np.where(lone, ARTERY, UNDETERMINED)), ARTERY, grounds, MIN_SUPPLIED_MM)
    return _adopt(vessels, named, wanted)


def keep_guided(vessels: NamedTree, airways: NamedTree, lobes: Volume) -> tuple[NamedTree, str | None]:
    """Leaves a lobe's vessels undetermined, and says so, if its bronchi were not found or nearly all are of one kind.

    Arteries and veins touch too often for their connections alone to tell them apart.
    """
    seen, places = airways.points_by("lobe"), values_at(lobes, vessels.skeleton.points)
    arteries, veins = (np.bincount(places, vessels.are(kind), 256) for kind in ("artery", "vein"))
    uneven = np.minimum(arteries, veins) < MIN_KIND_SHARE * (arteries + veins)
    others = [
        lobe for lobe in load_labels("lobes") if lobe.value in places and (lobe.value not in seen or uneven[lobe.value])
    ]
    lost = np.isin(places, [lobe.value for lobe in others]) | (not seen)
    names = ", ".join(lobe.name for lobe in others) or "both lungs"
    reason = f"{names}: arteries and veins could not be told apart" if lost.any() else None
    return replace(vessels, labels=np.where(lost, UNDETERMINED, vessels.labels).astype(np.uint8)), reason


def name_veins(vessels: NamedTree, segments: Volume, wanted: list[int]) -> NamedTree:
    """Names the veins that drain a `wanted` segment, or run between it and another."""
    drained = values_at(segments, vessels.skeleton.points)
    named = _adopt(vessels, _name(vessels, VEIN, drained, MIN_DRAINED_MM), wanted)
    between = _intersegmental(vessels, segments, drained, wanted)
    tree, is_vein = vessels.skeleton, vessels.labels == VEIN
    # What an intersegmental vein drains into is no segment's own. Twigs of either go with it.
    shared = tree.forest.gather(between > 0, np.logical_or) & is_vein
    is_twig = tree.forest.spread(~shared & shared[tree.forest.upstream] & (tree.reach < TWIG_MM), np.logical_or)
    holders = tree.forest.inherit(np.where(between > 0, between, VEIN * shared))
    labels = np.where(is_vein & (holders > 0) & (shared | is_twig | (named.labels == VEIN)), holders, named.labels)
    return replace(vessels, labels=labels.astype(np.uint8))


def _intersegmental(vessels: NamedTree, segments: Volume, drained: np.ndarray, wanted: list[int]) -> np.ndarray:
    """The label of each node on the main course of a vein that drains two segments and runs near their border."""
    tree, spec, members = vessels.skeleton, load_labels("segments"), vessels.labels == VEIN
    _, lengths = _lengths_beyond(tree, members, drained)
    totals, labels = lengths.sum(axis=1), np.zeros(len(drained), int)
    candidates = np.flatnonzero(members & (totals >= MIN_INTERSEGMENTAL_MM) & (drained > 0))
    order = candidates[np.argsort(-totals[candidates], kind="stable")]
    around = values_at(segments, tree.points + BORDER_MM * unit(np.vstack([STEPS, -STEPS]))[:, None])
    for label in (label for label in vessels.spec if "between" in label.properties):
        first, *others = (spec[name].value for name in label.properties["between"])
        if first not in wanted or not set(others) & set(wanted):
            continue
        sides = np.array([lengths[order, first], lengths[order][:, others].sum(axis=1)]) / totals[order]
        near = (around == first).any(axis=0) & np.isin(around, others).any(axis=0)
        for node in order[(sides.min(axis=0) >= MIN_SIDE_SHARE) & (sides.sum(axis=0) >= MIN_PAIR_SHARE)]:
            if labels[node] or not near[node]:
                continue
            course = [node]
            while tree.onward[course[-1]] != course[-1]:
                course.append(tree.onward[course[-1]])
            low, high = label.properties.get("rise", (-1, 1))
            rise = unit(tree.points[course[-1]] - tree.points[node])[2]
            if (
                tree.steps[course][near[course]].sum() >= max(MIN_DRAINED_MM, tree.reach[node] / 2)
                and low <= rise <= high
            ):
                labels[course] = label.value
    return labels


def _adopt(vessels: NamedTree, named: NamedTree, segments: list[int]) -> NamedTree:
    """The vessels, with those names from `named` that belong to the segments."""
    labels = np.where(np.isin(named.served("segment"), segments), named.labels, vessels.labels)
    return replace(vessels, labels=labels.astype(np.uint8))


def vessel_volumes(vessels: NamedTree, lungs: Volume) -> dict[str, float]:
    """Millilitres of each kind inside the lungs."""
    tree = vessels.skeleton
    inside = lungs.array.ravel()[tree.graph.voxels] > 0
    voxels = np.bincount(vessels.labels[tree.owners[inside]], minlength=256)
    counts = Counter[str]()
    for label in vessels.spec:
        counts[label.properties["kind"]] += int(voxels[label.value])
    return {kind: round(count * tree.graph.geometry.voxel_ml, 1) for kind, count in counts.items() if voxels.any()}


def _lengths_beyond(tree: Skeleton, members: np.ndarray, votes: np.ndarray) -> tuple[Forest, np.ndarray]:
    """The trees of the `members`, and the millimetres of them beyond each node that vote for each segment."""
    forest = Forest(np.where(members & members[tree.forest.upstream], tree.forest.parents, -1))
    lengths = np.zeros((len(votes), len(load_labels("segments")) + 1), np.float32)
    lengths[np.arange(len(votes)), votes] = tree.steps * members * (votes > 0)
    return forest, forest.gather(lengths)


def _name(vessels: NamedTree, kind: int, votes: np.ndarray, min_length_mm: float) -> NamedTree:
    """Names each branch of one kind after the segment that the nodes beyond it mostly vote for."""
    forest, lengths = _lengths_beyond(vessels.skeleton, vessels.labels == kind, votes)
    longest = lengths.max(axis=1)
    pure = (longest >= MIN_SEGMENT_SHARE * lengths.sum(axis=1)) & (longest >= min_length_mm)
    first = pure & ~(forest.spread(pure, np.logical_or)[forest.upstream] & (forest.parents >= 0))
    owners = forest.inherit(lengths.argmax(axis=1) * (first | pure & (longest >= MIN_CROSSING_MM)))
    key = vessels.spec[kind].properties["kind"]
    # A group's vessels have no name of their own.
    names = [segment.properties.get(key, kind) for segment in load_labels("segments")]
    values = np.array([0, *(vessels.spec[name].value for name in names)], np.uint8)
    return replace(vessels, labels=np.where(owners > 0, values[owners], vessels.labels))
