"""What the analysis of a chest finds. Names and values are those of `data_specs/labels/`; points are LPS mm."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from hilum.core.chest.nodules import Candidate, Measures, Search
from hilum.core.chest.opacities import Extent
from hilum.core.chest.vessels import Division, VesselBranch
from hilum.core.specs import Label, LabelSet, load_labels, load_spec
from hilum.core.volume import Volume

Point = tuple[float, float, float]
Origin = Literal["found", "outlined", "given"]
"""Found by Hilum alone, outlined by Hilum from the user's point, or given by the user as a mask."""

Known = Literal["seen", "estimated", "given"]

NOT_DETERMINED = "not determined"


def segments_of(lobe: Label) -> list[Label]:
    """A lobe's segments, without their groups."""
    own = (one for one in load_labels("segments") if one.properties["lobe"] == lobe.name)
    return [one for one in own if "members" not in one.properties]


@dataclass(frozen=True, kw_only=True)
class Basis:
    """How a lobe or segment is known.

    Attributes:
        known: Seen in the scan, estimated, or given by the user.
        evidence: What placed its borders.
        border_error_mm: How far off such a border was on average, where that was measured.
    """

    known: Known = "seen"
    evidence: str = "not stated"
    border_error_mm: float | None = None

    @classmethod
    def of(cls, evidence: str) -> Basis:
        return cls(evidence=evidence, **load_spec("anatomy/evidence")["kinds"][evidence])


def rounded_ml(volume_ml: float, border_error_mm: float | None) -> float:
    """To the largest round step that is under what the error of its borders adds to a volume, or takes from it."""
    error_ml = volume_ml ** (2 / 3) * (border_error_mm or 0) / 10
    step = max(step for step in (1, 5, 10, 20, 50) if step <= max(error_ml, 1))
    return step * round(volume_ml / step)


@dataclass(frozen=True)
class LabelMap:
    """One kind of structure as uint8 labels, or the reason why the scan cannot support it.

    Attributes:
        spec: Its labels, and how the outputs treat it.
        source: On the grid of the CT as it was given.
        working: The same labels on a cropped, canonical, isotropic grid, for meshes and pictures.
        reason: Why there is no map, or why a part of it is left out; None if it is whole.
        origins: For each value that Hilum did not find alone, how it is known.
        bases: For each lobe or segment that Hilum found, what it rests on.
    """

    spec: LabelSet
    source: Volume | None = None
    working: Volume | None = None
    reason: str | None = None
    origins: dict[int, Origin] = field(default_factory=dict)
    bases: dict[int, Basis] = field(default_factory=dict)

    def basis_of(self, value: int) -> Basis:
        if self.origin_of(value) == "given":
            return Basis(known="given", evidence="the user's label map")
        return self.bases.get(value, Basis())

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
class Lobe(Basis):
    """A lobe's size and density; `emphysema_percent` is its share below -950 HU.

    Attributes:
        functioning_ml: Its volume between -950 and -500 HU.
    """

    name: str
    volume_ml: float
    mean_hu: float
    emphysema_percent: float
    functioning_ml: float = 0.0
    percentile_15_hu: float | None = None


@dataclass(frozen=True)
class Segment(Basis):
    """The size, density and supply of a segment, or of a group of segments.

    Attributes:
        bronchus: Its label among the airways, or `NOT_DETERMINED`; likewise `artery` and `vein` among the vessels.
    """

    name: str
    lobe: str
    volume_ml: float
    mean_hu: float
    emphysema_percent: float
    bronchus: str
    artery: str
    vein: str
    bronchus_diameter_mm: float | None
    artery_diameter_mm: float | None
    vein_diameter_mm: float | None
    functioning_ml: float = 0.0
    percentile_15_hu: float | None = None


@dataclass(frozen=True)
class Fissure:
    """A border between lobes; `seen_percent` of it lies on a fissure in the scan, and the rest is interpolated."""

    name: str
    seen_percent: float


@dataclass(frozen=True)
class Clearance:
    """The shortest way from a nodule's surface to a `part` of its lung: a segment, a group or an undivided lobe.

    Attributes:
        wedge_ml: What of that part lies within the margin; in the nodule's own part, out to the nearest pleura.
    """

    part: str
    mm: float
    nodule_point: Point
    border_point: Point
    wedge_ml: float
    wedge_functioning_ml: float


