"""The stages that find a chest's anatomy. Each reads a `Survey` and adds to it."""

from dataclasses import replace
from typing import Any

import numpy as np
from toolz import groupby

from hilum.chest.airways.naming import name_bronchi
from hilum.chest.airways.tracing import find_airways, wall_height
from hilum.chest.geometry.filters import dilate, erode, smooth
from hilum.chest.geometry.grid import values_at
from hilum.chest.geometry.skeleton import NamedTree
from hilum.chest.lobes.conventions import adopt_lobes
from hilum.chest.lobes.division import MIN_SEEN_SHARE, find_lobes
from hilum.chest.lobes.fissures import FissurePoints, find_bright_sheets, find_marked_sheets
from hilum.chest.lobes.segments import find_segments
from hilum.chest.nodules.outline import number_nodules, outline_nodules
from hilum.chest.nodules.resection import Planner
from hilum.chest.survey import Survey
from hilum.chest.vessels.naming import find_vessels, keep_guided, name_veins
from hilum.chest.vessels.tracing import BrightShapes, find_bright_shapes, vessel_masks
from hilum.core.anatomy import Basis, Fissure, Origin
from hilum.core.errors import RefusedError
from hilum.core.specs import load_labels
from hilum.core.volume import Volume, label_volumes_ml, resample

NOT_SEARCHED = "nodules were not searched for; point one out to have it measured"
MAX_PARENCHYMA_HU = -600
MAX_NOISE_HU = 24
MAX_BLURS = 3


class NoduleStage:
    """Outlines the nodules that the user pointed out. It comes first, so that none is taken for a vessel."""

    def __call__(self, survey: Survey) -> None:
        ct, lungs, mask = survey.source_ct, survey.source_lungs, survey.given.get("nodules")
        if mask is None and not len(survey.nodule_points):
            return survey.add("nodules", None, NOT_SEARCHED)
        labels = np.zeros(ct.array.shape, np.uint8) if mask is None else number_nodules(mask, lungs)
        given = labels.max()
        reason = "; ".join(outline_nodules(ct, lungs, survey.nodule_points, labels)) or None
        origins: dict[int, Origin] = {n + 1: "given" if n < given else "outlined" for n in range(labels.max())}
        survey.add("nodules", ct.with_array(labels), reason, origins)


class AirwayStage:
    """Traces the airways from the trachea, and names the bronchi."""

    def __call__(self, survey: Survey) -> None:
        too_thick = survey.too_thick
        try:
            tree = find_airways(_quiet_ct(survey), survey.lungs.array > 0, survey.marks.airway)
        except RefusedError as error:
            return survey.add("airways", None, str(error))
        labels = name_bronchi(tree, values_at(survey.lungs, tree.points), segmental=not too_thick)
        reason = too_thick and f"{too_thick} to name the segmental bronchi"
        survey.add("airways", NamedTree(tree, labels, load_labels("airways")), reason)


class LobeStage:
    """Cuts the lungs at their fissures, or takes the user's lobes. Finding them needs the airways."""

    def look_ahead(self, survey: Survey) -> None:
        survey.start(*_bright_work(survey))

    def __call__(self, survey: Survey) -> None:
        origins: dict[int, Origin] = {}
        if given := survey.given.get("lobes"):
            lobes = adopt_lobes(resample(given, survey.grid.geometry), survey.lungs)
            origins = {label.value: "given" for label in load_labels("lobes")}
        else:
            _, shapes, fissures = survey.shared(*_bright_work(survey))
            fissures += find_marked_sheets(survey.marks.fissure, survey.lungs)
            _, faint = survey.shared(_vessel_masks, shapes, survey.need("airways").working)
            lobes = find_lobes(survey.ct, survey.lungs, faint, fissures, airways := survey.tree("airways"))
            if lobes.confirmed:  # The fissures overrule a reading of the bronchi that lacks a lobe.
                sides = values_at(survey.lungs, airways.skeleton.points)
                names = name_bronchi(airways.skeleton, sides, present=lobes.confirmed, segmental=not survey.too_thick)
                survey.add("airways", replace(airways, labels=names), survey.need("airways").reason)
                lobes = find_lobes(survey.ct, survey.lungs, faint, fissures, survey.tree("airways"))
        survey.fissures, survey.undetermined = lobes.fissures, dict(lobes.missing)
        survey.absent, survey.collapsed = lobes.absent, lobes.collapsed
        survey.add("lobes", lobes.labels, _by_reason(lobes.missing), origins, _lobe_bases(lobes.fissures))


