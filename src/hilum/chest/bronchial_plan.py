"""How the bronchial tree usually divides, and in which directions."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Division:
    """A bronchus and the parts into which it divides.

    The parts of a trunk leave it one by one, so each one's direction is taken from its own start. The parts of any
    other bronchus fan out, and their directions are taken from its first fork.

    Attributes:
        name: Its airway label; None if it keeps its parent's.
        direction: Towards the middle of all its branches: outwards, back, up.
        starts_mm: The stretch of its parent on which it can start.
        min_cosine: A branch that strays further from `direction` cannot be this bronchus.
        max_share: Nor can one that holds more of its parent's branches, by length.
        trunk_mm: For a trunk, its usual length. If it shows no fork, its one remaining part starts there.
        swings: Whether the fan of its parts turns as a whole with the shape of the chest.
        adopts: Whether one of its branches often starts from its neighbour instead, as B9 does from B8.
    """

    name: str | None
    direction: tuple[float, float, float]
    parts: tuple[Division, ...] = ()
    starts_mm: tuple[float, float] = (0, 45)
    min_cosine: float = 0.65
    max_share: float = 1.0
    trunk_mm: float | None = None
    swings: bool = False
    adopts: bool = False


_RIGHT_UPPER = (
    Division("right B1", (0.25, 0.0, 0.97), starts_mm=(0, 36)),
    Division("right B2", (0.55, 0.7, 0.45), starts_mm=(0, 36)),
    Division("right B3", (0.45, -0.88, 0.12), starts_mm=(0, 36)),
)
_RIGHT_MIDDLE = (
    Division("right B4", (0.85, -0.4, -0.3), starts_mm=(0, 34)),
    Division("right B5", (0.2, -0.88, -0.42), starts_mm=(0, 34)),
)
_RIGHT_REAR_BASAL = (
    Division("right B9", (0.72, 0.17, -0.67), starts_mm=(0, 32)),
    Division("right B10", (0.18, 0.55, -0.81), starts_mm=(0, 32), min_cosine=0.82),
)
_RIGHT_OUTER_BASAL = (
    Division("right B8", (0.62, -0.25, -0.74)),
    Division(None, (0.36, 0.42, -0.83), _RIGHT_REAR_BASAL, adopts=True),
)
_RIGHT_BASAL = (
    Division("right B7", (-0.5, 0.12, -0.85), starts_mm=(0, 30), min_cosine=0.5, max_share=0.4),
    Division(None, (0.45, 0.25, -0.85), _RIGHT_OUTER_BASAL, swings=True),
)
_INTERMEDIUS = (
    Division("right middle lobe bronchus", (0.37, -0.86, -0.33), _RIGHT_MIDDLE, (20, 60), 0.75),
    Division("right B6", (0.3, 0.93, 0.1), starts_mm=(22, 70)),
    Division("right lower lobe bronchus", (0.38, 0.3, -0.87), _RIGHT_BASAL, (15, 70), trunk_mm=2),
)
_RIGHT = (
    Division("right upper lobe bronchus", (0.72, -0.25, 0.6), _RIGHT_UPPER, min_cosine=0.5),
    Division("bronchus intermedius", (0.3, 0.1, -0.95), _INTERMEDIUS, (8, 50), trunk_mm=36),
)

_UPPER_DIVISION = (
    Division("left B1+2", (0.25, 0.25, 0.93), starts_mm=(0, 28)),
    Division("left B3", (0.45, -0.8, 0.4), starts_mm=(0, 28)),
)
_LINGULA = (
    Division("left B4", (0.85, -0.52, 0.0), starts_mm=(0, 43), min_cosine=0.45),
    Division("left B5", (0.5, -0.45, -0.74), starts_mm=(0, 43)),
)
_LEFT_UPPER = (
    Division(None, (0.35, -0.3, 0.88), _UPPER_DIVISION, (0, 28), 0.6),
    Division(None, (0.62, -0.58, -0.52), _LINGULA, (0, 32)),
)
_LEFT_REAR_BASAL = (
    Division("left B9", (0.68, 0.22, -0.7), starts_mm=(0, 32)),
    Division("left B10", (0.18, 0.45, -0.87), starts_mm=(0, 32), min_cosine=0.82),
)
_LEFT_BASAL = (
    Division("left B7+8", (0.5, -0.25, -0.83), starts_mm=(0, 55)),
    Division(None, (0.38, 0.4, -0.83), _LEFT_REAR_BASAL, (0, 55), adopts=True),
)
_LEFT_LOWER = (
    Division("left B6", (0.2, 0.92, 0.3), starts_mm=(0, 32)),
    Division(None, (0.38, 0.15, -0.9), _LEFT_BASAL, (5, 35), swings=True),
)
_LEFT = (
    Division("left upper lobe bronchus", (0.58, -0.52, 0.6), _LEFT_UPPER, (25, 80), 0.45, trunk_mm=14),
    Division("left lower lobe bronchus", (0.33, 0.42, -0.85), _LEFT_LOWER, (30, 80), trunk_mm=15),
)

MAIN_BRONCHI = {
    "right": Division("right main bronchus", (0.5, 0.1, -0.85), _RIGHT, trunk_mm=25),
    "left": Division("left main bronchus", (0.75, 0.15, -0.65), _LEFT, trunk_mm=55),
}
