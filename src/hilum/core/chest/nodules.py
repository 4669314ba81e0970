"""What is measured of a nodule, and what a search for nodules finds. Points are LPS mm."""

from dataclasses import dataclass
from typing import Literal

Texture = Literal["solid", "part-solid", "ground glass"]
NodulePoint = tuple[float, ...]
"""x, y and z, and maybe a diameter; all in mm."""


@dataclass(frozen=True, kw_only=True)
class Measures:
    """Of one outlined nodule.

    Attributes:
        diameter_mm: The longest, in any direction.
        long_axis_mm: The longest on a transverse slice; `short_axis_mm` is the width across that, on the same slice.
        mean_diameter_mm: The mean of those two, as Lung-RADS takes it.
        solid_diameter_mm: The longest of the largest solid part of a part-solid nodule; None for the others.
        consolidation_ratio: That over `diameter_mm`; 1 for a solid nodule and 0 for ground glass.
        calcified_percent: Of its volume; 0 if no calcium was found.
        pleura_distance_mm: From its surface.
    """

    centre: tuple[float, float, float]
    diameter_mm: float
    long_axis_mm: float
    short_axis_mm: float
    mean_diameter_mm: float
    volume_ml: float
    mean_hu: float
    texture: Texture
    solid_diameter_mm: float | None
    consolidation_ratio: float
    calcified_percent: float
    pleura_distance_mm: float


@dataclass(frozen=True, kw_only=True)
class Candidate(Measures):
    """What the search takes for a nodule. It is a suggestion: nothing is planned for it until the user picks it.

    Attributes:
        score: From 0 to 1. It ranks candidates, and is no probability of a nodule or of cancer.
        lung: "right lung" or "left lung".
        lobe: That of its centre, or None where lobes are not known; likewise `segment`.
    """

    score: float
    lung: str
    lobe: str | None = None
    segment: str | None = None


@dataclass(frozen=True)
class Sensitivity:
    """What the search found of nodules of 5 mm or more that it never learnt from, and what else it marked."""

    found: int
    nodules: int
    ground_glass_found: int
    ground_glass: int
    other_marks_per_scan: float
    scans: int


@dataclass(frozen=True)
class Search:
    """How the search for nodules went.

    Attributes:
        note: For a reader, in whole sentences: how much such a search misses, and why any marks are not listed.
        diffuse: Whether it marked so much that the disease seems diffuse. Only the surest few are then listed.
        sensitivity: None if it was not measured for these weights and settings.
    """

    note: str
    diffuse: bool = False
    sensitivity: Sensitivity | None = None
