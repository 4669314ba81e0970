"""A needle insertion: its force, its plan, what one frame shows of it, and the state that is reported."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hilum.core.frame import Detection

DEFAULT_JUMP_N = 0.4
NEEDLE = "needle"

Point = tuple[float, float]


class Phase(StrEnum):
    """The paper's four stages of a puncture."""

    PRE_PUNCTURE = "pre-puncture"
    DEFORMATION = "deformation"
    INSERTION = "insertion"
    WITHDRAWAL = "withdrawal"


class Advice(StrEnum):
    """Only `continue` allows the needle to advance."""

    CONTINUE = "continue"
    STOP = "stop"
    WITHDRAW = "withdraw"
    TARGET_REACHED = "target reached"


class PlannedLayer(NamedTuple):
    """A tissue, and how far along the path the needle should break into it."""

    tissue: str
    depth_mm: float


@dataclass(frozen=True)
class Plan:
    """The keys of data_specs/schemas/puncture_plan.json. Make one with `formats.plan`, which checks it."""

    protected: tuple[str, ...]
    path: tuple[Point, ...] = ()
    target_depth_mm: float | None = None
    target: str | None = None
    layers: tuple[PlannedLayer, ...] = ()
    speed_mm_s: float | None = None
    depth_at_entry_mm: float = 0.0
    margin_mm: float = 2.0
    max_deviation_mm: float = 3.0
    target_radius_mm: float = 1.5
    depth_tolerance_mm: float = 3.0
    jump_n: float = DEFAULT_JUMP_N
    max_force_n: float = 5.0


@dataclass(frozen=True)
class Sight:
    """What one frame shows, in source pixels.

    Attributes:
        structures: Everything but the needle, doubtful finds included.
        tip: The needle's leading end, if it was seen.
        tail: Its other end.
    """

    structures: Sequence[Detection] = ()
    tip: Point | None = None
    tail: Point | None = None


class Pattern(NamedTuple):
    """A tissue's pattern, found on the force chart.

    Attributes:
        simulated: Whether the weights learnt it from simulated force only. Then it never drives the advice.
    """

    label: str
    score: float
    start_s: float
    end_s: float
    simulated: bool

    @property
    def text(self) -> str:
        return f"like simulated {self.label}" if self.simulated else self.label


@dataclass(frozen=True)
class PunctureState:
    """The `state` of a line of frames.jsonl. What is not known is None.

    Attributes:
        reason: Why this is the advice.
        tip: x and y in source pixels, where the image shows it.
        depth_mm: Of the tip, along the planned path.
        depth_from: `image`, `depth column`, or `clock` where it is only reckoned from the speed.
        deviation_mm: From the seen tip to the planned path.
        image: `ok`, `settling`, `no tip`, `tip jumped`, `lost`, `unfamiliar`, or `none` if there never was one.
        force: `ok`, `settling`, `stuck`, `too noisy`, `feels nothing`, `lost` or `none`.
        tissue_from: What names the tissue: the `image`, a `force pattern`, or only the `plan`.
    """

    advice: Advice
    reason: str
    tissue: str | None
    phase: Phase | None
    tip: Point | None
    depth_mm: float | None
    depth_from: str | None
    deviation_mm: float | None
    force_n: float | None
    image: str
    force: str
    tissue_from: str | None = None

    @property
    def tissue_text(self) -> str | None:
        """The tissue for people, so that a name from the plan does not read as a finding."""
        return f"{self.tissue} (planned)" if self.tissue_from == "plan" else self.tissue