class VesselStage:
    """Traces the vessels, and tells arteries from veins. Needs the airways and the lobes."""

    def look_ahead(self, survey: Survey) -> None:
        if "airways" in survey.maps and not survey.too_thick:
            survey.start(*self._tracing(survey))

    def __call__(self, survey: Survey) -> None:
        if survey.too_thick:
            return survey.add("vessels", None, f"{survey.too_thick} to follow vessels")
        airways, lobes = survey.tree("airways"), survey.labels("lobes")
        vessels, reason = keep_guided(survey.shared(*self._tracing(survey)), airways, lobes)
        survey.add("vessels", vessels, reason if len(vessels.labels) else "no vessels stand out from the lungs")

    def _tracing(self, survey: Survey) -> tuple[Any, ...]:
        blurred, shapes, _ = survey.shared(*_bright_work(survey))
        clear, _ = survey.shared(_vessel_masks, shapes, survey.need("airways").working)
        walls = survey.shared(_walls, _quiet_ct(survey))
        return find_vessels, clear, blurred, survey.lungs, survey.tree("airways"), walls


class SegmentStage:
    """Divides the lobes into segments, and names the veins after them. Needs the lobes, airways and vessels."""

    def __call__(self, survey: Survey) -> None:
        trees = survey.tree("airways"), survey.tree("vessels")
        found = find_segments(survey.labels("lobes"), *trees, survey.too_thick, survey.collapsed)
        survey.undetermined |= found.coarse
        survey.add("segments", found.labels, _by_reason(survey.undetermined), bases=found.bases)
        if "vessels" in survey.trees:  # A bare map keeps the names that it came with.
            anchored = [value for value, basis in found.bases.items() if basis.evidence != "usual anatomy"]
            vessels = survey.need("vessels")
            named = name_veins(found.vessels, survey.labels("segments"), anchored)
            survey.add("vessels", named, vessels.reason, vessels.origins)


class PlanStage:
    """Measures each nodule and plans its resection, in the smallest parts that earlier stages gave. Needs nodules."""

    def __call__(self, survey: Survey) -> None:
        nodules, lungs = survey.need("nodules"), survey.source_lungs
        if nodules.source is None:
            return
        none = np.zeros_like(survey.lungs.array)
        lobes, segments, airways = (
            survey.labels(name).array if name in survey.maps else none for name in ("lobes", "segments", "airways")
        )
        lung_ml = float(np.count_nonzero(lungs.array) * lungs.geometry.voxel_ml)
        planner = Planner(survey.lungs, lobes, segments, airways, survey.anatomy().findings, lung_ml, survey.margin_mm)
        survey.nodules = [
            planner.plan(value, survey.source_ct, nodules.source, nodules.origin_of(value))
            for value in label_volumes_ml(nodules.source)
        ]


def _lobe_bases(fissures: list[Fissure]) -> dict[int, Basis]:
    """A lobe is seen if each fissure that borders it is."""
    unseen = {fissure.name for fissure in fissures if fissure.seen_percent < 100 * MIN_SEEN_SHARE}
    return {
        lobe.value: Basis.of("bronchi and vessels" if unseen & set(lobe.properties["fissures"]) else "fissure")
        for lobe in load_labels("lobes")
    }


def _by_reason(reasons: dict[int, str]) -> str | None:
    """One line for the lobes that share each reason."""
    named = {load_labels("lobes")[lobe].name: reasons[lobe] for lobe in sorted(reasons)}
    return "; ".join(f"{', '.join(names)}: {reason}" for reason, names in groupby(named.get, named).items()) or None


def _quiet_ct(survey: Survey) -> Volume:
    return survey.shared(_denoised, survey.ct, survey.lungs)


def _denoised(ct: Volume, lungs: Volume) -> Volume:
    """Blurs a sharp or low-dose scan until it is as quiet as the scans that the thresholds suit."""
    for _ in range(MAX_BLURS):
        rows = ct.array[::4, ::4]
        bends = np.diff(rows, 2)[((lungs.array[::4, ::4] > 0) & (rows < MAX_PARENCHYMA_HU))[..., 1:-1]]
        if not bends.size or 0.6 * np.median(np.abs(bends)) < MAX_NOISE_HU:  # The deviation, if noise were white.
            break
        ct = ct.with_array(smooth(ct.array, 0.5))
    return ct


def _walls(ct: Volume) -> Volume:
    return ct.with_array(wall_height(ct.array, 4))


def _bright_work(survey: Survey) -> tuple[Any, ...]:
    nodules = survey.maps.get("nodules")
    return _bright_structures, _quiet_ct(survey), survey.lungs, nodules and nodules.working


def _bright_structures(ct: Volume, lungs: Volume, nodules: Volume | None) -> tuple[Volume, BrightShapes, FissurePoints]:
    searched = (lungs.array > 0) & ~dilate(nodules.array > 0, 1) if nodules else lungs.array > 0
    blurred = ct.with_array(smooth(ct.array.astype(np.float32), 1.0))
    shapes = find_bright_shapes(ct.array, blurred.array, searched)
    return blurred, shapes, find_bright_sheets(blurred, erode(searched, 3) & ~dilate(shapes.faint | shapes.dense, 1))


def _vessel_masks(shapes: BrightShapes, airways: Volume | None) -> tuple[np.ndarray, np.ndarray]:
    return vessel_masks(shapes, airways.array > 0 if airways else np.zeros_like(shapes.faint))
