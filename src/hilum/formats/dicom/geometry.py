"""From the positions and the orientation of slices to a regular grid. No other tag has a say."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from hilum.core.scan import Gap
from hilum.core.vectors import unit
from hilum.core.volume import Geometry

JITTER_MM = 0.11
"""Slices this near to a regular grid lie on it: some scanners round positions to 0.1 mm."""

GAP_RATIO = 1.5
MAX_STEP_MM = 12.0
MAX_SPAN_MM = 2500
_SHORTEST_RUN = 3  # fewer long steps in a row than this are gaps, not a change of spacing


@dataclass(frozen=True, eq=False)
class Layout:
    """Where sorted slices lie in the regular, right-angled grid that holds them all.

    Attributes:
        planes: Each slice's index along axis 0; whole numbers unless the steps are uneven.
        shifts: Each slice's first row and column in the grid; zero unless the gantry was tilted.
        step_mm: The usual distance between slices.
    """

    geometry: Geometry
    planes: np.ndarray
    shifts: np.ndarray
    step_mm: float
    gaps: tuple[Gap, ...]
    notes: tuple[str, ...]


def slice_axes(orientation: ArrayLike) -> np.ndarray:
    """Unit vectors, as rows: the normal, the way that the row index grows, and the way that the column index does."""
    across, down = np.reshape(orientation, (2, 3)).astype(float)
    across = unit(across)
    down = unit(down - across * (down @ across))
    return np.stack([np.cross(across, down), down, across])


def is_orientation(orientation: tuple[float, ...]) -> bool:
    """Whether six numbers are two perpendicular unit vectors, give or take rounding."""
    vectors = np.reshape(orientation, (-1, 3))
    return len(vectors) == 2 and bool(np.abs(vectors @ vectors.T - np.eye(2)).max() < 0.02)


def is_regular(depths: np.ndarray) -> bool:
    """Whether sorted positions along the normal are evenly spaced."""
    step = np.ptp(depths) / max(len(depths) - 1, 1)
    return bool(np.abs(depths - np.linspace(depths[0], depths[-1], len(depths))).max() <= _tolerance(step))


def lay_out(positions: ArrayLike, orientation: ArrayLike, pixel_spacing: ArrayLike, shape: tuple[int, int]) -> Layout:
    """The grid for two or more slices, sorted along their normal, no two of them at one position."""
    positions, axes = np.asarray(positions), slice_axes(orientation)
    local = (positions - positions[0]) @ axes.T
    depths, steps = local[:, 0], np.diff(local[:, 0])
    expected = _expected_steps(steps)
    missing = np.where(steps >= GAP_RATIO * expected - 1e-3, np.floor(steps / expected + 0.501) - 1, 0).astype(int)
    usual_steps = steps / (missing + 1)
    notes = []

    planes = np.concatenate([[0.0], np.cumsum(missing + 1)])
    step = depths[-1] / planes[-1]
    if np.abs(depths - planes * step).max() > _tolerance(step):
        finest = max(_finest_run(usual_steps), step / 4)
        step = depths[-1] / max(round(depths[-1] / finest), 1)
        planes = depths / step
        planes = np.where(np.abs(planes - planes.round()) * step <= _tolerance(step), planes.round(), planes)
        notes.append(
            f"The slices are unevenly spaced ({steps.min():.2f} to {steps.max():.2f} mm) "
            f"and were interpolated to steps of {step:.2f} mm."
        )

    # Whole pixels, so that undoing a tilt changes no value and the way back to the source slices is exact.
    shifts = np.rint(local[:, 1:] / pixel_spacing).astype(int)
    first = shifts.min(axis=0)
    shifts -= first
    if shifts.any():
        tilt = np.degrees(np.arctan2(np.linalg.norm(local[-1, 1:]), depths[-1]))
        notes.append(f"The slices are offset against each other (gantry tilt of {tilt:.1f} degrees) and were aligned.")

    affine = np.eye(4)
    affine[:3, :3] = axes.T * np.append(step, pixel_spacing)
    affine[:3, 3] = positions[0] + affine[:3, 1:3] @ first
    geometry = Geometry((round(planes[-1]) + 1, *map(int, shifts.max(axis=0) + shape)), affine)
    axis = int(np.abs(axes[0]).argmax())
    gaps = tuple(
        Gap(
            missing=int(missing[index]),
            axis="xyz"[axis],
            between_mm=(float(positions[index, axis]), float(positions[index + 1, axis])),
            planes=range(round(planes[index]), round(planes[index + 1]) + 1),
        )
        for index in np.flatnonzero(missing)
    )
    usual = float(np.median(usual_steps)) if np.ptp(usual_steps) > 2 * _tolerance(step) else float(step)
    return Layout(geometry, planes, shifts, round(usual, 4), gaps, tuple(notes))


def _tolerance(step: float) -> float:
    return min(max(JITTER_MM, 0.02 * step), step / 3)


def _expected_steps(steps: np.ndarray) -> np.ndarray:
    """The steps with isolated long ones cut down to their neighbours (a morphological opening)."""
    width = min(_SHORTEST_RUN, len(steps))
    floors = sliding_window_view(steps, width).min(axis=1)
    expected = sliding_window_view(np.pad(floors, width - 1), width).max(axis=1)
    median = np.median(steps)
    # Rounded positions make single steps too short or long; the mean of the like ones counts a long gap rightly.
    like_median = np.abs(steps - median) <= 2 * _tolerance(median)
    if like_median.any():
        expected = np.where(np.abs(expected - median) <= 2 * _tolerance(median), steps[like_median].mean(), expected)
    return np.where(expected > MAX_STEP_MM, median, expected)


def _finest_run(steps: np.ndarray) -> float:
    """The shortest step that lasts for a run of slices."""
    return float(sliding_window_view(steps, min(_SHORTEST_RUN, len(steps))).max(axis=1).min())