@dataclass(frozen=True, eq=False)
class ForceRecording:
    """Axial force on a needle, in order of time.

    Attributes:
        time_s: Never decreasing; a time may repeat.
        force_n: Positive while the needle is pushed in.
        depth_mm: How far the needle has been fed, NaN where unknown; None if it was not recorded.
        timed: False for a curve of force against depth, whose `time_s` only spaces the samples out.
        notes: What the reader assumed or left out, as sentences.
    """

    time_s: np.ndarray
    force_n: np.ndarray
    depth_mm: np.ndarray | None = None
    timed: bool = True
    notes: tuple[str, ...] = ()

    def samples(self, start: int = 0, stop: int | None = None) -> list[tuple[float, float, float]]:
        """Time, force and depth (NaN where unknown) of a run of samples."""
        times, forces = self.time_s[start:stop].tolist(), self.force_n[start:stop].tolist()
        depths = [math.nan] * len(times) if self.depth_mm is None else self.depth_mm[start:stop].tolist()
        return list(zip(times, forces, depths, strict=True))


@dataclass(frozen=True)
class ForceLayer:
    """How one layer of tissue resists the needle.

    Attributes:
        contact_mm: Where the tip meets the layer's surface and starts to dent it.
        rupture_mm: Where the surface gives way; infinite if it never did.
        stiffness: The dent resists with this times its depth squared, in N/mm².
        cutting_n: The steady force at the tip inside the layer.
        friction: On each millimetre of shaft inside the layer, in N/mm.
    """

    contact_mm: float
    rupture_mm: float
    stiffness: float
    cutting_n: float = 0.0
    friction: float = 0.0


@dataclass(frozen=True)
class ForceModel:
    """Force = stiffness + cutting + friction, over layers in the order that the needle meets them."""

    layers: tuple[ForceLayer, ...]

    def force(self, depth_mm: ArrayLike) -> np.ndarray:
        """The force on an advancing needle."""
        depth = np.asarray(depth_mm, dtype=float)
        cutting = np.array([0.0, *(layer.cutting_n for layer in self.layers)])[self.layer_at(depth) + 1]
        denting = sum(
            layer.stiffness * np.clip(depth - layer.contact_mm, 0, None) ** 2 * (depth <= layer.rupture_mm)
            for layer in self.layers
        )
        return denting + cutting + self.friction(depth)

    def friction(self, depth_mm: ArrayLike) -> np.ndarray:
        """The drag on the whole shaft, which is all that is left when the needle is withdrawn."""
        depth = np.asarray(depth_mm, dtype=float)
        spans = pairwise([*(layer.rupture_mm for layer in self.layers), math.inf])
        drag = np.zeros_like(depth)
        for layer, (start, end) in zip(self.layers, spans, strict=True):
            drag += layer.friction * (np.minimum(depth, end) - start).clip(0)
        return drag

    def layer_at(self, depth_mm: ArrayLike) -> np.ndarray:
        """The index of the layer that holds the tip; -1 before the first."""
        return np.searchsorted([layer.rupture_mm for layer in self.layers], depth_mm) - 1


@dataclass(eq=False)
class Rupture:
    """A membrane giving way. `drop_n` grows for a moment after the rupture is first reported.

    Attributes:
        time_s: Of the peak.
        depth_mm: At the peak; NaN if unknown.
        peak_n: Above the sensor's resting level.
    """

    time_s: float
    depth_mm: float
    peak_n: float
    drop_n: float


@dataclass(frozen=True, eq=False)
class ForceFit:
    """A recording, explained.

    Attributes:
        phases: When each phase began, in seconds.
        resting_n: What the sensor read before it met tissue.
        model: None if the needle never met tissue.
        axis: What the model's lengths are: `depth_mm`, or `time_s` for a recording without depth.
        r_squared: Share of the variance of force that the model explains, where `curve` has a value.
        rms_error_n: Over the same samples.
        curve: The model's force at each sample, at the sensor's resting level; NaN while force falls
            at a rupture, and after the insertion.
    """

    ruptures: list[Rupture]
    phases: list[tuple[float, Phase]]
    resting_n: float
    model: ForceModel | None
    axis: str
    r_squared: float
    rms_error_n: float
    curve: np.ndarray

    @property
    def main_rupture(self) -> Rupture | None:
        """The one at which force dropped most."""
        return max(self.ruptures, key=lambda rupture: rupture.drop_n, default=None)
