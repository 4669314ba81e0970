"""The structures of one chest on the working grid, each found when it is first needed, from those it rests on."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hilum.chest.airways import Airways, find_airways
from hilum.chest.artery_vein import arterial_odds
from hilum.chest.bronchus_names import name_bronchi
from hilum.chest.filters import dilate, erode, smooth
from hilum.chest.fissure_points import find_fissure_points
from hilum.chest.grid import values_at
from hilum.chest.lobes import Lobes, find_lobes
from hilum.chest.segments import Segments, find_segments
from hilum.chest.skeleton import Skeleton
from hilum.chest.vessel_mask import VesselMasks, find_vessels
from hilum.chest.vessel_names import name_arteries, name_veins
from hilum.chest.vessel_tree import VesselTree, trace_vessels
from hilum.core.anatomy import Branch
from hilum.core.errors import RefusedError
from hilum.core.specs import load_labels
from hilum.core.volume import Volume

MIN_ODDS = 1.0
UNDETERMINED, ARTERY, VEIN = 1, 2, 3


@dataclass(frozen=True)
class Survey:
    """Airways, vessels, lobes and segments.

    Attributes:
        nodules: Mask of those pointed out, which must not be taken for vessels.
        too_thick: Why the slices cannot show vessels and segments, if they cannot.
    """

    ct: Volume
    lungs: Volume
    nodules: np.ndarray | None = None
    given_lobes: Lobes | None = None
    too_thick: str | None = None

    @cached_property
    def _inside(self) -> np.ndarray:
        return self.lungs.array > 0

    @cached_property
    def _blurred(self) -> Volume:
        return self.ct.with_array(smooth(self.ct.array.astype(np.float32), 1.0))

    @cached_property
    def _airways(self) -> Airways | str:
        try:
            return find_airways(self.ct, self._inside)
        except RefusedError as error:
            return str(error)

    @cached_property
    def _bronchial_tree(self) -> Skeleton | None:
        return None if isinstance(self._airways, str) else self._airways.tree

    @cached_property
    def _bronchus_names(self) -> np.ndarray:
        if not (tree := self._bronchial_tree):
            return np.zeros(0, np.uint8)
        return name_bronchi(tree, values_at(self.lungs, tree.points), segmental=not self.too_thick)

    @cached_property
    def airway_labels(self) -> np.ndarray:
        tree = self._bronchial_tree
        return tree.graph.paint(self._bronchus_names[tree.owners]) if tree else np.zeros_like(self.lungs.array)

    @property
    def airway_reason(self) -> str | None:
        if isinstance(self._airways, str):
            return self._airways
        return self.too_thick and f"{self.too_thick} to name the segmental bronchi"

    def airway_branches(self) -> tuple[Branch, ...]:
        tree = self._bronchial_tree
        return tree.branches(self._bronchus_names, load_labels("airways")) if tree else ()

    def bronchus_diameter(self, name: str) -> float:
        assert self._bronchial_tree
        return _diameter(self._bronchial_tree.radii[self._bronchus_names == load_labels("airways")[name].value])

    def _bronchial_parts(self, part: str) -> np.ndarray:
        """For each node of the airways, the value of the "lobe" or "segment" that it serves, or 0."""
        table = np.zeros(256, np.uint8)
        for label in load_labels("airways"):
            if part in label.properties:
                table[label.value] = load_labels(f"{part}s")[label.properties[part]].value
        return table[self._bronchus_names]

    @cached_property
    def bronchi(self) -> dict[int, np.ndarray]:
        """Points along each segmental bronchus that was seen, by segment."""
        return _points_by_value(self._bronchial_tree, self._bronchial_parts("segment"))

    @cached_property
    def _vessel_masks(self) -> VesselMasks:
        searched = self._inside if self.nodules is None else self._inside & ~dilate(self.nodules, 1)
        return find_vessels(self.ct.array, self._blurred.array, searched, self.airway_labels > 0)

    @cached_property
    def _vessel_tree(self) -> VesselTree | None:
        if self.too_thick or not self._vessel_masks.clear.any():
            return None
        tree = self._bronchial_tree
        middle = self.ct.geometry.to_patient([np.array(self.ct.array.shape) / 2])
        hila = np.concatenate([middle, tree.points[tree.radii > 2.5]]) if tree else middle
        return trace_vessels(self._vessel_masks.clear, self._blurred, self._inside, hila)

    @cached_property
    def _kinds(self) -> np.ndarray:
        """Whether each node of the vessels is an artery, a vein or undetermined."""
        if not (vessels := self._vessel_tree):
            return np.zeros(0, np.uint8)
        if isinstance(self._airways, str) or not self.bronchi:
            return np.full(len(vessels.calibres), UNDETERMINED, np.uint8)
        odds = arterial_odds(vessels, self._airways)
        sides = [side for points in self.bronchi.values() for side in values_at(self.lungs, points)]
        odds[~np.isin(values_at(self.lungs, vessels.skeleton.points), sides)] = 0
        return np.select([odds >= MIN_ODDS, odds <= -MIN_ODDS], [ARTERY, VEIN], UNDETERMINED).astype(np.uint8)

    @cached_property
    def _artery_segments(self) -> np.ndarray:
        if not (self._vessel_tree and self._bronchial_tree):
            return np.zeros_like(self._kinds)
        arteries = self._kinds == ARTERY
        return name_arteries(
            self._vessel_tree.skeleton, arteries, self._bronchial_tree, self._bronchial_parts("segment")
        )

    @cached_property
    def _vessel_names(self) -> np.ndarray:
        names = self._kinds.copy()
        if self._vessel_tree:
            tree = self._vessel_tree.skeleton
            segments = values_at(self.lungs.with_array(self.segments.labels), tree.points)
            veins = name_veins(tree, self._kinds == VEIN, segments)
            for segment in map(load_labels("segments").__getitem__, np.unique(segments[segments > 0]).tolist()):
                for kind, owners in (("artery", self._artery_segments), ("vein", veins)):
                    names[owners == segment.value] = load_labels("vessels")[segment.properties[kind]].value
        return names

    @cached_property
    def vessel_labels(self) -> np.ndarray:
        if not self._vessel_tree:
            return np.zeros_like(self.lungs.array)
        tree = self._vessel_tree.skeleton
        return tree.graph.paint(self._vessel_names[tree.owners])

    @property
    def vessel_reason(self) -> str | None:
        if not self._vessel_tree:
            return f"{self.too_thick} to follow vessels" if self.too_thick else "no vessels stand out from the lungs"
        return None if self.bronchi else "arteries cannot be told from veins where no segmental bronchi show"

    def vessel_branches(self) -> tuple[Branch, ...]:
        tree = self._vessel_tree
        return tree.skeleton.branches(self._vessel_names, load_labels("vessels")) if tree else ()

    def vessel_diameter(self, name: str) -> float | None:
        named = self._vessel_names == load_labels("vessels")[name].value
        return _diameter(self._vessel_tree.skeleton.radii[named]) if self._vessel_tree and named.any() else None

    def vessel_ml(self) -> dict[str, float]:
        if not self._vessel_tree:
            return {}
        volumes = np.bincount(self._kinds[self._vessel_tree.skeleton.owners], minlength=4) * self.ct.geometry.voxel_ml
        kinds = {"artery": ARTERY, "vein": VEIN, "undetermined": UNDETERMINED}
        return {kind: round(float(volumes[value]), 1) for kind, value in kinds.items()}

    @cached_property
    def lobes(self) -> Lobes:
        if self.given_lobes:
            return self.given_lobes
        vessels = self._vessel_masks.faint
        searched = erode(self._inside, 3) & ~dilate(vessels | (self.airway_labels > 0), 1)
        fissures = find_fissure_points(self._blurred, searched)
        bronchi = _points_by_value(self._bronchial_tree, self._bronchial_parts("lobe"))
        return find_lobes(self.lungs, vessels, fissures, bronchi)

    @cached_property
    def segments(self) -> Segments:
        if self.too_thick:
            present = {lobe.value for lobe in load_labels("lobes")} - set(self.lobes.missing)
            reasons = dict.fromkeys(present, f"{self.too_thick} to show the segmental bronchi")
            return Segments(np.zeros_like(self.lungs.array), reasons)
        arteries = _points_by_value(self._vessel_tree and self._vessel_tree.skeleton, self._artery_segments)
        return find_segments(self.lungs.with_array(self.lobes.labels), self.bronchi, arteries)


def _points_by_value(tree: Skeleton | None, values: np.ndarray) -> dict[int, np.ndarray]:
    return {value: tree.points[values == value] for value in np.unique(values).tolist() if value} if tree else {}


def _diameter(radii: np.ndarray) -> float:
    """Of the stem of a branch: its widest few nodes, less those that a fork swells."""
    return round(2 * float(np.median(np.sort(radii)[-7:])), 1)
