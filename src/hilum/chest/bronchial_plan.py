"""How the bronchial tree usually divides, and in which directions."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Division:
    """A bronchus and those into which it divides.

    Attributes:
        name: Its airway label; None for a trunk that keeps its parent's.
        direction: Towards the middle of all its branches: outwards, back, up.
        starts_mm: The stretch of its parent on which it can start.
        min_cosine: A branch that strays further from `direction` cannot be this bronchus.
        length_mm: For a trunk, its usual length. Where a trunk shows no fork, its next part starts there.
            A trunk's parts leave it one by one, so each one's direction is taken from its own start; the parts of
            any other bronchus fan out, and are seen from its first fork.
    """

    name: str | None
    direction: tuple[float, float, float]
    parts: tuple[Division, ...] = ()
    starts_mm: tuple[float, float] = (0, 45)
    min_cosine: float = 0.65
    length_mm: float | None = None


_RIGHT_UPPER = (
    Division("right B1", (0.25, 0.0, 0.97)),
    Division("right B2", (0.55, 0.7, 0.45)),
    Division("right B3", (0.45, -0.88, 0.12)),
)
_RIGHT_MIDDLE = (Division("right B4", (0.85, -0.4, -0.3)), Division("right B5", (0.2, -0.88, -0.42)))
_RIGHT_BASAL = (
    Division("right B7", (-0.15, 0.05, -0.97), starts_mm=(0, 30)),
    Division("right B8", (0.68, -0.15, -0.7)),
    Division("right B9", (0.58, 0.35, -0.73), starts_mm=(0, 60)),
    Division("right B10", (0.15, 0.55, -0.82), starts_mm=(0, 60)),
)
_INTERMEDIUS = (
    Division("right middle lobe bronchus", (0.37, -0.86, -0.33), _RIGHT_MIDDLE, (15, 58), 0.75),
    Division("right B6", (0.35, 0.9, 0.2), (), (15, 65)),
    Division("right lower lobe bronchus", (0.38, 0.35, -0.85), _RIGHT_BASAL, (15, 65)),
)
_RIGHT = (
    Division("right upper lobe bronchus", (0.72, -0.25, 0.6), _RIGHT_UPPER, (0, 45), 0.55),
    Division("bronchus intermedius", (0.3, 0.1, -0.95), _INTERMEDIUS, (8, 50), length_mm=36),
)
_LEFT_UPPER = (
    Division("left B1+2", (0.3, 0.1, 0.95)),
    Division("left B3", (0.45, -0.75, 0.48)),
    Division("left B4", (0.75, -0.62, -0.15)),
    Division("left B5", (0.55, -0.55, -0.62)),
)
_LEFT_BASAL = (
    Division("left B7+8", (0.55, -0.25, -0.8)),
    Division("left B9", (0.6, 0.25, -0.76), starts_mm=(0, 60)),
    Division("left B10", (0.15, 0.52, -0.84), starts_mm=(0, 60)),
)
_LEFT_LOWER = (
    Division("left B6", (0.2, 0.92, 0.3), (), (0, 32)),
    Division(None, (0.38, 0.15, -0.9), _LEFT_BASAL, (5, 35)),
)
_LEFT = (
    Division("left upper lobe bronchus", (0.58, -0.52, 0.6), _LEFT_UPPER, (25, 80), 0.45),
    Division("left lower lobe bronchus", (0.33, 0.42, -0.85), _LEFT_LOWER, (30, 80), length_mm=15),
)

MAIN_BRONCHI = {
    "right": Division("right main bronchus", (0.5, 0.1, -0.85), _RIGHT, length_mm=25),
    "left": Division("left main bronchus", (0.75, 0.15, -0.65), _LEFT, length_mm=55),
}
