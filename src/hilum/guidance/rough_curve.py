"""The rough cutting curve: the ridge of the network's curve evidence."""

import cv2
import numpy as np
from skimage.graph import MCP_Geometric

from hilum.guidance.polylines import smooth, values_at

LOYALTY = 2.0  # how much more evidence a rival needs to take over from the curve being shown


def trace_rough_curve(evidence: np.ndarray, threshold: float, previous: np.ndarray | None = None) -> np.ndarray | None:
    """Follow the strongest connected stretch of evidence from end to end.

    Args:
        evidence: (height, width) from 0 to 1.
        threshold: Weaker pixels belong to no stretch.
        previous: The curve of the frame before, whose stretch is preferred.

    Returns:
        (n, 2) x, y with pixel centres at whole numbers, or None if no pixel reaches the threshold.
    """
    strong = evidence >= threshold
    count, stretches, boxes, _ = cv2.connectedComponentsWithStats(strong.view(np.uint8))
    if count == 1:
        return None
    masses = np.bincount(stretches[strong], evidence[strong] ** 2, count)
    if previous is not None:
        masses[np.unique(values_at(stretches, previous))] *= LOYALTY
    strongest = masses[1:].argmax() + 1
    x, y, width, height = boxes[strongest, :4]
    window = np.s_[y : y + height, x : x + width]
    inside = stretches[window] == strongest

    # From anywhere in a stretch the farthest pixel is one end, and from there the farthest is the other.
    walk = MCP_Geometric(np.where(inside, 1.0, np.inf))
    first = _farthest(walk, np.unravel_index(inside.argmax(), inside.shape))
    last = _farthest(walk, first)
    ridge = MCP_Geometric(np.where(inside, 1 / np.maximum(evidence[window], 1e-3) ** 2, np.inf))
    ridge.find_costs([first], [last])
    points = np.array(ridge.traceback(last))[:, ::-1] + (x, y)
    return smooth(points, 2.0) if len(points) > 1 else None


def _farthest(walk: MCP_Geometric, start: tuple[np.intp, ...]) -> tuple[np.intp, ...]:
    distances, _ = walk.find_costs([start])
    return np.unravel_index(np.where(np.isfinite(distances), distances, -1).argmax(), distances.shape)
