"""The anatomy of one chest, from its CT and its lungs: airways, vessels, lobes, segments and nodules."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from toolz import groupby

from hilum.chest.geometry.grid import WorkingGrid
from hilum.chest.lobes.conventions import adopt_lobes
from hilum.chest.lungs.densitometry import Density, measure_regions
from hilum.chest.nodules.outline import number_nodules, outline_nodules
from hilum.chest.nodules.resection import Planner
from hilum.chest.survey import Survey, survey
from hilum.chest.vessels.naming import vessel_volumes
from hilum.core.anatomy import NOT_DETERMINED, Anatomy, Findings, LabelMap, Lobe, Origin, Point, Segment
from hilum.core.errors import RefusedError, UsageError
from hilum.core.specs import load_labels
from hilum.core.volume import Volume, resample

SPACING_MM = 1.0
NOT_SEARCHED = "nodules were not searched for; point one out to have it measured"


@dataclass(frozen=True)
class ChestAnalysis:
    """Finds the anatomy that a segmentectomy is planned on.

    Attributes:
        margin_mm: Around every nodule. None gives 20 mm, or the nodule's diameter if that is larger.
        max_slice_mm: On slices further apart than this, vessels and segments are not given.
    """

    margin_mm: float | None = None
    max_slice_mm: float = 3.2

    def __post_init__(self) -> None:
        for name, value in (
            ("margin_mm", 0 if self.margin_mm is None else self.margin_mm),
            ("max_slice_mm", self.max_slice_mm),
        ):
            if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < np.inf:
                raise UsageError(f"{name} must be a number of millimetres, 0 or more, not {value!r}")

    def __call__(
        self,
        ct: Volume,
        lungs: Volume,
        *,
        nodule_points: Sequence[Point] = (),
        nodule_mask: Volume | None = None,
        lobes: Volume | None = None,
    ) -> Anatomy:
        """Analyses one scan. What the scan cannot support is left out, with the reason.

        Args:
            ct: Hounsfield units, in any orientation and spacing.
            lungs: 1 right and 2 left, on the grid of `ct`.
            nodule_points: One point in each nodule, in LPS mm.
            nodule_mask: Nodules already outlined, on any grid.
            lobes: Lobes to use instead of finding them, numbered 1 to 5, on any grid.

        Raises:
            RefusedError: If a nodule lies outside the lungs, or the given lobes contradict their position.
        """
        if not lungs.array.any():
            raise RefusedError("there are no lungs to analyse")
        grid = WorkingGrid.around(lungs, SPACING_MM)
        nodules, origins = _nodules(ct, lungs, grid, nodule_points, nodule_mask)
        working_lungs = grid.sample_labels(lungs)
        slice_mm = ct.geometry.spacing.max()
        too_thick = f"slices {slice_mm:.3g} mm apart are too thick" if slice_mm > self.max_slice_mm else None
        given = adopt_lobes(resample(lobes, grid.geometry), working_lungs) if lobes else None
        working_ct = grid.sample_ct(ct)
        found = survey(working_ct, working_lungs, nodules.working, given, too_thick)

        def label_map(labels: np.ndarray, reason: str | None, *, fills_lungs: bool = False) -> LabelMap:
            if not labels.any():
                return LabelMap(reason=reason)
            source = grid.restore_parts(labels, working_lungs.array, lungs) if fills_lungs else grid.restore(labels)
            return LabelMap(source, working_lungs.with_array(labels), reason)

        lobe_map = label_map(found.lobes.labels, _by_reason(found.lobes.missing), fills_lungs=True)
        lobe_map = replace(lobe_map, origin="given") if given else lobe_map
        undivided = found.lobes.missing | found.segments.undivided
        segment_map = label_map(found.segments.labels, _by_reason(undivided), fills_lungs=True)
        airway_labels = found.airways.paint()
        airway_map = label_map(airway_labels, found.airway_reason)
        vessel_map = label_map(found.vessels.paint(), found.vessel_reason)
        airway_tree = found.airways.branches()
        findings = Findings(
            lobes=tuple(Lobe(name, *figures) for name, figures in _figures(ct, lobe_map, "lobes").items()),
            segments=tuple(_segment(found, *item) for item in _figures(ct, segment_map, "segments").items()),
            fissures=tuple(found.lobes.fissures),
            undetermined={load_labels("lobes")[lobe].name: undivided[lobe] for lobe in sorted(undivided)},
            airway_branches=len(airway_tree),
            airway_length_mm=round(sum(branch.length_mm for branch in airway_tree), 1),
            segmental_bronchi=tuple(
                load_labels("segments")[key].properties["bronchus"] for key in found.airways.points_by("segment")
            ),
            vessel_ml=vessel_volumes(found.vessels),
        )
        if nodules.source:
            lung_ml = float(np.count_nonzero(lungs.array) * lungs.geometry.voxel_ml)
            maps = found.lobes.labels, found.segments.labels, airway_labels
            planner = Planner(working_lungs, *maps, findings, lung_ml, self.margin_mm)
            plans = (planner.plan(value, ct, nodules.source, origin) for value, origin in enumerate(origins, start=1))
            findings = replace(findings, nodules=tuple(plans))
        maps_found = lobe_map, segment_map, airway_map, vessel_map, nodules
        return Anatomy(working_ct, working_lungs, *maps_found, airway_tree, found.vessels.branches(), findings)


def _nodules(
    ct: Volume, lungs: Volume, grid: WorkingGrid, points: Sequence[Point], mask: Volume | None
) -> tuple[LabelMap, list[Origin]]:
    """The nodules' map, and how each of them is known."""
    if mask is None and not len(points):
        return LabelMap(reason=NOT_SEARCHED), []
    labels = np.zeros(ct.array.shape, np.uint8) if mask is None else number_nodules(mask, lungs)
    given = labels.max()
    reason = "; ".join(outline_nodules(ct, lungs, points, labels)) or None
    origins: list[Origin] = ["given" if index < given else "outlined" for index in range(labels.max())]
    if not origins:
        return LabelMap(reason=reason), []
    return LabelMap(ct.with_array(labels), grid.sample_labels(ct.with_array(labels)), reason, origins[-1]), origins


