"""Measures a nodule, places it among the lobes and segments, and works out what a resection must take."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.spatial import ConvexHull, KDTree
from scipy.spatial.distance import pdist

from hilum.chest.filters import dilate, erode, largest_near, smallest_near
from hilum.chest.grid import points_of, values_at
from hilum.core.anatomy import NOT_DETERMINED, Findings, Nodule, Origin, Resection
from hilum.core.specs import load_labels
from hilum.core.volume import Volume, bounding_box

SOLID_HU = -300
_LOBE_ALONE, _LUNG_ALONE = 100, 200
"""Added to a lobe's value where it has no segments, and to a lung's where it has no lobes."""


@dataclass(frozen=True)
class Planner:
    """Plans resections in one chest.

    Attributes:
        lungs: On the working grid, as are `lobes`, `segments` and `airways`.
        findings: The lobes and segments as measured.
        lung_ml: Of both lungs.
        margin_mm: The least margin; a larger nodule gets its own diameter.
    """

    lungs: Volume
    lobes: np.ndarray
    segments: np.ndarray
    airways: np.ndarray
    findings: Findings
    lung_ml: float
    margin_mm: float

    @cached_property
    def _parts(self) -> Volume:
        """Each voxel of the lungs by the smallest part that it is known to belong to."""
        lungs = self.lungs.array
        coarser = np.where(self.lobes > 0, self.lobes + _LOBE_ALONE, (lungs + _LUNG_ALONE) * (lungs > 0))
        return self.lungs.with_array(np.where(self.segments > 0, self.segments, coarser).astype(np.uint8))

    @cached_property
    def _borders(self) -> np.ndarray:
        """Points of the lungs that touch another part or the outside."""
        parts = self._parts.array
        return points_of((largest_near(parts, 1) != smallest_near(parts, 1)) & (parts > 0), self.lungs.geometry)

    @cached_property
    def _pleura(self) -> KDTree:
        lungs = self.lungs.array > 0
        outside = dilate(lungs, 1) & ~lungs & ~dilate(self.airways > 0, 4)
        outside[0, 0, 0] = True
        return KDTree(points_of(outside, self.lungs.geometry), balanced_tree=False)

    def plan(self, value: int, ct: Volume, nodules: Volume, origin: Origin) -> Nodule:
        """The nodule labelled `value` on the CT's own grid."""
        box = bounding_box(nodules.array == value, 1)
        mask, geometry = nodules.array[box] == value, nodules.geometry.crop(box)
        points, hu = points_of(mask, geometry), ct.array[box][mask]
        rim = points_of(mask & ~erode(np.pad(mask, 1), 1)[1:-1, 1:-1, 1:-1], geometry)
        diameter_mm = _diameter(rim, geometry.spacing.min())
        margin_mm = max(self.margin_mm, diameter_mm)

        held = values_at(self._parts, points)
        border_parts = values_at(self._parts, self._borders)
        home = int(np.bincount(held[held > 0]).argmax()) if held.any() else self._nearest_part(points.mean(axis=0))
        same_lung = np.isin(border_parts, [part for part in np.unique(border_parts) if _side(part) == _side(home)])
        gaps = KDTree(rim).query(self._borders[same_lung & (border_parts != home)], eps=0.01)[0]
        others = border_parts[same_lung & (border_parts != home)]
        half_voxels = float(geometry.spacing.min() + self.lungs.geometry.spacing.min()) / 2
        distances = {
            int(part): 0.0 if part in held else max(float(gaps[others == part].min()) - half_voxels, 0.0)
            for part in np.unique(others)
        }
        taken = [home, *(part for part, distance in distances.items() if distance < margin_mm)]
        neighbours = set(taken) | self._neighbours(home)
        resection, notes = self._resection(taken, distances)
        return Nodule(
            name=load_labels("nodules")[value].name,
            value=value,
            origin=origin,
            centre=tuple(points.mean(axis=0).round(1).tolist()),
            diameter_mm=round(diameter_mm, 1),
            volume_ml=round(len(points) * geometry.voxel_ml, 3),
            mean_hu=round(float(hu.mean()), 1),
            texture=_texture(hu),
            lung=f"{_side(home)} lung",
            lobe=_lobe(home),
            segment=_segment(home),
            pleura_distance_mm=round(
                max(float(self._pleura.query(rim)[0].min()) - half_voxels, 0.0) * bool(held.all()), 1
            ),
            segment_distances_mm={
                name: round(distances[part], 1)
                for part in sorted(distances, key=distances.__getitem__)
                if part in neighbours and (name := _segment(part))
            },
            margin_mm=round(margin_mm, 1),
            margin_inside_segment=len(taken) == 1 if _segment(home) else None,
            resection=resection,
            notes=notes,
        )

    def _nearest_part(self, point: np.ndarray) -> int:
        return int(values_at(self._parts, self._borders[np.linalg.norm(self._borders - point, axis=1).argmin()]))

    def _neighbours(self, part: int) -> set[int]:
        box = bounding_box(self._parts.array == part, 2)
        parts = self._parts.array[box]
        return set(np.unique(parts[dilate(parts == part, 1)]).tolist())

    def _resection(self, parts: list[int], distances: dict[int, float]) -> tuple[Resection | None, tuple[str, ...]]:
        if max(parts) > _LUNG_ALONE:
            return None, ("There is no plan, since the nodule or its margin lies where the lobes are not known.",)
        notes = []
        if beyond := [part for part in parts if _lobe(part) != _lobe(parts[0])]:
            places = [f"{_segment(part) or f'the {_lobe(part)}'} ({distances[part]:.0f} mm away)" for part in beyond]
            notes.append(
                f"The margin crosses a fissure into {_listed(places)}. Where the fissure is complete and the nodule "
                "does not reach it, that part may be spared."
            )
        # Nobody takes a whole lobe for the edge of a margin.
        wedges = [part for part in beyond if not _segment(part) and distances[part] > 0]
        if wedges:
            notes.append("A lobe whose segments are not known gives a wedge, which the volumes do not count.")
        parts = [part for part in parts if part not in wedges]
        names = {_segment(part) for part in parts}
        lobes = []
        for lobe in self.findings.lobes:
            own = {segment.name for segment in self.findings.segments if segment.lobe == lobe.name}
            if lobe.name in map(_lobe, parts) and own <= names:
                lobes.append(lobe)
                if not own:
                    notes.append(f"The {lobe.name} is counted whole, since its segments are not known.")
        lobe_names = [lobe.name for lobe in lobes]
        segments = [segment for segment in self.findings.segments if segment.name in names]
        single = [segment for segment in segments if segment.lobe not in lobe_names]
        side = _side(parts[0])
        is_whole_lung = len(lobes) == sum(lobe.properties["laterality"] == side for lobe in load_labels("lobes"))
        steps = {
            "lobectomy": [f"the {name}" for name in lobe_names],
            "segmentectomy": [segment.name for segment in single],
            "a wedge": [f"the {_lobe(part)}" for part in wedges],
        }
        procedure = ", with ".join(f"{step} of {_listed(targets)}" for step, targets in steps.items() if targets)
        if is_whole_lung:
            procedure = f"{side} pneumonectomy"
        if unknown := [one.name for one in segments if NOT_DETERMINED in (one.artery, one.vein)]:
            notes.append(f"The artery or the vein of {_listed(unknown)} was not determined, and is not listed.")
        removed_ml = sum(lobe.volume_ml for lobe in lobes) + sum(segment.volume_ml for segment in single)
        remaining_ml = max(self.lung_ml - removed_ml, 0)
        return Resection(
            procedure=procedure[0].upper() + procedure[1:],
            segments=tuple(segment.name for segment in segments),
            lobes=tuple(lobe_names),
            bronchi=(*(f"{name} bronchus" for name in lobe_names), *(segment.bronchus for segment in single)),
            arteries=tuple(segment.artery for segment in segments if segment.artery != NOT_DETERMINED),
            veins=tuple(segment.vein for segment in segments if segment.vein != NOT_DETERMINED),
            removed_ml=round(removed_ml, 1),
            remaining_ml=round(remaining_ml, 1),
            remaining_percent=round(100 * remaining_ml / self.lung_ml, 1),
        ), tuple(notes)


def _segment(part: int) -> str | None:
    return load_labels("segments")[int(part)].name if part < _LOBE_ALONE else None


def _lobe(part: int) -> str | None:
    if part < _LOBE_ALONE:
        return str(load_labels("segments")[int(part)].properties["lobe"])
    return load_labels("lobes")[int(part) - _LOBE_ALONE].name if part < _LUNG_ALONE else None


def _side(part: int) -> str:
    lobe = _lobe(part)
    label = load_labels("lobes")[lobe] if lobe else load_labels("lungs")[int(part) - _LUNG_ALONE]
    return str(label.properties["laterality"])


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def _diameter(points: np.ndarray, voxel_mm: float) -> float:
    """The longest chord, which runs between voxels that all but touch the true surface."""
    if len(points) > 200:
        points = points[ConvexHull(points, qhull_options="QJ").vertices]
    return float(max(pdist(points).max(initial=0), voxel_mm))


def _texture(hu: np.ndarray) -> Literal["solid", "part solid", "ground glass"]:
    solid_share = (hu > SOLID_HU).mean()
    return "solid" if solid_share > 0.5 else "part solid" if solid_share > 0.1 else "ground glass"
