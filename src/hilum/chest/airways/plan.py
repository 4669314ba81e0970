"""The usual branching of the bronchi, and how it fans out when a lobe is gone."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from hilum.core.scan import LEFT, RIGHT


@dataclass(frozen=True)
class Bronchus:
    """A bronchus and its parts. The figures are typical of about 80 real trees.

    Attributes:
        name: Its airway label.
        direction: From its start towards the middle of all its branches: outwards, back, up.
        start_mm: How far along its parent it starts.
        stem: Parts with the same one usually leave their parent together.
        worth: How sure it is to be found, as a log likelihood.
        degrees: The deviation of its direction, apart from what it shares with its siblings.
        stump: Whether it ends blind, as after a lobectomy.
    """

    name: str
    direction: tuple[float, float, float]
    start_mm: float
    parts: tuple[Bronchus, ...] = ()
    stem: int = 0
    worth: float = 4.0
    degrees: float = 14.0
    stump: bool = False


_RIGHT_UPPER = (
    Bronchus("right B1", (0.3, -0.1, 0.95), 18),
    Bronchus("right B2", (0.68, 0.55, 0.47), 19, degrees=17),
    Bronchus("right B3", (0.54, -0.84, 0.05), 18, degrees=17),
)
_RIGHT_MIDDLE = (Bronchus("right B4", (0.85, -0.45, -0.27), 20), Bronchus("right B5", (0.2, -0.92, -0.34), 20))
_RIGHT_BASAL = (
    Bronchus("right B7", (-0.25, -0.15, -0.95), 12, worth=3.0, degrees=16),
    Bronchus("right B8", (0.76, -0.2, -0.61), 21),
    Bronchus("right B9", (0.68, 0.23, -0.7), 34, stem=1, degrees=12),
    Bronchus("right B10", (0.05, 0.49, -0.87), 34, stem=1, degrees=12),
)
_LEFT_UPPER = (
    Bronchus("left B1+2", (0.15, 0.15, 0.98), 26, stem=1),
    Bronchus("left B3", (0.27, -0.88, 0.38), 23, stem=1, degrees=18),
    Bronchus("left B4", (0.83, -0.52, -0.17), 34, stem=2, degrees=18),
    Bronchus("left B5", (0.42, -0.48, -0.77), 34, stem=2, degrees=19),
)
_LEFT_BASAL = (
    Bronchus("left B7+8", (0.55, -0.3, -0.78), 22),
    Bronchus("left B9", (0.63, 0.15, -0.76), 37, stem=1, degrees=12),
    Bronchus("left B10", (0.06, 0.44, -0.89), 37, stem=1, degrees=12),
)
PLANS = {
    RIGHT: (
        Bronchus("right upper lobe bronchus", (0.8, -0.25, 0.52), 26, _RIGHT_UPPER, worth=6, degrees=22),
        Bronchus("right middle lobe bronchus", (0.44, -0.8, -0.4), 59, _RIGHT_MIDDLE, stem=1, worth=6),
        Bronchus("right B6", (0.42, 0.9, 0.0), 63, stem=1, degrees=19),
        Bronchus("right lower lobe bronchus", (0.43, 0.22, -0.88), 64, _RIGHT_BASAL, stem=1, worth=6),
    ),
    LEFT: (
        Bronchus("left upper lobe bronchus", (0.66, -0.52, 0.54), 58, _LEFT_UPPER, worth=6, degrees=24),
        Bronchus("left B6", (0.3, 0.94, 0.14), 71, stem=1, worth=6, degrees=17),
        Bronchus("left lower lobe bronchus", (0.38, 0.22, -0.89), 71, _LEFT_BASAL, stem=1, worth=6),
    ),
}
"""What leaves each main bronchus. The lower lobe bronchus stands for its basal trunk."""

SECTORS = {1: (105, 65), 2: (210, 25), 3: (315, 80), 4: (140, 90), 5: (315, 85)}
"""Seen from the side, the middle and half the width of each lobe about the hilum: degrees from the back to the top."""


def fanned_out(bronchus: Bronchus, lobe: int, room_left: float) -> Bronchus:
    """The bronchus once the sector of another lobe has folded to the share `room_left`."""
    middle, half = np.radians(SECTORS[lobe])
    outwards, back, up = bronchus.direction
    side_view = complex(back, up) * np.exp(-1j * middle)
    angle = np.sign(side_view.imag) * np.interp(
        abs(np.angle(side_view)), [0, half, np.pi], [0, half * room_left, np.pi]
    )
    side_view = abs(side_view) * np.exp(1j * (angle + middle))
    parts = tuple(fanned_out(part, lobe, room_left) for part in bronchus.parts)
    return replace(bronchus, direction=(outwards, side_view.real, side_view.imag), parts=parts)


def stump_of(bronchus: Bronchus) -> Bronchus:
    """What may be left of a lobar bronchus."""
    return replace(bronchus, parts=(), worth=2.0, degrees=30.0, stump=True)
