"""Scores fusion on simulated insertions: the truth, a plan that is a little off, and two sources that each drop out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from hilum.core.frame import Detection
from hilum.core.puncture import Advice, ForceRecording, Plan, PlannedLayer, PunctureState, Sight
from hilum.core.recall import Recall
from hilum.guidance.fusion import PunctureFusion
from hilum.synthetic.needle_force import Specimen, uneven_clock

MM_PER_PIXEL = 0.1
FPS = 25.0

Event = Literal["jump", "protected", "rupture"]
"""The needle hits something hard; a vessel lies on the path; or it does so and the image misses it."""

_ENTRY_MM = np.array([2.0, 5.0])
_TIP_NOISE_MM = 0.3
_BOX_NOISE_MM = 0.3
_MISSED_TIPS, _WILD_TIPS, _MISSED_STRUCTURES = 0.05, 0.005, 0.1
_PLAN_ERROR_MM = 1.0
_HALTS = (Advice.STOP, Advice.WITHDRAW)
_SIMULATED_RECALL = {"vessel": Recall(90, 100)}  # `simulate_insertion` drops a tenth of the structures.


@dataclass(frozen=True, eq=False)
class Insertion:
    """One insertion, frame by frame.

    Attributes:
        sights: What a detector with noise and misses reports; None while the picture is lost.
        force: With its own gaps, and with the robot's depth in half of all insertions.
        tissues: The truth; None before the skin.
        event_s: When the event happened: for `protected`, when the tip came within the plan's margin.
        arrival_s: When the tip came within a millimetre of the target's radius.
    """

    plan: Plan
    time_s: np.ndarray
    sights: list[Sight | None]
    force: ForceRecording
    tissues: list[str | None]
    event_s: float | None
    arrival_s: float


@dataclass(frozen=True, eq=False)
class _Ball:
    label: str
    centre: np.ndarray
    radius: float


def simulate_insertion(rng: np.random.Generator, event: Event | None = None) -> Insertion:
    """A needle passes skin, fat and muscle into a target at 3 to 8 mm/s, and rests there. It ignores all advice."""
    speed_mm_s, angle = rng.uniform(3, 8), np.radians(rng.uniform(15, 40))
    heading, sideways = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    target, radius_mm = str(rng.choice(["nerve", "tumour", "prostate"])), rng.uniform(5, 7)
    depths = np.cumsum(rng.uniform([5, 3, 5, 17], [7, 5, 8, 22]))
    layers = list(zip(("skin", "fat", "muscle", target), depths.tolist(), strict=True))
    # A structure gives way only after the tip has pushed a little past its resting outline.
    length_mm = depths[-1] - rng.uniform(0, 1.5) + radius_mm
    errors = rng.normal(0, _PLAN_ERROR_MM, len(layers)).clip(-2, 2)
    plan = Plan(
        protected=("vessel",),
        path=tuple(tuple((_ENTRY_MM + along * heading) / MM_PER_PIXEL) for along in (0, length_mm)),
        target=target,
        layers=tuple(map(PlannedLayer, [name for name, _ in layers], np.sort(depths + errors).tolist())),
        speed_mm_s=speed_mm_s,
    )

    event_mm, vessel_radius = rng.uniform(depths[2] + 5, depths[3] - 8), rng.uniform(1.5, 2.5)
    is_on_path = event in ("protected", "rupture")
    aside_mm = 0.0 if is_on_path else rng.choice([-1, 1]) * (1.42 * vessel_radius + rng.uniform(4, 8))
    balls = [_Ball(target, _ENTRY_MM + length_mm * heading, radius_mm)]
    if event != "rupture":
        balls.append(
            _Ball("vessel", _ENTRY_MM + (event_mm + vessel_radius) * heading + aside_mm * sideways, vessel_radius)
        )
    if is_on_path:
        layers[3:3] = [("vessel", event_mm), ("muscle", event_mm + 2 * vessel_radius)]
    event_s = (event_mm - plan.margin_mm * (event == "protected")) / speed_mm_s if event else None

    specimen, duration_s = Specimen.random(layers, speed_mm_s, rng), length_mm / speed_mm_s + 0.5
    time_s = np.arange(0, duration_s, 1 / FPS)
    depth_mm = np.minimum(speed_mm_s * time_s, length_mm)
    bend_mm = rng.uniform(-0.8, 0.8) * (depth_mm / length_mm) ** 2
    tips = _ENTRY_MM + depth_mm[:, None] * heading + bend_mm[:, None] * sideways
    lost = _dropouts(time_s, rng)
    return Insertion(
        plan=plan,
        time_s=time_s,
        sights=[None if is_lost else _sight(tip, balls, rng) for tip, is_lost in zip(tips, lost, strict=True)],
        force=_force(specimen, speed_mm_s, length_mm, duration_s, event, event_s, rng),
        tissues=[specimen.names[at] if at >= 0 else None for at in specimen.model.layer_at(depth_mm)],
        event_s=event_s,
        arrival_s=(length_mm - plan.target_radius_mm - 1) / speed_mm_s,
    )


def replay(insertion: Insertion, *, image: bool = True, force: bool = True) -> list[PunctureState]:
    """Each frame's state, from the chosen sources."""
    fusion = PunctureFusion(insertion.plan, MM_PER_PIXEL, recall=_SIMULATED_RECALL)
    states, fed = [], 0
    for time_s, sight in zip(insertion.time_s.tolist(), insertion.sights, strict=True):
        due = int(np.searchsorted(insertion.force.time_s, time_s, side="right")) if force else 0
        for sample in insertion.force.samples(fed, due):
            fusion.add_force(*sample)
        fed = due
        states.append(fusion.update(time_s, sight if image else None))
    return states


