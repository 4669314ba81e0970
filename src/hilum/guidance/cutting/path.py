"""From one frame's maps to a cutting curve that keeps off protected tissue, or to the reason there is none."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from math import ceil

import cv2
import numpy as np
from skimage.graph import MCP_Geometric

from hilum.core.errors import UsageError
from hilum.core.frame import UNFAMILIAR
from hilum.guidance.cutting.instance_masks import FoundInstances
from hilum.guidance.cutting.search import (
    CostFactors,
    PathSearch,
    ShortestPath,
    build_lattice,
    cost_map,
    distance_to,
    lay_nodes,
)
from hilum.guidance.cutting.tissue_roles import TissueRoles
from hilum.guidance.drawing.label_maps import enlarge_labels
from hilum.guidance.drawing.polylines import arc_lengths, densify, smooth, values_at

LOYALTY = 2.0  # how much more evidence a rival needs to take over from the curve being shown

GRID_HEIGHT = 288  # paths are planned on a grid this high, whatever the picture's size
GRID_ERROR = 2.0  # grid pixels added to the margin: more than rounding to the grid can take from it
LARGEST_MARGIN = 0.5
HYSTERESIS = 0.7  # share of the evidence needed to start a curve that is enough to keep it
SMOOTHINGS = (0.012, 0.006)  # shares of the height, tried in turn
MOST_TOUCHING = 0.02  # share of the curves drawn that may touch protected tissue
WARINESS_LEVELS = 4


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


class CurveStatus(StrEnum):
    """Whether a frame has a curve, and if not, why."""

    DRAWN = "drawn"
    WEAK_EVIDENCE = "weak evidence"
    BLOCKED = "no safe path"
    NOTHING_PROTECTED = "no protected class"
    NOT_LEARNT = "no curve learnt"
    UNFAMILIAR = UNFAMILIAR


@dataclass(frozen=True, eq=False)
class CuttingPlan:
    """One frame's answer. Curves are (n, 2) x, y in picture pixels.

    Attributes:
        status: Whether there is a curve.
        evidence: Mean curve evidence along the rough curve, from 0 to 1.
        rough: The curve head's own curve. It carries no guarantee and is never drawn.
        curve: The refined curve.
    """

    status: CurveStatus
    evidence: float = 0.0
    rough: np.ndarray | None = None
    curve: np.ndarray | None = None


@dataclass(frozen=True)
class CuttingPlanner:
    """Refines the rough curve within a corridor around it. Lengths are shares of the picture's height.

    Attributes:
        search: Finds the path through the corridor's lattice.
        factors: Weights of the cost.
        margin: No point of the curve comes nearer than this to protected tissue.
        risk_threshold: Tissue this likely to be protected counts as protected, even if another class is likelier.
        doubt_threshold: Tissue this likely to be protected is doubtful. Networks miss the edges and ends of thin
            structures, but seldom give them no chance at all.
        doubt_margin: No point of the curve comes nearer than this to doubtful tissue.
        min_evidence: Mean evidence along the rough curve below which there is no curve.
        trace_threshold: Evidence at which the rough curve ends.
        min_length: Shortest curve worth drawing.
        corridor: How far to each side of the rough curve the path may go.
        border_reach: Distance over which a tissue border pulls on the path.
        stations: Rows of the lattice, along the curve.
        offsets: Nodes in each row. The defaults make the paper's 1,000 nodes.
    """

    search: PathSearch = field(default_factory=ShortestPath)
    factors: CostFactors = field(default_factory=CostFactors)
    margin: float = 0.01
    risk_threshold: float = 0.4
    doubt_threshold: float = 0.01
    doubt_margin: float = 0.03
    min_evidence: float = 0.4
    trace_threshold: float = 0.2
    min_length: float = 0.06
    corridor: float = 0.07
    border_reach: float = 0.04
    stations: int = 40
    offsets: int = 25

    def __post_init__(self) -> None:
        if not 0 <= self.margin <= LARGEST_MARGIN:
            raise UsageError(
                f"margin is a share of the picture's height, from 0 to {LARGEST_MARGIN}; got {self.margin}"
            )
        if not 0 <= self.factors.alpha <= 1:
            raise UsageError(f"alpha must be from 0 to 1, got {self.factors.alpha}")
        if self.stations < 2 or self.offsets < 2:
            raise UsageError("stations and offsets must be at least 2")

    def plan(
        self,
        mask: np.ndarray,
        probabilities: np.ndarray,
        evidence: np.ndarray,
        roles: TissueRoles,
        previous: np.ndarray | None = None,
        wariness: int = 0,
    ) -> CuttingPlan:
        """Plan one frame.

        Args:
            mask: The frame's label map at the picture's size; the curve keeps the margin from its protected pixels.
            probabilities: (classes, height, width) over the whole picture, at any size.
            evidence: The curve head's (height, width) map over the whole picture, at any size.
            roles: What each class means for a cut.
            previous: The curve of the frame before, if that showed the same scene.
            wariness: Each level halves `doubt_threshold`, and widens `doubt_margin` by half of itself.
        """
        size = max(round(GRID_HEIGHT * mask.shape[1] / mask.shape[0]), 1), GRID_HEIGHT
        scale = np.divide(mask.shape[::-1], size)
        evidence = cv2.resize(evidence, size)
        leniency = 1.0 if previous is None else HYSTERESIS
        rough = trace_rough_curve(evidence, self.trace_threshold, None if previous is None else previous / scale - 0.5)
        if rough is None:
            return CuttingPlan(CurveStatus.WEAK_EVIDENCE)
        strength = float(values_at(evidence, rough).mean())
        shortest = leniency * self.min_length * GRID_HEIGHT
        if strength < leniency * self.min_evidence or arc_lengths(rough)[-1] < shortest:
            return CuttingPlan(CurveStatus.WEAK_EVIDENCE, strength)

        doubt_margin = self.doubt_margin * (1 + wariness / 2)
        corner, window = self._window(rough, max(self.margin, doubt_margin))
        risk = cv2.resize(probabilities[list(roles.protected)].sum(axis=0), size)[window]
        protected = _covering(mask, roles.protected, size)[window] | (risk >= self.risk_threshold)
        slack = np.minimum(
            distance_to(protected) - (self.margin * GRID_HEIGHT + GRID_ERROR),
            distance_to(risk >= self.doubt_threshold / 2**wariness) - doubt_margin * GRID_HEIGHT,
        )
        off_border = self._off_border(enlarge_labels(probabilities, size[::-1])[window], roles)
        cost = cost_map(evidence[window], off_border, risk, self.factors)
        curve = self._refine(rough - corner, cost, slack, shortest)
        if curve is None:
            return CuttingPlan(CurveStatus.BLOCKED, strength, (rough + 0.5) * scale)
        return CuttingPlan(CurveStatus.DRAWN, strength, (rough + 0.5) * scale, (curve + corner + 0.5) * scale)

    def _window(self, rough: np.ndarray, margin: float) -> tuple[np.ndarray, tuple[slice, slice]]:
        """The corner and slices of the part of the grid that can bear on a path in the corridor."""
        reach = (self.corridor + max(margin, self.border_reach)) * GRID_HEIGHT + 4 * GRID_ERROR
        corner, far = np.clip([rough.min(axis=0) - reach, rough.max(axis=0) + reach], 0, None).astype(int)
        return corner, np.s_[corner[1] : far[1], corner[0] : far[0]]

    def _refine(self, rough: np.ndarray, cost: np.ndarray, slack: np.ndarray, shortest: float) -> np.ndarray | None:
        # A curve that runs up to protected tissue stops short of it; one that runs across it must go round.
        clear = np.flatnonzero(values_at(slack, rough) > GRID_ERROR)
        spine = rough[clear[0] : clear[-1] + 1] if len(clear) else rough[:0]
        if len(spine) < 2 or arc_lengths(spine)[-1] < shortest:
            return None
        nodes = lay_nodes(spine, stations=self.stations, offsets=self.offsets, half_width=self.corridor * GRID_HEIGHT)
        lattice = build_lattice(nodes, cost, slack)
        path = lattice.points(self.search(lattice))
        spaced = densify(path, step=2.0)
        candidates = [smooth(spaced, share * GRID_HEIGHT / 2.0) for share in SMOOTHINGS]
        # The guarantee rests on this one check of the very points that are returned, not on the search.
        return next((curve for curve in (*candidates, path) if stays_clear(curve, slack)), None)

    def _off_border(self, labels: np.ndarray, roles: TissueRoles) -> np.ndarray:
        """0 on the border of the tissue to follow, rising to 1. An instrument's edge is no tissue border."""
        square = np.ones((3, 3), np.uint8)
        hidden = cv2.dilate(_pixels_of(labels, roles.instruments), square, iterations=2).view(bool)
        border = cv2.morphologyEx(labels, cv2.MORPH_GRADIENT, square).astype(bool) & ~hidden
        if roles.followed:
            border &= cv2.dilate(_pixels_of(labels, roles.followed), square).view(bool)
        off_border = np.minimum(distance_to(border) / (self.border_reach * GRID_HEIGHT), 1)
        return np.where(hidden, np.minimum(off_border, 0.5), off_border)