@dataclass(frozen=True)
class Resection:
    """Whole segments or lobes to take, and wedges of others.

    Attributes:
        procedure: In words, such as "Segmentectomy of right S1 and right S2".
        segments: Segments, or groups of them, to take.
        lobes: Lobes to take whole.
        wedges: Segments or lobes that give only what lies within the margin; `removed_ml` counts that.
        bronchi: Airway labels to divide; `arteries` and `veins` are vessel labels. All omit those not determined.
        divisions: Where to divide each bronchus, artery and vein.
        functioning_ml: What is left of both lungs' volume between -950 and -500 HU.
        ppo_fev1: The predicted postoperative value, in the unit of `Findings.fev1`; likewise `ppo_dlco`.
        margin_achieved_mm: From the nodule to the nearest lung that stays: 0 if the nodule is not all taken, and None
            without a nodule or after a pneumonectomy. `margin_to_diameter` is that over the nodule's diameter.
        thinnest: Where that margin is; None where a wedge is cut at it all round.
        estimated: The parts, taken whole or as wedges, whose borders in this plan are estimated.
        border_error_mm: That of the least certain of its borders, where it was measured.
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
    estimated: tuple[str, ...] = ()
    border_error_mm: float | None = None
    divisions: tuple[Division, ...] = ()
    functioning_ml: float = 0.0
    functioning_percent: float | None = None
    ppo_fev1: float | None = None
    ppo_dlco: float | None = None
    margin_achieved_mm: float | None = None
    margin_to_diameter: float | None = None
    thinnest: Clearance | None = None


@dataclass(frozen=True)
class Nodule(Measures):
    """A nodule that the user picked or pointed out. Distances run from its surface.

    Attributes:
        value: Its value in the nodule map.
        lung: "right lung" or "left lung".
        lobe: That of its centre, or None where lobes are not known; likewise `segment`.
        segment_distances_mm: To each segment that borders its own or lies within the margin, nearest first.
        margin_mm: The user's, else 20 mm or the diameter, whichever is larger.
        margin_inside_segment: None where the segment is not known, or an estimated border leaves it open.
        resection: The plan, if moving any border by 2 mm, or an estimated one by its error, changes only its wedges.
        options: Otherwise the resections to choose from; each holds the nodule and its margin.
        compared: Those that the user asked for in its lung.
        clearances: To each part of its lung, nearest first.
        notes: What a reader should know about the plan, or why there is none.
    """

    name: str
    value: int
    origin: Origin
    lung: str
    lobe: str | None
    segment: str | None
    segment_distances_mm: dict[str, float]
    margin_mm: float
    margin_inside_segment: bool | None
    resection: Resection | None
    options: tuple[Resection, ...]
    notes: tuple[str, ...] = ()
    compared: tuple[Resection, ...] = ()
    clearances: dict[str, Clearance] = field(default_factory=dict)

    @property
    def side(self) -> str:
        return self.lung.removesuffix(" lung")


@dataclass(frozen=True)
class Findings:
    """The facts, without voxels: `dataclasses.asdict` of it is JSON.

    Attributes:
        lobes: Only those that were found; likewise `segments`.
        segment_groups: Such as the lingula, where its segments cannot be told apart.
        undetermined: For each lobe that is left out, or given without some or all of its segments, the reason.
        absent_lobes: Those of them that the patient lacks; any other that is left out is withheld.
        segmental_bronchi: Names of those that were seen.
        vessel_ml: Volume inside the lungs of "artery", "vein" and "undetermined".
        candidates: What the `search` takes for nodules, surest first. That is None if it did not run.
        opacities: By "both lungs", and by the name of each lung, lobe and segment; empty if they were not measured.
        severity_score: Of the opacities, 0 to 25; None unless all five lobes are given.
        lung_ml: Of both lungs; `functioning_ml` is the part between -950 and -500 HU.
        fev1: As the user gave it, in any unit; likewise `dlco`.
        resections: Those that the user asked for, apart from any nodule.
        notes: For the reader, a sentence each.
        vessel_branches: The named arteries and veins and the stems that they share, parents first.
        vessel_variants: A sentence for each variant that was found; `vessel_stops` say where the trees stop.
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
    segment_groups: tuple[Segment, ...] = ()
    absent_lobes: tuple[str, ...] = ()
    vessel_branches: tuple[VesselBranch, ...] = ()
    vessel_variants: tuple[str, ...] = ()
    vessel_stops: tuple[str, ...] = ()
    lung_ml: float = 0.0
    functioning_ml: float = 0.0
    fev1: float | None = None
    dlco: float | None = None
    resections: tuple[Resection, ...] = ()
    notes: tuple[str, ...] = ()
    candidates: tuple[Candidate, ...] = ()
    search: Search | None = None
    opacities: dict[str, Extent] = field(default_factory=dict)
    severity_score: int | None = None

    @property
    def regions(self) -> dict[str, Lobe | Segment]:
        """Lobes, segments and their groups, by name."""
        regions: tuple[Lobe | Segment, ...] = (*self.lobes, *self.segments, *self.segment_groups)
        return {one.name: one for one in regions}

    def cautions(self) -> list[str]:
        """The notes, and a sentence each for what is absent, withheld, estimated and undivided."""
        regions, divided = self.regions, {one.lobe for one in (*self.segments, *self.segment_groups)}
        kinds = {
            "Absent": self.absent_lobes,
            "Not given": [name for name in self.undetermined if name not in (*regions, *self.absent_lobes)],
            "Estimated": [name for name, one in regions.items() if one.known == "estimated"],
            "Without segments": [name for name in self.undetermined if name in regions and name not in divided],
        }
        return [*self.notes, *(f"{kind}: {', '.join(names)}." for kind, names in kinds.items() if names)]


@dataclass(frozen=True)
class Anatomy:
    """Everything that was found in one chest.

    Attributes:
        ct: Hounsfield units on the working grid; `lungs` are the lung labels there.
        maps: By the name of their label set and file. Each is also an attribute, such as `lobes`.
        airway_tree: Centrelines of the airways, from the trachea; `vessel_tree` holds those of the vessels.
        checkpoint: Gives the bytes from which `ChestAnalysis` can plan again without finding the anatomy anew.
        resumed: The maps that were taken from such bytes, and not changed since.
    """

    ct: Volume
    lungs: Volume
    maps: dict[str, LabelMap]
    airway_tree: tuple[Branch, ...]
    vessel_tree: tuple[Branch, ...]
    findings: Findings
    checkpoint: Callable[[], bytes] | None = None
    resumed: tuple[str, ...] = ()

    def __getattr__(self, name: str) -> LabelMap:
        if name not in vars(self).get("maps", ()):
            raise AttributeError(name)
        return self.maps[name]
