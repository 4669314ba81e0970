"""Fits the force model to a whole recording."""

import math

import numpy as np
from scipy.optimize import minimize_scalar, nnls

from hilum.core.puncture import ForceFit, ForceLayer, ForceModel, ForceRecording, Rupture
from hilum.guidance.puncture.force_monitor import ForceMonitor

_MOST_SAMPLES = 4000
"""Longer insertions are thinned."""
_MOST_LAYERS = 30
"""The fit ends at the rupture after these."""
_LEAST_LAST_DENT = 0.1
"""A dent that never ruptured counts only if it reaches this share of the highest force."""
_LEAST_SAMPLES = 6
_FALL_S = 0.04
_CHUNK = 10_000


def fit_force(recording: ForceRecording) -> ForceFit:
    """Find the phases and ruptures, then fit stiffness, cutting and friction between the ruptures."""
    monitor = ForceMonitor()
    phases = [(float(recording.time_s[0]), monitor.phase)]
    for start in range(0, len(recording.time_s), _CHUNK):
        for sample in recording.samples(start, start + _CHUNK):
            monitor.add(*sample)
            if monitor.phase is not phases[-1][1]:
                phases.append((sample[0], monitor.phase))

    axis = "time_s" if recording.depth_mm is None else "depth_mm"
    position, force_n = getattr(recording, axis), recording.force_n - monitor.resting_n
    rows = _inserting_rows(recording, position, monitor.ruptures)
    curve = np.full(len(position), np.nan)
    if len(phases) == 1 or len(rows) < _LEAST_SAMPLES:
        return ForceFit(monitor.ruptures, phases, monitor.resting_n, None, axis, math.nan, math.nan, curve)
    # The model leaves out the fall itself, from z2 to z3 in the paper.
    time_s, breaks = recording.time_s[rows], set()
    is_modelled = np.ones(len(rows), bool)
    for rupture in monitor.ruptures:
        first, last = np.searchsorted(time_s, [rupture.time_s - _FALL_S / 4, rupture.time_s + _FALL_S])
        if last < len(rows):
            is_modelled[first:last] = False
            breaks.add(float(np.interp(rupture.time_s, time_s[first : last + 1], position[rows[first : last + 1]])))
    rows = rows[is_modelled] if is_modelled.any() else rows
    model = _fit_layers(position[rows], force_n[rows], sorted(breaks))
    curve[rows] = model.force(position[rows]) + monitor.resting_n
    error = float(np.mean((curve[rows] - recording.force_n[rows]) ** 2))
    r_squared = 1 - error / max(float(force_n[rows].var()), 1e-12)
    return ForceFit(monitor.ruptures, phases, monitor.resting_n, model, axis, r_squared, math.sqrt(error), curve)


def _inserting_rows(recording: ForceRecording, position: np.ndarray, ruptures: list[Rupture]) -> np.ndarray:
    """The samples in which the needle breaks new ground. Without depth, they end at the last peak of force."""
    rows = np.flatnonzero(np.isfinite(position + recording.force_n))
    if len(ruptures) > _MOST_LAYERS:
        rows, ruptures = rows[recording.time_s[rows] < ruptures[_MOST_LAYERS].time_s], ruptures[:_MOST_LAYERS]
    if not len(rows):
        return rows
    if recording.depth_mm is not None:
        arrival = np.argmax(position[rows] >= position[rows].max() - 0.005 * np.ptp(position[rows]))
        rows = rows[: arrival + 1]
        return rows[position[rows] >= np.maximum.accumulate(position[rows]) - 0.1]
    start = np.searchsorted(position[rows], ruptures[-1].time_s + 0.1) if ruptures else 0
    return rows[: start + np.argmax(recording.force_n[rows[start:]]) + 1] if start < len(rows) else rows


def _fit_layers(position: np.ndarray, force_n: np.ndarray, breaks: list[float]) -> ForceModel:
    """Each contact is searched for in its own stretch. The model is linear in all else, and no term is negative."""
    order = np.argsort(position, kind="stable")[:: -(-len(position) // _MOST_SAMPLES)]
    position, force_n = position[order], force_n[order]
    edges = np.searchsorted(position, breaks, side="right")
    stretches = zip([-math.inf, *breaks], np.split(position, edges), np.split(force_n, edges), strict=True)
    places = list(zip([_find_contact(*stretch) for stretch in stretches], [*breaks, math.inf], strict=True))

    def model_of(terms: np.ndarray) -> ForceModel:
        rows = terms.reshape(-1, 3).tolist()
        return ForceModel(tuple(ForceLayer(*place, *row) for place, row in zip(places, rows, strict=True)))

    basis = np.column_stack([model_of(unit).force(position) for unit in np.eye(3 * len(places))])
    terms = nnls(basis, force_n)[0]
    if breaks and terms[-3] * basis[-1, -3] < _LEAST_LAST_DENT * force_n.max():
        return ForceModel(model_of(np.append(nnls(basis[:, :-3], force_n)[0], [0, 0, 0])).layers[:-1])
    return model_of(terms)


def _find_contact(start: float, position: np.ndarray, force_n: np.ndarray) -> float:
    """Where the next dent begins, after a rupture at `start`. Before the first one, there is no other force."""
    if len(position) < _LEAST_SAMPLES or position[0] == position[-_LEAST_SAMPLES + 1]:
        return float(position[0]) if len(position) else max(start, 0.0)
    steady = [np.ones_like(position), position - start] if math.isfinite(start) else []

    def error(contact: float) -> float:
        return float(nnls(np.column_stack([*steady, (position - contact).clip(0) ** 2]), force_n)[1])

    # A dent over the last few samples alone would only fit their noise.
    tries = np.linspace(position[0], position[-_LEAST_SAMPLES + 1], 24)
    best = int(np.argmin([error(contact) for contact in tries]))
    bounds = tries[max(best - 1, 0)], tries[min(best + 1, len(tries) - 1)]
    return float(minimize_scalar(error, bounds=bounds, method="bounded").x)
