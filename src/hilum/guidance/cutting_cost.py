"""What a cutting path costs, and the graph of candidate paths on which the cost is minimised.

Points are (x, y) in pixels of the maps given, with pixel centres at whole numbers.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d

from hilum.core.vectors import unit
from hilum.guidance.polylines import resample, values_at

SAMPLES_PER_EDGE = 4
FAR = 1e4  # pixels; the clearance everywhere when nothing is protected


@dataclass(frozen=True)
class CostFactors:
    """Weights of the cost per pixel of path.

    cost = length + alpha * positive * (distance from the tissue border, 0 to 1)
    + (1 - alpha) * negative * (1 - curve evidence) + penalty * (chance of protected tissue)

    Attributes:
        alpha: From 0 (keep to the rough curve) to 1 (keep to the tissue border).
        positive: The paper's positive factor: the pull towards the tissue border.
        negative: The paper's negative factor: the price of leaving the curve evidence.
        penalty: The paper's penalty factor: the price of tissue that may be protected.
        length: The price of length itself, which keeps the path taut.
    """

    alpha: float = 0.3
    positive: float = 8.0
    negative: float = 8.0
    penalty: float = 10.0
    length: float = 1.0


@dataclass(frozen=True)
class Lattice:
    """Candidate paths: a row of nodes across the rough curve at each station along it.

    A path takes one node in every row, so it is a vector of node indices.

    Attributes:
        nodes: (stations, offsets, 2) positions.
        edge_costs: (stations - 1, offsets, offsets) cost from a node to each node of the next row.
        blocked_cost: What an edge into protected tissue or its margin adds. It exceeds the cost of any clear
            path, but is finite so that a search can still rank paths by how often they are blocked.
    """

    nodes: np.ndarray
    edge_costs: np.ndarray
    blocked_cost: float

    def cost(self, paths: np.ndarray) -> np.ndarray:
        """Total cost of each path in (..., stations)."""
        steps, offsets, _ = self.edge_costs.shape
        edges = (np.arange(steps) * offsets + paths[..., :-1]) * offsets + paths[..., 1:]
        return self.edge_costs.ravel()[edges].sum(axis=-1)

    def points(self, path: np.ndarray) -> np.ndarray:
        """The (stations, 2) positions of one path."""
        return self.nodes[np.arange(len(path)), path]


def distance_to(mask: np.ndarray) -> np.ndarray:
    """Exact distance in pixels from every pixel to the nearest one set in `mask`."""
    if not mask.any():
        return np.full(mask.shape, FAR, np.float32)
    return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)


def cost_map(evidence: np.ndarray, off_border: np.ndarray, risk: np.ndarray, factors: CostFactors) -> np.ndarray:
    """Cost per pixel of path, from three maps in 0 to 1 (see `CostFactors`)."""
    return (
        factors.length
        + factors.alpha * factors.positive * off_border
        + (1 - factors.alpha) * factors.negative * (1 - evidence)
        + factors.penalty * risk
    ).astype(np.float32)


def lay_nodes(rough: np.ndarray, *, stations: int, offsets: int, half_width: float) -> np.ndarray:
    """Spread (stations, offsets, 2) nodes over a corridor that reaches `half_width` pixels to each side."""
    spine = resample(rough, stations)
    step = max(float(np.linalg.norm(spine[1] - spine[0])), 1e-6)
    # Directions are averaged over the corridor's width, or rows would cross inside every bend.
    along = gaussian_filter1d(np.gradient(spine, axis=0), min(half_width / step, stations), axis=0, mode="nearest")
    across = unit(along)[:, ::-1] * (-1, 1)
    return spine[:, None] + np.linspace(-half_width, half_width, offsets)[None, :, None] * across[:, None]


def build_lattice(nodes: np.ndarray, cost: np.ndarray, slack: np.ndarray) -> Lattice:
    """Price every edge between neighbouring rows of nodes.

    Args:
        nodes: From `lay_nodes`; those outside the picture are moved to its edge.
        cost: From `cost_map`.
        slack: Distance from each pixel to protected tissue, less the margin.
    """
    height, width = cost.shape
    nodes = np.clip(nodes, 0, (width - 1, height - 1)).astype(np.float32)
    starts = nodes[:-1, :, None]
    spans = nodes[1:, None, :] - starts
    lengths = np.hypot(spans[..., 0], spans[..., 1])
    shares = (np.arange(SAMPLES_PER_EDGE, dtype=np.float32) + 0.5) / SAMPLES_PER_EDGE
    samples = np.stack([starts + share * spans for share in shares])
    costs = (values_at(cost, samples).mean(axis=0) * lengths).astype(np.float64)
    # A distance changes no faster than one moves, so this bounds it along the whole edge. The 1.5 px
    # cover rounding to a pixel, here and in `stays_clear`.
    blocked = values_at(slack, samples).min(axis=0) <= lengths / (2 * SAMPLES_PER_EDGE) + 1.5
    blocked_cost = float(costs.max(axis=(1, 2)).sum()) + 1
    return Lattice(nodes, costs + blocked * blocked_cost, blocked_cost)
