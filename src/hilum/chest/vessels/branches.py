"""What a surgeon asks of the vessels, from their named tree alone: it may be Hilum's, or one that a user corrected."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hilum.chest.geometry.filters import depths
from hilum.chest.geometry.skeleton import NamedTree, Skeleton, VoxelGraph
from hilum.chest.vessels.variants import find_variants
from hilum.core.chest.vessels import VesselBranch
from hilum.core.specs import Label, load_labels
from hilum.core.volume import Volume

MIN_BRANCH_MM = 8.0
STUMP_NODES = 7
RENAMING_COST = 1000


class VesselFacts(NamedTuple):
    """The fields of `Findings` by these names."""

    vessel_branches: tuple[VesselBranch, ...]
    vessel_variants: tuple[str, ...]
    vessel_stops: tuple[str, ...]


def vessel_facts(vessels: NamedTree, airways: NamedTree) -> VesselFacts:
    found = named_branches(vessels)
    branches = tuple(found.values())
    return VesselFacts(branches, tuple(dict.fromkeys(find_variants(vessels, airways, found))), tuple(_stops(branches)))


def trace_vessel_map(labels: Volume) -> NamedTree:
    """The tree of a bare label map, from the heart outwards. Arteries and veins stay apart where they touch."""
    spec, graph = load_labels("vessels"), VoxelGraph.of(labels.array > 0, labels.geometry)
    values, kinds = labels.array.ravel()[graph.voxels], np.zeros(256, int)
    for label in spec:
        kinds[label.value] = list(spec.structure.kinds).index(label.properties["kind"])
    graph, radii = graph.split_by(kinds[values]), depths(labels.array > 0).ravel()[graph.voxels].astype(float)
    # A piece starts at the front of the trunk, else in a great vessel, as near to the middle of the chest as it gets.
    off_centre = np.linalg.norm(graph.points - labels.geometry.corners.mean(axis=0), axis=1) - 2 * radii
    is_central = np.isin(values, [label.value for label in spec if "central" in label.properties])
    ahead = np.where(values == spec["pulmonary trunk"].value, graph.points[:, 1] - 2 * radii, np.inf)
    order = np.lexsort((off_centre, ~is_central, ahead))
    is_great_vein = is_central & (kinds[values] == kinds[spec["pulmonary vein"].value])
    pieces = np.where(is_great_vein, -1 - graph.split_by(values).components(), graph.components())
    roots = order[np.unique(pieces[order], return_index=True)[1]]
    roots = roots[is_great_vein[roots] | ~np.isin(pieces[roots], graph.components()[is_great_vein])]
    # Ways keep to the middle of a vessel, and to one name for as long as they can.
    renamed = values[graph.first] != values[graph.second]
    _, paths = replace(graph, lengths=graph.lengths * (1 + RENAMING_COST * renamed)).shortest_paths(roots, radii**-4)
    is_long = paths.best_path(np.ones(len(paths))) >= 4 + 2.5 * radii
    central = paths.gather(is_long | (paths.parents < 0), np.logical_or)
    owners = paths.inherit(np.cumsum(central) * central) - 1
    skeleton = Skeleton(paths.subset(central), graph.points[central], radii[central], graph, owners)
    return NamedTree(skeleton, values[central], spec)


def named_branches(vessels: NamedTree) -> dict[int, VesselBranch]:
    """By their first node, parents first: the named vessels, and the stems that they share."""
    tree, labels = vessels.skeleton, {label.value: label for label in vessels.spec}
    values = vessels.labels.tolist()
    kinds = np.array([labels[value].properties["kind"] for value in values], str)
    parents = np.where(kinds == kinds[tree.forest.upstream], tree.forest.parents, -1).tolist()
    beyond: dict[int, set[int]] = defaultdict(set)
    firsts = set()
    for node in np.flatnonzero(tree.reach >= MIN_BRANCH_MM).tolist():
        if _is_named(labels[values[node]]) and (parents[node] < 0 or values[parents[node]] != values[node]):
            firsts.add(node)
            upstream = node
            while upstream >= 0:
                beyond[upstream].add(values[node])
                upstream = parents[upstream]
    levels = tree.forest.spread(np.ones(len(values), int))
    found: dict[int, VesselBranch] = {}
    holders: dict[int, int] = {}
    for node in sorted(beyond, key=lambda node: levels[node]):
        label, parent = labels[values[node]], parents[node]
        members = [labels[value] for value in sorted(beyond[node])]
        is_stem = not _is_named(label) and (
            parent < 0 or _is_named(labels[values[parent]]) or _stem_name(members) != found[holders[parent]].name
        )
        if node not in firsts and not is_stem:
            if parent in holders:
                holders[node] = holders[parent]
            continue
        holders[node], holder = node, holders.get(parent)
        served = {name for one in members for name in _segments(one)}
        found[node] = VesselBranch(
            _stem_name(members) if is_stem else label.name,
            label.properties["kind"],
            None if holder is None else found[holder].name,
            None if holder is None else list(found).index(holder),
            *_stump(tree, node, is_central="central" in label.properties),
            tuple(one.name for one in load_labels("segments") if one.name in served),
            "between" in label.properties,
            "central" in label.properties,
        )
    # No vessel is thinner than its branch: where it measures so, its centreline runs close to its wall.
    nodes = list(found)
    for node in reversed(nodes):
        if (index := found[node].parent_index) is not None and found[node].diameter_mm > found[
            nodes[index]
        ].diameter_mm:
            found[nodes[index]] = replace(found[nodes[index]], diameter_mm=found[node].diameter_mm)
    return found


def _is_named(label: Label) -> bool:
    return bool(label.properties.keys() & {"segment", "between", "central"})


def _segments(label: Label) -> list[str]:
    return label.properties.get("between") or ([label.properties["segment"]] if "segment" in label.properties else [])


def _stem_name(members: list[Label]) -> str:
    """Such as "right A9+A10 stem"."""
    spec, kind = load_labels("segments"), members[0].properties["kind"]
    owners = sorted({spec[own[0]].value for one in members if (own := _segments(one))})
    if not owners:
        return f"pulmonary {kind}"
    first, *others = (spec[value].properties[kind] for value in owners)
    return "+".join([first, *(name.split()[1] for name in others)]) + " stem"


def _stump(tree: Skeleton, node: int, *, is_central: bool) -> tuple[tuple[float, float, float], float]:
    """The first point of a branch that lies outside its parent, and its diameter there."""
    fork = tree.forest.upstream[node]
    if tree.onward[fork] != node or is_central:
        while np.linalg.norm(tree.points[node] - tree.points[fork]) < tree.radii[fork] and tree.onward[node] != node:
            node = tree.onward[node]
    nodes = [node]
    for _ in range(STUMP_NODES - 1):
        nodes.append(tree.onward[nodes[-1]])
    x, y, z = tree.points[node].round(1).tolist()
    return (x, y, z), round(2 * float(np.median(tree.radii[nodes])), 1)


def _stops(branches: tuple[VesselBranch, ...]) -> Iterator[str]:
    """A sentence for each kind of tree that was not followed to the heart."""
    roots = [one for one in branches if one.parent is None and one.segments]
    if names := [one.name for one in roots if one.kind == "artery" and one.central and one.name != "pulmonary trunk"]:
        yield f"Not followed to the pulmonary trunk: the {' and the '.join(dict.fromkeys(names))}."
    for kind in ("artery", "vein"):
        if names := [one.name for one in roots if one.kind == kind and not one.central]:
            yield f"Not followed to a great {kind}: {', '.join(dict.fromkeys(names))}."
