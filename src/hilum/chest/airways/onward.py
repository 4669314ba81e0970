"""Where bronchi go beyond the point at which the scan loses them."""

import numpy as np

from hilum.chest.geometry.grid import values_at
from hilum.chest.geometry.skeleton import Skeleton
from hilum.core.vectors import unit
from hilum.core.volume import Volume

FARTHEST_MM = 90


def ways_onward(tree: Skeleton, nodes: np.ndarray, mask: Volume, step_mm: float, shortest_mm: float = 0) -> np.ndarray:
    """(N, 3) points from each tip of a bronchus to the surface of `mask`.

    A way leads between the tip's own direction and that from the bronchus's start, if that is `shortest_mm` away.
    """
    origin = tree.points[tree.forest.upstream[nodes[tree.reach[nodes].argmax()]]]
    tips = np.setdiff1d(nodes, tree.forest.parents[nodes])
    tips = tips[np.linalg.norm(tree.points[tips] - origin, axis=1) >= shortest_mm]
    directions = unit(unit(tree.points[tips] - origin) + unit(tree.chords(6)[0][tips]))
    rays = tree.points[tips] + np.arange(step_mm, FARTHEST_MM, step_mm)[:, None, None] * directions
    return rays[np.logical_and.accumulate(values_at(mask, rays))]