def _by_reason(reasons: dict[int, str]) -> str | None:
    """One line for the lobes that share each reason."""
    named = {load_labels("lobes")[lobe].name: reasons[lobe] for lobe in sorted(reasons)}
    return "; ".join(f"{', '.join(names)}: {reason}" for reason, names in groupby(named.get, named).items()) or None


def _figures(ct: Volume, labels: LabelMap, spec: str) -> dict[str, tuple[float, float, float]]:
    """Volume, mean HU and share of emphysema by label name, from the scan's own voxels."""
    densities: dict[int, Density] = measure_regions(ct, labels.source) if labels.source else {}
    return {
        load_labels(spec)[value].name: (found.volume_ml, found.mean_hu, found.band_percent["below -950 HU"])
        for value, found in densities.items()
    }


def _segment(found: Survey, name: str, figures: tuple[float, float, float]) -> Segment:
    parts = load_labels("segments")[name].properties
    lobe, bronchus, artery, vein = (parts[key] for key in ("lobe", "bronchus", "artery", "vein"))
    artery_mm, vein_mm = found.vessels.diameter_mm(artery), found.vessels.diameter_mm(vein)
    return Segment(
        name,
        lobe,
        *figures,
        bronchus=bronchus,
        artery=artery if artery_mm else NOT_DETERMINED,
        vein=vein if vein_mm else NOT_DETERMINED,
        bronchus_diameter_mm=found.airways.diameter_mm(bronchus) or 0.0,
        artery_diameter_mm=artery_mm,
        vein_diameter_mm=vein_mm,
    )
