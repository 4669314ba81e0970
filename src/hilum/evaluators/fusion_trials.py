"""Scores fusion on simulated insertions: tissue accuracy, alarm delay and false stops."""

import math
from collections.abc import Sequence
from typing import get_args

import numpy as np

from hilum.core.puncture import Advice, PunctureState
from hilum.core.recall import Recall
from hilum.guidance.fusion import PunctureFusion
from hilum.synthetic.video.insertion import MM_PER_PIXEL, Event, Insertion, simulate_insertion

_HALTS = (Advice.STOP, Advice.WITHDRAW)
_SIMULATED_RECALL = {"vessel": Recall(90, 100)}  # `simulate_insertion` drops a tenth of the structures.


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