def alarm_delay(time_s: np.ndarray, states: Sequence[PunctureState], event_s: float) -> float:
    """Frames from the first one after an event until the needle is halted: 0 if it already is, infinite if never."""
    after = states[int(np.searchsorted(time_s, event_s)) :]
    return next((delay for delay, state in enumerate(after) if state.advice in _HALTS), math.inf)


def _is_alarm(state: PunctureState) -> bool:
    """A halt for want of any source is right whatever happens, so it is no false alarm."""
    return state.advice in _HALTS and "ok" in (state.image, state.force)


def false_stop(insertion: Insertion, states: Sequence[PunctureState]) -> PunctureState | None:
    """The first halt on the way to the target, in an insertion without an event."""
    return next(filter(_is_alarm, states[: int(np.searchsorted(insertion.time_s, insertion.arrival_s))]), None)


def tissue_accuracy(insertion: Insertion, states: Sequence[PunctureState]) -> float:
    """The share of frames with the right tissue. A source that names none is taken at its last word."""
    right, named = 0, None
    for state, truth in zip(states, insertion.tissues, strict=True):
        named = state.tissue or named
        right += named == truth
    return right / len(states)


def score_fusion(insertions: int, seed: int = 0) -> dict[str, float]:
    """Scores over this many uneventful insertions, and a third as many with each kind of event."""
    rng = np.random.default_rng(seed)
    rows = []
    for _ in range(insertions):
        insertion = simulate_insertion(rng)
        fused = replay(insertion)
        rows.append(
            {
                "tissue accuracy, fused": tissue_accuracy(insertion, fused),
                "tissue accuracy, image alone": tissue_accuracy(insertion, replay(insertion, force=False)),
                "tissue accuracy, force alone": tissue_accuracy(insertion, replay(insertion, image=False)),
                "false stops": false_stop(insertion, fused) is not None,
                "target reached": any(state.advice is Advice.TARGET_REACHED for state in fused),
            }
        )
    scores = {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}
    for event in get_args(Event):
        eventful = (simulate_insertion(rng, event) for _ in range(math.ceil(insertions / 3)))
        delays = np.array([alarm_delay(each.time_s, replay(each), each.event_s or 0.0) for each in eventful])
        scores[f"{event}: stopped within 2 frames"] = float(np.mean(delays <= 2))
        scores[f"{event}: longest delay in frames"] = float(delays.max())
    return scores


def _dropouts(time_s: np.ndarray, rng: np.random.Generator, spared_s: float | None = None) -> np.ndarray:
    """True in one or two gaps of 0.3 to 1.2 s, none of them in the first half second or around `spared_s`."""
    lost = np.zeros(len(time_s), bool)
    for _ in range(rng.integers(1, 3)):
        start_s = rng.uniform(0.5, time_s[-1])
        end_s = start_s + rng.uniform(0.3, 1.2)
        if spared_s is None or not start_s - 0.2 < spared_s < end_s + 0.6:
            lost |= (time_s >= start_s) & (time_s < end_s)
    return lost


def _sight(tip: np.ndarray, balls: list[_Ball], rng: np.random.Generator) -> Sight:
    structures = []
    for ball in balls:
        corners = np.concatenate([ball.centre - ball.radius, ball.centre + ball.radius]) + rng.normal(
            0, _BOX_NOISE_MM, 4
        )
        if rng.random() > _MISSED_STRUCTURES:
            structures.append(Detection(ball.label, rng.uniform(0.4, 0.9), tuple(corners / MM_PER_PIXEL)))
    if rng.random() < _MISSED_TIPS:
        return Sight(structures)
    seen = rng.uniform(0, 40, 2) if rng.random() < _WILD_TIPS else tip + rng.normal(0, _TIP_NOISE_MM, 2)
    return Sight(structures, tuple(seen / MM_PER_PIXEL), tuple((2 * _ENTRY_MM - tip) / MM_PER_PIXEL))


def _force(
    specimen: Specimen,
    speed_mm_s: float,
    length_mm: float,
    duration_s: float,
    event: Event | None,
    event_s: float | None,
    rng: np.random.Generator,
) -> ForceRecording:
    time_s = uneven_clock(duration_s, rng.choice([50, 100, 250, 1000]), rng)
    depth_mm = np.minimum(speed_mm_s * time_s, length_mm)
    force_n = specimen.record(time_s, depth_mm, rng, noise_n=rng.uniform(0.005, 0.025)).force_n
    if event == "jump" and event_s is not None:
        force_n += rng.uniform(0.8, 3) * ((time_s - event_s) / rng.uniform(0.005, 0.05)).clip(0, 1)
    # No system can feel what happens while its sensor is off, so force events are kept out of force's gaps.
    kept = ~_dropouts(time_s, rng, None if event == "protected" else event_s)
    return ForceRecording(time_s[kept], force_n[kept], depth_mm[kept] if rng.random() < 0.5 else None)
