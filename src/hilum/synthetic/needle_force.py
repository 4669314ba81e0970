"""Simulated force on a needle that passes through layers of tissue.

The equations are the paper's. It gives no constants, so those below are made up: they have the size of published
curves and make each tissue's pattern distinct. They are no measurements of tissue.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

from hilum.core.puncture import ForceLayer, ForceModel, ForceRecording

_RIPPLE_WAVELENGTH_MM = 1.5
_REVERSAL_MM = 1.0
"""Force swings from pushing to pulling over about this much travel."""


@dataclass(frozen=True)
class Needle:
    """A needle's diameter d, tip angle θ and cutting angle β."""

    diameter_mm: float = 1.27
    tip_degrees: float = 20.0
    cutting_degrees: float = 10.0


@dataclass(frozen=True)
class Tissue:
    """A tissue's constants.

    Attributes:
        modulus_mpa: E12, the combined Young's modulus of needle and tissue.
        give_mm: How deep its surface dents before it ruptures.
        toughness: K_T, in N/mm³.
        grip: f_n, the force on the shaft from the side, in N/mm.
        dry_friction: μ_c.
        viscous_friction: σ2, in s/mm.
        ripple_n: How much the cutting force varies with the tissue's grain.
    """  # noqa: RUF002

    modulus_mpa: float
    give_mm: float
    toughness: float
    grip: float
    dry_friction: float = 0.2
    viscous_friction: float = 0.02
    ripple_n: float = 0.0

    def layer(self, rupture_mm: float, speed_mm_s: float, needle: Needle, firmness: float = 1.0) -> ForceLayer:
        """The forces on `needle` if it breaks in at `rupture_mm`. `firmness` scales all of them."""
        tip, cutting = math.radians(needle.tip_degrees), math.radians(needle.cutting_degrees)
        blade = math.pi * needle.diameter_mm**3 * math.tan(tip - cutting) / (8 * math.sin(tip))
        return ForceLayer(
            contact_mm=rupture_mm - self.give_mm,
            rupture_mm=rupture_mm,
            stiffness=firmness * 2 / math.pi * self.modulus_mpa * math.tan(tip),
            cutting_n=firmness * blade * self.toughness,
            friction=firmness * self.grip * (self.dry_friction + self.viscous_friction * speed_mm_s),
        )


TISSUES = {
    "skin": Tissue(0.5, 3.0, 0.4, 0.06),
    "fat": Tissue(0.0, 1.0, 0.4, 0.04),  # Has no membrane, so force cannot tell where it starts.
    "muscle": Tissue(0.45, 2.5, 0.5, 0.08),
    "nerve": Tissue(0.9, 2.0, 0.8, 0.08),
    "vessel": Tissue(1.2, 1.5, 0.05, 0.005),
    "tumour": Tissue(2.2, 2.0, 2.5, 0.2),
    "bladder": Tissue(0.16, 6.0, 0.0, 0.0),
    "prostate": Tissue(0.5, 3.5, 1.2, 0.15, ripple_n=0.05),
}


@dataclass(frozen=True)
class Specimen:
    """Named layers of tissue, and the force that they put up."""

    names: tuple[str, ...]
    model: ForceModel

    @classmethod
    def random(
        cls,
        layers: Sequence[tuple[str, float]],
        speed_mm_s: float,
        rng: np.random.Generator,
        needle: Needle | None = None,
    ) -> "Specimen":
        """From tissue names and the depths at which they rupture, each up to a quarter softer or firmer than usual."""
        built: list[ForceLayer] = []
        for index, (name, rupture_mm) in enumerate(layers):
            layer = TISSUES[name].layer(rupture_mm, speed_mm_s, needle or Needle(), rng.uniform(0.75, 1.25))
            if index and layers[index - 1][0] == "vessel":  # The way out of a vessel is through its far wall.
                wall = built[-1]
                contact_mm = rupture_mm - (wall.rupture_mm - wall.contact_mm)
                layer = ForceLayer(contact_mm, rupture_mm, 1.3 * wall.stiffness, layer.cutting_n, layer.friction)
            built.append(layer)
        return cls(tuple(name for name, _ in layers), ForceModel(tuple(built)))

    def record(
        self, time_s: np.ndarray, depth_mm: np.ndarray, rng: np.random.Generator, noise_n: float = 0.01
    ) -> ForceRecording:
        """What a sensor with noise, an offset and a little lag reads while the needle moves in, and perhaps out."""
        deepest = np.maximum.accumulate(depth_mm)
        ripple_n = np.array([0.0, *(TISSUES[name].ripple_n for name in self.names)])[self.model.layer_at(deepest) + 1]
        pushing = self.model.force(deepest) + ripple_n * np.sin(2 * np.pi * deepest / _RIPPLE_WAVELENGTH_MM)
        pushing_share = np.exp((depth_mm - deepest) / _REVERSAL_MM)
        force = pushing_share * pushing - (1 - pushing_share) * self.model.friction(depth_mm)
        sensed = lfilter([0.7], [1, -0.3], force) + rng.normal(0, 0.03) + rng.normal(0, noise_n, len(force))
        return ForceRecording(time_s, sensed, depth_mm)


def uneven_clock(duration_s: float, rate_hz: float, rng: np.random.Generator) -> np.ndarray:
    """Sample times from 0, each up to a third of a step early or late."""
    steps = np.arange(round(duration_s * rate_hz) + 1, dtype=float)
    steps[1:] += rng.uniform(-1 / 3, 1 / 3, len(steps) - 1)
    return steps / rate_hz