def choose_wariness(curves: Sequence[int], touching: Sequence[int]) -> int | None:
    """The first level at which few enough validation curves touched protected tissue, or None: draw no curve.

    Once a level has failed, one that merely drew nothing is not known to be better.
    """
    levels = enumerate(zip(curves, touching, strict=True))
    return next(
        (level for level, (drawn, bad) in levels if bad <= MOST_TOUCHING * drawn and (drawn or not level)), None
    )


def stays_clear(curve: np.ndarray, slack: np.ndarray) -> bool:
    """Whether `slack` is positive all along the curve, between its points too."""
    return bool((values_at(slack, densify(curve, step=0.5)) > 0).all())


@dataclass(frozen=True, eq=False)
class Segmentation:
    """What the network saw in one frame.

    Attributes:
        maps: (classes + 1, height, width) at the network's resolution: class probabilities, then curve evidence.
        mask: The label map at the picture's size.
        instances: Every object, however low its score.
    """

    maps: np.ndarray
    mask: np.ndarray
    instances: FoundInstances


@dataclass(frozen=True, eq=False)
class Guidance:
    """A frame's `detail`.

    Attributes:
        seconds: How long the frame was waited for, reading it included.
    """

    seen: Segmentation
    plan: CuttingPlan
    seconds: float


def _farthest(walk: MCP_Geometric, start: tuple[np.intp, ...]) -> tuple[np.intp, ...]:
    distances, _ = walk.find_costs([start])
    return np.unravel_index(np.where(np.isfinite(distances), distances, -1).argmax(), distances.shape)


def _pixels_of(labels: np.ndarray, values: tuple[int, ...]) -> np.ndarray:
    return cv2.LUT(labels, np.isin(np.arange(256), values).view(np.uint8))


def _covering(mask: np.ndarray, values: tuple[int, ...], size: tuple[int, int]) -> np.ndarray:
    """The cells of a grid of `size` that hold any pixel of `values`, however small the speck."""
    reach = ceil((len(mask) / size[1] + 1) / 2)
    grown = cv2.dilate(_pixels_of(mask, values), np.ones((2 * reach + 1,) * 2, np.uint8))
    return cv2.resize(grown, size, interpolation=cv2.INTER_NEAREST_EXACT).view(bool)
