"""Measures a nodule, places it among the lobes and segments, and works out what a resection must take."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import ConvexHull, KDTree
from scipy.spatial.distance import pdist

from hilum.chest.geometry.filters import dilate, erode, largest_near, smallest_near
from hilum.chest.geometry.grid import points_of, values_at
from hilum.chest.nodules.texture import find_texture
from hilum.core.anatomy import NOT_DETERMINED, Findings, Nodule, Origin, Resection
from hilum.core.specs import load_labels
from hilum.core.volume import Volume, bounding_box

USUAL_MARGIN_MM = 20.0
BORDER_UNCERTAINTY_MM = 2.0
"""Of a border that is seen or given; an estimated one has its own error."""
_LOBE_ALONE, _LUNG_ALONE = 100, 200
"""Added to a lobe's value where it has no segments, and to a lung's where it has no lobes."""


@dataclass(frozen=True)
class Planner:
    """Plans resections in one chest.

    A segment, or a lobe without segments, is taken whole if it holds the nodule's centre or lies mostly within the
    margin. Any other that the margin reaches gives a wedge. Every such rule tips over somewhere, so where an uncertain
    border could tip it, the resections on both sides are options and none is the plan.

    Attributes:
        lungs: On the working grid, as are `lobes`, `segments` and `airways`.
        findings: The lobes and segments as measured.
        lung_ml: Of both lungs.
        margin_mm: None gives the usual margin, or the nodule's diameter if that is larger.
    """

    lungs: Volume
    lobes: np.ndarray
    segments: np.ndarray
    airways: np.ndarray
    findings: Findings
    lung_ml: float
    margin_mm: float | None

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
        own = nodules.with_array(nodules.array == value)
        box = bounding_box(own.array, 1)
        mask, geometry = own.array[box], nodules.geometry.crop(box)
        points, hu = points_of(mask, geometry), ct.array[box][mask]
        rim = points_of(mask & ~erode(np.pad(mask, 1), 1)[1:-1, 1:-1, 1:-1], geometry)
        diameter_mm = _diameter(rim, geometry.spacing.min())
        texture, solid = find_texture(ct, own)
        margin_mm = max(USUAL_MARGIN_MM, diameter_mm) if self.margin_mm is None else float(self.margin_mm)

        held = np.unique(values_at(self._parts, points))
        border_parts = values_at(self._parts, self._borders)
        homes = self._parts_at(points.mean(axis=0))
        home = homes[0]
        same_lung = np.isin(border_parts, [part for part in np.unique(border_parts) if _side(part) == _side(home)])
        gaps = KDTree(rim).query(self._borders[same_lung & (border_parts != home)], eps=0.01)[0]
        others = border_parts[same_lung & (border_parts != home)]
        half_voxels = float(geometry.spacing.min() + self.lungs.geometry.spacing.min()) / 2
        distances = {
            int(part): 0.0 if part in held else max(float(gaps[others == part].min()) - half_voxels, 0.0)
            for part in np.unique(others)
        }
        reached = {home: 0.0} | {
            part: gap for part, gap in distances.items() if gap < margin_mm or part in (*held, *homes)
        }
        neighbours = set(reached) | self._neighbours(home)
        options = self._options(points, margin_mm, homes, list(reached))
        # The margin may or may not reach these.
        close = [
            part
            for part, gap in distances.items()
            if part not in reached and gap < margin_mm + self._estimate_mm(home, part)
        ]
        is_inside = None if not _segment(home) or (close and len(reached) == 1) else len(reached) == 1
        return Nodule(
            name=load_labels("nodules")[value].name,
            value=value,
            origin=origin,
            centre=tuple(points.mean(axis=0).round(1).tolist()),
            diameter_mm=round(diameter_mm, 1),
            volume_ml=round(len(points) * geometry.voxel_ml, 3),
            mean_hu=round(float(hu.mean()), 1),
            texture=texture,
            solid_diameter_mm=round(min(_diameter(solid, 1), diameter_mm), 1) if texture == "part-solid" else None,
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
            margin_inside_segment=is_inside,
            resection=options[0] if len(options) == 1 else None,
            options=options if len(options) > 1 else (),
            notes=tuple(self._notes(options, homes, reached, close)),
        )

    def _parts_at(self, point: np.ndarray) -> list[int]:
        """The part at a point or nearest to it, then those of that lung which an uncertain border could put there."""
        gaps = np.linalg.norm(self._borders - point, axis=1)
        here = int(values_at(self._parts, point))
        # A border runs half a voxel from the points beside it.
        gaps -= (0 if here else gaps.min()) + self.lungs.geometry.spacing.max() / 2
        parts = values_at(self._parts, self._borders)
        here = here or int(parts[gaps.argmin()])
        others = (part for part in np.unique(parts).tolist() if part != here and _side(part) == _side(here))
        return [here, *(part for part in others if gaps[parts == part].min() <= self._uncertainty_mm(here, part))]

    def _estimate_mm(self, first: int, second: int) -> float:
        """The error of the border between two parts if it is estimated, else 0. Given one part twice, its own."""
        regions = self.findings.regions

        def error(name: str | None) -> float:
            return regions[name].border_error_mm or 0 if name in regions and regions[name].known == "estimated" else 0

        if _lobe(first) != _lobe(second):  # Both lobes are estimated if the fissure between them is.
            return min(error(_lobe(first)), error(_lobe(second)))
        return max(error(_name(first)), error(_name(second)))

    def _uncertainty_mm(self, first: int, second: int) -> float:
        return max(self._estimate_mm(first, second), BORDER_UNCERTAINTY_MM)

    def _neighbours(self, part: int) -> set[int]:
        box = bounding_box(self._parts.array == part, 2)
        parts = self._parts.array[box]
        return set(np.unique(parts[dilate(parts == part, 1)]).tolist())

    def _options(
        self, nodule: np.ndarray, margin_mm: float, homes: list[int], reached: list[int]
    ) -> tuple[Resection, ...]:
        """The least and the most that is taken whole as the borders move, for each part that may hold the centre."""
        if max(homes) > _LUNG_ALONE:
            return ()
        coarse = self._parts.crop((slice(None, None, 2),) * 3)
        points = points_of(np.isin(coarse.array, reached), coarse.geometry)
        slack_mm = {part: max(self._uncertainty_mm(part, other) for other in (part, *homes)) for part in reached}
        parts, reach_mm = values_at(coarse, points), margin_mm + max(slack_mm.values())
        gaps = KDTree(nodule, balanced_tree=False).query(points, eps=0.01, distance_upper_bound=reach_mm)[0]
        wedge_ml = {
            part: int((gaps[parts == part] <= margin_mm).sum()) * coarse.geometry.voxel_ml for part in sorted(reached)
        }
        medians = {part: np.median(gaps[parts == part]) for part in np.unique(parts).tolist() if part < _LUNG_ALONE}
        wholes = {
            frozenset({home, *(part for part, median in medians.items() if median < margin_mm + sign * slack_mm[part])})
            for home in homes
            for sign in (-1, 1)
        }
        return tuple(self._resection(whole, wedge_ml) for whole in sorted(map(sorted, wholes)))

    def _resection(self, parts: list[int], wedge_ml: dict[int, float]) -> Resection:
        """Takes `parts` whole, and a wedge of the others in `wedge_ml`."""
        wedges = [part for part in wedge_ml if part not in parts]
        names, known = {_segment(part) for part in parts}, (*self.findings.segments, *self.findings.segment_groups)
        lobes = []
        for lobe in self.findings.lobes:
            own = {segment.name for segment in known if segment.lobe == lobe.name}
            if lobe.name in map(_lobe, parts) and own <= names:
                lobes.append(lobe)
        lobe_names = [lobe.name for lobe in lobes]
        segments = [segment for segment in known if segment.name in names]
        single = [segment for segment in segments if segment.lobe not in lobe_names]
        side = _side(parts[0])
        gone = {*lobe_names, *self.findings.absent_lobes}
        is_whole_lung = all(lobe.name in gone for lobe in load_labels("lobes") if lobe.properties["laterality"] == side)
        cuts = [part for part in parts if _lobe(part) not in lobe_names]
        # Borders inside a lobe that is taken whole do not matter.
        taken = [*(_LOBE_ALONE + load_labels("lobes")[name].value for name in lobe_names), *cuts]
        errors = {part: self._estimate_mm(part, part) for part in taken}
        errors |= {part: max(self._estimate_mm(part, other) for other in taken) for part in wedges}
        estimated = [part for part, error in errors.items() if error]
        measured = [self.findings.regions[_name(part)].border_error_mm for part in taken]
        steps = {
            "lobectomy": [f"the {name}" for name in lobe_names],
            "segmentectomy": [_in_words(part) for part in cuts],
            "a wedge": [_in_words(part) for part in wedges],
        }
        procedure = ", with ".join(f"{step} of {_listed(targets)}" for step, targets in steps.items() if targets)
        if is_whole_lung:
            procedure = f"{side} pneumonectomy"
        removed_ml = (
            sum(one.volume_ml for one in lobes)
            + sum(one.volume_ml for one in single)
            + sum(wedge_ml[part] for part in wedges)
        )
        remaining_ml = max(self.lung_ml - removed_ml, 0)
        return Resection(
            procedure=procedure[0].upper() + procedure[1:],
            segments=tuple(segment.name for segment in segments),
            lobes=tuple(lobe_names),
            wedges=tuple(map(_name, wedges)),
            bronchi=(
                *(f"{name} bronchus" for name in lobe_names),
                *(one.bronchus for one in single if one.bronchus != NOT_DETERMINED),
            ),
            arteries=tuple(segment.artery for segment in segments if segment.artery != NOT_DETERMINED),
            veins=tuple(segment.vein for segment in segments if segment.vein != NOT_DETERMINED),
            removed_ml=round(removed_ml, 1),
            remaining_ml=round(remaining_ml, 1),
            remaining_percent=round(100 * remaining_ml / self.lung_ml, 1),
            estimated=tuple(map(_name, estimated)),
            border_error_mm=max(filter(None, (*errors.values(), *measured)), default=None),
        )

    def _notes(
        self, options: tuple[Resection, ...], homes: list[int], reached: dict[int, float], close: list[int]
    ) -> Iterator[str]:
        if not options:
            yield "There is no plan, since the nodule lies where the lobes are not known."
            return
        if len(options) > 1:
            cause = "the margin takes about half of a segment or lobe"
            if len(homes) > 1:
                cause = (
                    f"the nodule's centre lies on the border of {_listed([_in_words(part) for part in sorted(homes)])}"
                )
            yield f"The scan does not decide between these plans, since {cause}. Each holds the nodule and its margin."
        if estimated := list(dict.fromkeys(name for option in options for name in option.estimated)):
            error_mm = max(option.border_error_mm or 0 for option in options)
            yield (
                f"This rests on estimated borders ({_listed(estimated)}), which are about {error_mm:.0f} mm off on "
                "average. Check them on the planes."
            )
        if close:
            yield f"The margin may also reach {_listed(list(map(_in_words, close)))}, across an estimated border."
        beyond = {part: gap for part, gap in reached.items() if _lobe(part) not in (_lobe(homes[0]), None)}
        if places := [f"{_in_words(part)} ({gap:.0f} mm away)" for part, gap in beyond.items()]:
            yield (
                f"The margin crosses a fissure into {_listed(places)}. Where the fissure is complete and the nodule "
                "does not reach it, that part may be spared."
            )
        taken = {name for option in options for name in (*option.lobes, *option.segments)}
        for part in reached:
            if not _segment(part) and _lobe(part) in taken:
                yield f"The {_lobe(part)} is counted whole, since its segments are not known."
        segments = [one for one in (*self.findings.segments, *self.findings.segment_groups) if one.name in taken]
        if unknown := [one.name for one in segments if one.bronchus == NOT_DETERMINED]:
            yield f"The bronchus of {_listed(unknown)} was not found, and is not listed."
        if unknown := [one.name for one in segments if NOT_DETERMINED in (one.artery, one.vein)]:
            yield f"The artery or the vein of {_listed(unknown)} was not determined, and is not listed."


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


def _name(part: int) -> str:
    return _segment(part) or _lobe(part) or f"{_side(part)} lung"


def _in_words(part: int) -> str:
    is_segment = _segment(part) and "members" not in load_labels("segments")[int(part)].properties
    return _name(part) if is_segment else f"the {_name(part)}{'' if _lobe(part) else ' where its lobes are not known'}"


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def _diameter(points: np.ndarray, voxel_mm: float) -> float:
    """The longest chord, which runs between voxels that all but touch the true surface."""
    if len(points) > 200:
        points = points[ConvexHull(points, qhull_options="QJ").vertices]
    return float(max(pdist(points).max(initial=0), voxel_mm))
