"""Fits the force model to a whole recording."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar, nnls

from hilum.core.force import ForceFit, ForceLayer, ForceModel, ForceRecording, Rupture
from hilum.guidance.force_monitor import ForceMonitor

_MOST_SAMPLES = 2000
"""For each stretch between ruptures; longer ones are thinned."""
_LEAST_SAMPLES = 6
_FALL_S = 0.04
_CHUNK = 10_000


class _Stretch(NamedTuple):
    """From one rupture to the next, force is level + slope · way + stiffness · (position - contact)²."""

    level: float
    slope: float
    stiffness: float
    contact: float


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
    rows = rows[is_modelled]
    model = _fit_layers(position[rows], force_n[rows], sorted(breaks))
    curve[rows] = model.force(position[rows]) + monitor.resting_n
    error = float(np.mean((curve[rows] - recording.force_n[rows]) ** 2))
    r_squared = 1 - error / max(float(force_n[rows].var()), 1e-12)
    return ForceFit(monitor.ruptures, phases, monitor.resting_n, model, axis, r_squared, math.sqrt(error), curve)


def _inserting_rows(recording: ForceRecording, position: np.ndarray, ruptures: list[Rupture]) -> np.ndarray:
    """The samples in which the needle breaks new ground. Without depth, they end at the last peak of force."""
    rows = np.flatnonzero(np.isfinite(position + recording.force_n))
    if not len(rows):
        return rows
    if recording.depth_mm is not None:
        arrival = np.argmax(position[rows] >= position[rows].max() - 0.005 * np.ptp(position[rows]))
        rows = rows[: arrival + 1]
        return rows[position[rows] >= np.maximum.accumulate(position[rows]) - 0.1]
    start = np.searchsorted(position[rows], ruptures[-1].time_s + 0.1) if ruptures else 0
    return rows[: start + np.argmax(recording.force_n[rows[start:]]) + 1] if start < len(rows) else rows


def _fit_layers(position: np.ndarray, force_n: np.ndarray, breaks: list[float]) -> ForceModel:
    order = np.argsort(position, kind="stable")
    position, force_n = position[order], force_n[order]
    edges = np.searchsorted(position, breaks, side="right")
    parts = zip([-math.inf, *breaks], np.split(position, edges), np.split(force_n, edges), strict=True)
    stretches = [_fit_stretch(*part) for part in parts]

    layers, drag_n = [], 0.0
    for (start, end), (before, after) in zip(pairwise([*breaks, position[-1]]), pairwise(stretches), strict=True):
        layers.append(ForceLayer(before.contact, start, before.stiffness, after.level - drag_n, after.slope))
        drag_n += after.slope * (end - start)
    if stretches[-1].stiffness:
        layers.append(ForceLayer(stretches[-1].contact, math.inf, stretches[-1].stiffness))
    return ForceModel(tuple(layers))


def _fit_stretch(start: float, position: np.ndarray, force_n: np.ndarray) -> _Stretch:
    """Least squares with no negative term. Before the first rupture (`start` is infinite) there is only the dent."""
    is_inside = math.isfinite(start)
    if len(position) < _LEAST_SAMPLES or not np.ptp(position):
        return _Stretch(float(force_n.mean()) if is_inside and len(force_n) else 0.0, 0.0, 0.0, max(start, 0.0))
    thinning = slice(None, None, -(-len(position) // _MOST_SAMPLES))
    position, force_n = position[thinning], force_n[thinning]
    steady = [np.ones_like(position), position - start] if is_inside else [np.zeros_like(position)] * 2

    def solve(contact: float) -> tuple[np.ndarray, float]:
        return nnls(np.column_stack([*steady, (position - contact).clip(0) ** 2]), force_n)

    # A dent over the last few samples alone would only fit their noise.
    tries = np.linspace(position[0], position[-_LEAST_SAMPLES + 1], 24)
    best = int(np.argmin([solve(contact)[1] for contact in tries]))
    bounds = tries[max(best - 1, 0)], tries[min(best + 1, len(tries) - 1)]
    contact = float(minimize_scalar(lambda contact: solve(contact)[1], bounds=bounds, method="bounded").x)
    level, slope, stiffness = solve(contact)[0].tolist()
    return _Stretch(level, slope, stiffness, contact)
