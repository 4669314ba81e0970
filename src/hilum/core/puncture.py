"""A needle insertion: its plan, what one frame shows of it, and the state that is reported."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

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
