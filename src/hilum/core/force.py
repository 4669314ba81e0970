"""Needle force: a recording of it, and the model that explains one."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from hilum.core.puncture import Phase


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
