"""The variants of the vessels that change an operation. Each needs a sizeable vessel that was followed to its end."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from hilum.chest.geometry.skeleton import NamedTree
from hilum.core.chest.vessels import VesselBranch
from hilum.core.specs import load_labels

MIN_DIAMETER_MM = 3.0
MIN_LENGTH_MM = 150.0
"""Of all the branches of a variant vessel."""
MIN_WAY_MM = 2.5
"""A way that narrows to less than this width may be a false join."""
BESIDE_MM = 12.0


def find_variants(vessels: NamedTree, airways: NamedTree, branches: dict[int, VesselBranch]) -> Iterator[str]:
    """A sentence for each; `branches` are by their first node."""
    tree, listed = vessels.skeleton, list(branches.values())
    lengths = tree.forest.gather(tree.steps)
    is_central = np.isin(vessels.labels, [label.value for label in vessels.spec if "central" in label.properties])

    def ways_in(
        kind: str, segments: set[str], least_mm: float = MIN_WAY_MM
    ) -> Iterator[tuple[list[VesselBranch], np.ndarray]]:
        """For each sizeable vessel of these segments alone, all that lie upstream, and its way from the heart."""
        for node, one in branches.items():
            upstream = [one]
            while (parent := upstream[-1].parent_index) is not None:
                upstream.append(listed[parent])
            own = [bool(each.segments) and set(each.segments) <= segments and not each.central for each in upstream]
            is_sizeable = one.diameter_mm >= MIN_DIAMETER_MM and lengths[node] >= MIN_LENGTH_MM
            if one.kind == kind and own[0] and not any(own[1:]) and is_sizeable and upstream[-1].central:
                trunk = tree.forest.gather(np.arange(len(lengths)) == node, np.logical_or)
                for _ in range(22):
                    trunk[node := tree.onward[node]] = True
                if 2 * tree.radii[trunk & ~is_central].min() >= least_mm:
                    yield upstream[1:], tree.points[trunk]

    lingula = set(load_labels("segments")["lingula"].properties["members"])
    has_own_vein = any(True for _ in ways_in("vein", lingula, least_mm=0))
    for upstream, way in ways_in("artery", lingula):
        names = [one.name for one in upstream]
        is_early = "left pulmonary artery" in names and "left interlobar artery" not in names
        if has_own_vein and is_early and _passes(way, airways, "left upper lobe bronchus", side=-1):
            yield "A mediastinal lingular artery runs in front of the left upper lobe bronchus."
    if any(one.name == "left common pulmonary vein" for one in listed):
        yield "The left pulmonary veins form a common trunk: dividing it would leave the other lobe without a vein."
    for upstream, _ in ways_in("vein", _segments_in("right middle lobe")):
        lower = _segments_in("right lower lobe")
        if any(one.name == "right inferior pulmonary vein" and lower & set(one.segments) for one in upstream):
            yield "A vein of the middle lobe joins the right inferior pulmonary vein."
    for _, way in ways_in("vein", _segments_in("right upper lobe")):
        if _passes(way, airways, "bronchus intermedius", side=1):
            yield "A vein of the right upper lobe runs behind the bronchus intermedius."


def _segments_in(lobe: str) -> set[str]:
    return {one.name for one in load_labels("segments") if one.properties["lobe"] == lobe}


def _passes(way: np.ndarray, airways: NamedTree, bronchus: str, side: int) -> bool:
    """Whether a way runs close behind (1) or in front of (-1) a bronchus, and never on its other side."""
    axis = airways.skeleton.points[airways.labels == airways.spec[bronchus].value]
    if not len(axis):
        return False
    distances, nearest = KDTree(axis).query(way)
    near = distances < BESIDE_MM
    backwards = side * (way[near] - axis[nearest[near]])[:, 1] / np.maximum(distances[near], 1)
    return bool((backwards > 0.7).sum() >= 5 and not (backwards < -0.5).any())
