"""What the analysis of a chest finds. Names and values are those of `data_specs/labels/`; points are LPS mm."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from hilum.core.specs import LabelSet
from hilum.core.volume import Volume

Point = tuple[float, float, float]
Texture = Literal["solid", "part-solid", "ground glass"]
Origin = Literal["found", "outlined", "given"]
"""Found by Hilum alone, outlined by Hilum from the user's point, or given by the user as a mask."""

NOT_DETERMINED = "not determined"


@dataclass(frozen=True)
class LabelMap:
    """One kind of structure as uint8 labels, or the reason why the scan cannot support it.

    Attributes:
        spec: Its labels, and how the outputs treat it.
        source: On the grid of the CT as it was given.
        working: The same labels on a cropped, canonical, isotropic grid, for meshes and pictures.
        reason: Why there is no map, or why a part of it is left out; None if it is whole.
        origins: For each value that Hilum did not find alone, how it is known.
    """

    spec: LabelSet
    source: Volume | None = None
    working: Volume | None = None
    reason: str | None = None
    origins: dict[int, Origin] = field(default_factory=dict)

    def origin_of(self, value: int) -> Origin:
        return self.origins.get(value, "found")

    @property
    def origin(self) -> Origin:
        """That of its last label: nodules from both a mask and points count as outlined."""
        return self.origin_of(max(self.origins, default=0))


@dataclass(frozen=True)
class Branch:
    """A stretch of centreline between two forks.

    Attributes:
        parent: Index of the branch that it leaves; None for a root. Parents come before their children.
        name: Its label; branches beyond a segmental bronchus or vessel carry that one's name.
        generation: Forks between it and the root.
        points: (N, 3), from the parent's last point outwards.
        radii_mm: (N,) radius at each point.
    """

    parent: int | None
    name: str
    generation: int
    points: np.ndarray
    radii_mm: np.ndarray

    @property
    def length_mm(self) -> float:
        return float(np.linalg.norm(np.diff(self.points, axis=0), axis=1).sum())


@dataclass(frozen=True)
class Lobe:
    """A lobe's size and density; `emphysema_percent` is its share below -950 HU."""

    name: str
    volume_ml: float
    mean_hu: float
    emphysema_percent: float


@dataclass(frozen=True)
class Segment:
    """A segment's size, density and supply.

    Attributes:
        bronchus: Its label among the airways.
        artery: Its label among the vessels, or `NOT_DETERMINED`; so is `vein`.
    """

    name: str
    lobe: str
    volume_ml: float
    mean_hu: float
    emphysema_percent: float
    bronchus: str
    artery: str
    vein: str
    bronchus_diameter_mm: float
    artery_diameter_mm: float | None
    vein_diameter_mm: float | None


@dataclass(frozen=True)
class Fissure:
    """A border between lobes; `seen_percent` of it lies on a fissure in the scan, and the rest is interpolated."""

    name: str
    seen_percent: float


@dataclass(frozen=True)
class Resection:
    """Whole segments or lobes, and wedges of their neighbours, that hold a nodule and its margin.

    Attributes:
        procedure: In words, such as "Segmentectomy of right S1 and right S2".
        segments: Segments to take.
        lobes: Lobes to take whole.
        wedges: Segments or lobes that give only what lies within the margin; `removed_ml` counts that.
        bronchi: Airway labels to divide; `arteries` and `veins` are vessel labels, and omit those not determined.
    """

    procedure: str
    segments: tuple[str, ...]
    lobes: tuple[str, ...]
    wedges: tuple[str, ...]
    bronchi: tuple[str, ...]
    arteries: tuple[str, ...]
    veins: tuple[str, ...]
    removed_ml: float
    remaining_ml: float
    remaining_percent: float


@dataclass(frozen=True)
class Nodule:
    """A nodule that the user pointed out. Distances run from its surface.

    Attributes:
        value: Its value in the nodule map.
        diameter_mm: Longest diameter in any direction.
        solid_diameter_mm: That of the largest solid part of a part-solid nodule; None for the others.
        lung: "right lung" or "left lung".
        lobe: That of its centre, or None where lobes are not known; likewise `segment`.
        segment_distances_mm: To each segment that borders its own or lies within the margin, nearest first.
        margin_mm: The user's, else 20 mm or the diameter, whichever is larger.
        margin_inside_segment: None where the segment is not known.
        resection: The plan, if moving any border by 2 mm changes only its wedges.
        options: Otherwise the resections to choose from; each holds the nodule and its margin.
        notes: What a reader should know about the plan, or why there is none.
    """

    name: str
    value: int
    origin: Origin
    centre: Point
    diameter_mm: float
    volume_ml: float
    mean_hu: float
    texture: Texture
    solid_diameter_mm: float | None
    lung: str
    lobe: str | None
    segment: str | None
    pleura_distance_mm: float
    segment_distances_mm: dict[str, float]
    margin_mm: float
    margin_inside_segment: bool | None
    resection: Resection | None
    options: tuple[Resection, ...]
    notes: tuple[str, ...] = ()

    @property
    def side(self) -> str:
        return self.lung.removesuffix(" lung")


@dataclass(frozen=True)
class Findings:
    """The facts, without voxels: `dataclasses.asdict` of it is JSON.

    Attributes:
        lobes: Only those that were found; likewise `segments`.
        undetermined: For each lobe that is left out, or given without its segments, the reason.
        segmental_bronchi: Names of those that were seen.
        vessel_ml: Volume inside the lungs of "artery", "vein" and "undetermined".
    """

    lobes: tuple[Lobe, ...] = ()
    segments: tuple[Segment, ...] = ()
    fissures: tuple[Fissure, ...] = ()
    undetermined: dict[str, str] = field(default_factory=dict)
    airway_branches: int = 0
    airway_length_mm: float = 0.0
    segmental_bronchi: tuple[str, ...] = ()
    vessel_ml: dict[str, float] = field(default_factory=dict)
    nodules: tuple[Nodule, ...] = ()


@dataclass(frozen=True)
class Anatomy:
    """Everything that was found in one chest.

    Attributes:
        ct: Hounsfield units on the working grid; `lungs` are the lung labels there.
        maps: By the name of their label set and file. Each is also an attribute, such as `lobes`.
        airway_tree: Centrelines of the airways, from the trachea; `vessel_tree` holds those of the vessels.
    """

    ct: Volume
    lungs: Volume
    maps: dict[str, LabelMap]
    airway_tree: tuple[Branch, ...]
    vessel_tree: tuple[Branch, ...]
    findings: Findings

    def __getattr__(self, name: str) -> LabelMap:
        if name not in vars(self).get("maps", ()):
            raise AttributeError(name)
        return self.maps[name]
