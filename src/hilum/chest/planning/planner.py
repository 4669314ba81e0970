"""Places a nodule among the lobes and segments, and works out what a resection must take."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.spatial import KDTree

from hilum.chest.geometry.filters import erode
from hilum.chest.geometry.grid import points_of
from hilum.chest.nodules.measures import measure_nodule
from hilum.chest.planning.parts import Parts, in_order, in_words, listed, lobe_of, segment_of, side_of
from hilum.chest.planning.request import Request
from hilum.chest.planning.resection import border_error_mm, resect
from hilum.core.anatomy import NOT_DETERMINED, Branch, Clearance, Findings, Nodule, Origin, Resection
from hilum.core.specs import load_labels
from hilum.core.volume import Volume, bounding_box

USUAL_MARGIN_MM = 20.0
BORDER_UNCERTAINTY_MM = 2.0
"""Of a border that is seen or given; an estimated one has its own error."""
_SWEEP_MM = 4.0


@dataclass(frozen=True)
class Planner:
    """Plans resections in one chest.

    A segment, or a lobe without segments, is taken whole if it holds the nodule's centre or lies mostly within the
    margin. Any other that the margin reaches gives a wedge. Every such rule tips over somewhere, so where an uncertain
    border could tip it, the resections on both sides are options and none is the plan.

    Attributes:
        findings: The lobes and segments as measured.
        margin_mm: None gives the usual margin, or the nodule's diameter if that is larger.
        requests: Resections to work out beside the proposed one; `findings` has all their parts.
    """

    parts: Parts
    findings: Findings
    airways: Sequence[Branch] = ()
    margin_mm: float | None = None
    requests: Sequence[Request] = ()

    def plan(self, value: int, ct: Volume, nodules: Volume, origin: Origin) -> Nodule:
        """The nodule labelled `value` on the CT's own grid."""
        own = nodules.with_array(nodules.array == value)
        box = bounding_box(own.array, 1)
        mask, geometry = own.array[box], nodules.geometry.crop(box)
        points, measures = points_of(mask, geometry), measure_nodule(ct, self.parts.lungs, own)
        rim = points_of(mask & ~erode(np.pad(mask, 1), 1)[1:-1, 1:-1, 1:-1], geometry)
        diameter_mm = measures.diameter_mm
        margin_mm = max(USUAL_MARGIN_MM, diameter_mm) if self.margin_mm is None else float(self.margin_mm)

        half_voxels = float(geometry.spacing.min() + self.parts.lungs.geometry.spacing.min()) / 2
        depths, nearest = self.parts.pleura.query(rim)
        held, homes = self.parts.at(points), self._parts_at(points.mean(axis=0))
        home = homes[0]
        gaps = self._gaps(rim, side_of(home), [home, *held], half_voxels)
        reached = [part for part, gap in gaps.items() if gap[0] < margin_mm or part in (*held, *homes)]
        # The margin may or may not reach these.
        close = [
            part
            for part, gap in gaps.items()
            if part not in reached and gap[0] < margin_mm + border_error_mm(self.findings, home, part)
        ]
        wholes, wedge_ml = self._wholes(points, margin_mm, homes, reached)
        outwards = self.parts.pleura.data[nearest[depths.argmin()]] - rim[depths.argmin()]
        wedge_ml[home] = self._wedge_to_pleura_ml(home, points, outwards, margin_mm)
        clearances = {part: self._clearance(part, *gap, wedge_ml.get(part, 0)) for part, gap in gaps.items()}
        describe = partial(
            resect, self.findings, self.airways, clearances=clearances, margin_mm=margin_mm, diameter_mm=diameter_mm
        )
        options = tuple(describe(whole, set(reached) - set(whole)) for whole in wholes)
        compared = [(one.parts(self.findings), one.wedge) for one in self.requests]
        neighbours = {*reached, *self.parts.neighbours(home)} - {home}
        return Nodule(
            name=load_labels("nodules")[value].name,
            value=value,
            origin=origin,
            **vars(measures),
            lung=f"{side_of(home)} lung",
            lobe=lobe_of(home),
            segment=segment_of(home),
            segment_distances_mm={part: one.mm for part, one in clearances.items() if segment_of(part) in neighbours},
            clearances=clearances,
            margin_mm=round(margin_mm, 1),
            margin_inside_segment=None if not segment_of(home) or (close and len(reached) == 1) else len(reached) == 1,
            resection=options[0] if len(options) == 1 else None,
            options=options if len(options) > 1 else (),
            compared=tuple(
                describe(whole, set(reached) - set(whole) if with_wedges else ())
                for whole, with_wedges in compared
                if not whole or side_of(whole[0]) == side_of(home)
            ),
            notes=tuple(self._notes(options, homes, {part: clearances[part].mm for part in reached}, close)),
        )

    def _parts_at(self, point: np.ndarray) -> list[str]:
        """The part at a point or nearest to it, then those of that lung which an uncertain border could put there."""
        gaps = {part: np.linalg.norm(own - point, axis=1).min() for part, own in self.parts.borders.items()}
        (inside,) = self.parts.at(point)
        here = inside or min(gaps, key=gaps.__getitem__)
        # A border runs half a voxel from the points beside it.
        slack = (0 if inside else gaps[here]) + self.parts.lungs.geometry.spacing.max() / 2
        others = (part for part in gaps if part != here and side_of(part) == side_of(here))
        return [here, *(part for part in others if gaps[part] - slack <= self._uncertainty_mm(here, part))]

    def _uncertainty_mm(self, first: str, second: str) -> float:
        return max(border_error_mm(self.findings, first, second), BORDER_UNCERTAINTY_MM)

    def _gaps(
        self, rim: np.ndarray, side: str, held: list[str | None], half_voxels: float
    ) -> dict[str, tuple[float, np.ndarray, np.ndarray]]:
        """To each part of one lung, nearest first: the distance, and its ends on the nodule and on the part."""
        nodule, gaps = KDTree(rim), {}
        for part, border in self.parts.borders.items():
            if part in held:
                gaps[part] = 0.0, rim.mean(axis=0), rim.mean(axis=0)
            elif side_of(part) == side:
                from_centre = np.linalg.norm(border - rim.mean(axis=0), axis=1)
                near = border[from_centre <= from_centre.min() + np.linalg.norm(np.ptp(rim, axis=0))]
                distances, ends = nodule.query(near)
                at = distances.argmin()
                gaps[part] = max(float(distances[at]) - half_voxels, 0.0), rim[ends[at]], near[at]
        return dict(sorted(gaps.items(), key=lambda item: item[1][0]))

    def _clearance(self, part: str, mm: float, start: np.ndarray, end: np.ndarray, wedge_ml: float) -> Clearance:
        region = self.findings.regions.get(part)
        share = region.functioning_ml / region.volume_ml if region and region.volume_ml else 1
        ends = tuple(start.round(1).tolist()), tuple(end.round(1).tolist())
        return Clearance(part, round(mm, 1), *ends, round(wedge_ml, 1), round(wedge_ml * share, 1))

    def _wholes(
        self, nodule: np.ndarray, margin_mm: float, homes: list[str], reached: list[str]
    ) -> tuple[list[list[str]], dict[str, float]]:
        """The least and the most that is taken whole as the borders move, and what of each part the margin holds."""
        samples, sample_ml = self.parts.samples(reached)
        slack_mm = {part: max(self._uncertainty_mm(part, other) for other in (part, *homes)) for part in reached}
        tree, reach_mm = KDTree(nodule, balanced_tree=False), margin_mm + max(slack_mm.values())
        gaps = {part: tree.query(own, eps=0.01, distance_upper_bound=reach_mm)[0] for part, own in samples.items()}
        medians = {part: np.median(own) for part, own in gaps.items() if lobe_of(part)}
        wholes = {
            frozenset({home, *(part for part, median in medians.items() if median < margin_mm + sign * slack_mm[part])})
            for home in homes
            for sign in (-1, 1)
        }
        order = in_order(reached)
        ranked = sorted(map(in_order, wholes), key=lambda whole: list(map(order.index, whole)))
        wedge_ml = {part: int((own <= margin_mm).sum()) * sample_ml for part, own in gaps.items()}
        return ranked if all(map(lobe_of, homes)) else [], wedge_ml

    def _wedge_to_pleura_ml(self, home: str, nodule: np.ndarray, outwards: np.ndarray, margin_mm: float) -> float:
        """A wedge of the nodule's own part holds its margin, all the way out to the nearest pleura."""
        samples, sample_ml = self.parts.samples([home])
        steps = np.linspace(0, 1, int(np.linalg.norm(outwards) / _SWEEP_MM) + 2)[:, None, None] * outwards
        swept = KDTree((nodule[:: len(nodule) // 2000 + 1] + steps).reshape(-1, 3), balanced_tree=False)
        gaps = swept.query(samples.get(home, nodule[:0]), eps=0.01, distance_upper_bound=margin_mm + 1)[0]
        return int((gaps <= max(margin_mm, 1)).sum()) * sample_ml

    def _notes(
        self, options: tuple[Resection, ...], homes: list[str], reached: dict[str, float], close: list[str]
    ) -> Iterator[str]:
        if not options:
            yield "There is no plan, since the nodule lies where the lobes are not known."
            return
        if len(options) > 1:
            cause = "the margin takes about half of a segment or lobe"
            if len(homes) > 1:
                cause = f"the nodule's centre lies on the border of {listed(list(map(in_words, in_order(homes))))}"
            yield f"The scan does not decide between these plans, since {cause}. Each holds the nodule and its margin."
        if estimated := list(dict.fromkeys(name for option in options for name in option.estimated)):
            error_mm = max(option.border_error_mm or 0 for option in options)
            yield (
                f"This rests on estimated borders ({listed(estimated)}), which are about {error_mm:.0f} mm off on "
                "average. Check them on the planes."
            )
        if close:
            yield f"The margin may also reach {listed(list(map(in_words, close)))}, across an estimated border."
        beyond = {part: gap for part, gap in reached.items() if lobe_of(part) not in (lobe_of(homes[0]), None)}
        if places := [f"{in_words(part)} ({gap:.0f} mm away)" for part, gap in beyond.items()]:
            yield (
                f"The margin crosses a fissure into {listed(places)}. Where the fissure is complete and the nodule "
                "does not reach it, that part may be spared."
            )
        taken = {name for option in options for name in (*option.lobes, *option.segments)}
        segments = (*self.findings.segments, *self.findings.segment_groups)
        for lobe in in_order(taken - {one.lobe for one in segments} - {one.name for one in segments}):
            yield f"The {lobe} is counted whole, since its segments are not known."
        if unknown := [one.name for one in segments if one.name in taken and one.bronchus == NOT_DETERMINED]:
            yield f"The bronchus of {listed(unknown)} was not found, and is not listed."
        if unknown := [one.name for one in segments if one.name in taken and NOT_DETERMINED in (one.artery, one.vein)]:
            yield f"The artery or the vein of {listed(unknown)} was not determined, and is not listed."
        shared = {one.name: one.also_serves for option in options for one in option.divisions if one.also_serves}
        for name, staying in shared.items():
            yield f"Dividing {name} also cuts off a part of {listed(list(staying))}, which would stay."
