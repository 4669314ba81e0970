"""The finest division of each lobe that the evidence supports: by bronchi, else arteries, else the usual anatomy."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from hilum.chest.airways.onward import ways_onward
from hilum.chest.geometry.grid import values_at
from hilum.chest.geometry.skeleton import NamedTree
from hilum.chest.lobes.territories import Course, Territories
from hilum.chest.vessels.naming import VEIN, name_lone_arteries
from hilum.core.anatomy import Basis, segments_of
from hilum.core.specs import Label, load_labels, load_spec
from hilum.core.volume import Box, Volume, bounding_box, label_volumes_ml

Planes = Mapping[str, Sequence[float]]

ONWARD_STEP_MM = 3.0
SIZE_RANGE = (0.33, 2.3)
"""Of a segment, as a multiple of its usual share of the lobe."""
MIN_LOBE_ML = 40
CUT_SECTION_SHARE = 0.25
"""A lobe whose first or last slice is this large, against its largest, goes on well beyond the scan."""
MIN_VEIN_MM = 30.0
UNUSUAL_TRUST = 0.2
"""How much the usual anatomy counts in a lobe that has moved, or that the scan cuts off."""


@dataclass
class Segments:
    """Labels on the working grid.

    Attributes:
        vessels: Those given, with names for the arteries of segments that have no bronchus.
        bases: How each segment or group is known.
        coarse: For each lobe that lacks some or all of its segments, the reason.
    """

    labels: np.ndarray
    vessels: NamedTree
    bases: dict[int, Basis] = field(default_factory=dict)
    coarse: dict[int, str] = field(default_factory=dict)


def find_segments(
    lobes: Volume,
    airways: NamedTree,
    vessels: NamedTree,
    too_thick: str | None = None,
    collapsed: Collection[int] = (),
    usual: Planes | None = None,
    given: Collection[int] = (),
) -> Segments:
    """Divides each lobe that is drawn.

    Args:
        lobes: On the working grid.
        airways: With the segmental bronchi named, as far as they were found.
        vessels: With names for the arteries beside those bronchi.
        too_thick: What is wrong with the slices, if anything.
        collapsed: Lobes that are drawn, but hold little air.
        usual: In place of the shipped usual anatomy.
        given: Lobes whose bronchi the user named. Their segments follow those names, however unusual.
    """
    found = Segments(np.zeros_like(lobes.array), vessels)
    volumes_ml = label_volumes_ml(lobes.crop((slice(None, None, 2),) * 3))
    sound = {value for value, volume_ml in volumes_ml.items() if volume_ml >= MIN_LOBE_ML and value not in collapsed}
    found.coarse = dict.fromkeys(volumes_ml.keys() - sound, "it is too small or too airless to divide")
    for lobe in (lobe for lobe in load_labels("lobes") if lobe.value in sound):
        evidence = Evidence.of(lobe, lobes, airways, is_given=lobe.value in given)
        territories = evidence.territories
        unusual = _unusual(lobe, territories.lobe.array, sound)
        planes = usual or load_spec("anatomy/usual_segments")["planes"]
        scores, named = evidence.scores(found.vessels, planes, is_usual=not unusual)
        kinds, shares = evidence.kinds(scores, named), territories.shares(scores, territories.points)
        anchored = [value for value, kind in kinds.items() if kind == "bronchus"]
        if evidence.is_given:
            parts, faults = np.array(list(kinds), np.uint8) * (shares > 0), list[str]()
        else:
            parts, faults = _finest_parts(lobe, shares, anchored, unusual, too_thick)
        if faults:
            found.coarse[lobe.value] = "; ".join(faults)
        else:
            found.vessels = named
        if (drawn := parts > 0).any():
            found.labels[evidence.box] += territories.draw(scores[drawn], parts[drawn], whole=not evidence.is_given)
        for part in parts[drawn].tolist():
            found.bases[part] = Basis.of("bronchus" if part in anchored else "usual anatomy" if faults else kinds[part])
    return found


@dataclass(frozen=True)
class Evidence:
    """What places the segments of one lobe, which lies in `box` of the working grid.

    Attributes:
        bronchi: The nodes of `airways` for each segment whose bronchus was found, and runs into no other lobe.
        is_given: Whether the user named them.
    """

    lobe: Label
    box: Box
    territories: Territories
    airways: NamedTree
    bronchi: dict[int, np.ndarray]
    is_given: bool = False

    @classmethod
    def of(cls, lobe: Label, lobes: Volume, airways: NamedTree, *, is_given: bool = False) -> Evidence:
        box = bounding_box(lobes.array == lobe.value, 3)
        served, entered = airways.served("segment"), values_at(lobes, airways.skeleton.points)
        nodes = {one.value: np.flatnonzero(served == one.value) for one in segments_of(lobe)}
        bronchi = {
            value: own
            for value, own in nodes.items()
            if own.size and 2 * (entered[own] == lobe.value).sum() >= (entered[own] > 0).sum()
        }
        territories = Territories(lobes.crop(box).with_array(lobes.array[box] == lobe.value))
        return cls(lobe, box, territories, airways, bronchi, is_given and bool(bronchi))

    def courses(self, vessels: NamedTree) -> list[Course]:
        """Each tip is carried on to the lobe's surface, or a bronchus that was followed further would gain ground."""
        tree, mask, courses = self.airways.skeleton, self.territories.lobe, []
        arteries = vessels.served("segment") * values_at(mask, vessels.skeleton.points)
        for segment in segments_of(self.lobe):
            artery = vessels.skeleton.points[arteries == segment.value]
            if (own := self.bronchi.get(segment.value)) is None:
                courses.append(Course(np.zeros((0, 3)), artery, artery))
                continue
            courses.append(Course(tree.points[own], ways_onward(tree, own, mask, ONWARD_STEP_MM), artery))
        return courses

    def scores(self, vessels: NamedTree, usual: Planes, *, is_usual: bool) -> tuple[np.ndarray, NamedTree]:
        """For `Territories.draw`; and the vessels, with names for the arteries that stand in for missing bronchi."""
        members, tree, territories = segments_of(self.lobe), vessels.skeleton, self.territories
        start, inside = np.array([usual[one.name] for one in members]).T, values_at(territories.lobe, tree.points)
        courses = self.courses(vessels)
        start = territories.reordered(start, courses) if self.is_given else start
        planes = territories.fit(start, courses, 1 if is_usual else UNUSUAL_TRUST)
        strays = [members[index].value for index in territories.strays(planes, courses)]
        if strays and not self.is_given:  # As when a blocked bronchus's name went to a branch of its neighbour.
            believed = {value: nodes for value, nodes in self.bronchi.items() if value not in strays}
            return replace(self, bronchi=believed).scores(vessels, usual, is_usual=is_usual)
        if is_usual and (missing := [one.value for one in members if one.value not in self.bronchi]):
            grounds = np.array([one.value for one in members])[(territories.terms(tree.points) @ planes).argmax(axis=1)]
            vessels = name_lone_arteries(vessels, self.airways, grounds * inside, missing)
            planes = territories.fit(start, courses := self.courses(vessels), 1)
        veins = inside & (vessels.labels == VEIN) & (tree.reach > MIN_VEIN_MM)
        scores = territories.scores(planes, courses, tree.points[veins])
        if self.is_given:
            scores = territories.holding(scores, courses)
        return scores, vessels

    def kinds(self, scores: np.ndarray, vessels: NamedTree) -> dict[int, str]:
        """What each segment rests on: its bronchus, or else its artery, if it holds most of that."""
        kinds = {}
        for index, (segment, course) in enumerate(zip(segments_of(self.lobe), self.courses(vessels), strict=True)):
            kind, points = ("bronchus", course.bronchus) if len(course.bronchus) else ("artery", course.artery)
            kinds[segment.value] = kind if self.territories.shares(scores, points)[index] >= 0.5 else "usual anatomy"
        return kinds


def _unusual(lobe: Label, mask: np.ndarray, sound: set[int]) -> str | None:
    """Why the usual anatomy says little about this lobe, if that is so."""
    side, sections = lobe.properties["laterality"], np.count_nonzero(mask, axis=(1, 2))
    if any(other.properties["laterality"] == side and other.value not in sound for other in load_labels("lobes")):
        return "a neighbouring lobe is missing or airless"
    if max(sections[0], sections[-1]) > CUT_SECTION_SHARE * sections.max():
        return "the scan cuts it off"
    return None


def _finest_parts(
    lobe: Label, shares: np.ndarray, bronchi: Collection[int], unusual: str | None, too_thick: str | None
) -> tuple[np.ndarray, list[str]]:
    """For each segment the label to draw it with: its own, its group's, or 0 for none. And why any is not its own."""
    members, spec = segments_of(lobe), load_labels("segments")
    values = np.array([one.value for one in members])
    group_of = {name: group.value for group in spec for name in group.properties.get("members", ())}
    groups = np.array([group_of.get(one.name, 0) for one in members])
    if too_thick:
        coarser = np.where(groups > 0, groups, values) * (groups.any() and not unusual)
        return coarser, [f"{too_thick} to name the segmental bronchi"]
    parts, faults = values.copy(), []
    for index, (one, share, group) in enumerate(zip(members, shares, groups, strict=True)):
        size, is_found = share / one.properties["usual_share"], one.value in bronchi
        not_found = f"{one.properties['bronchus']} was not found"
        if not is_found and one.properties.get("inconstant") and (unusual or size < SIZE_RANGE[0]):
            faults.append(f"{not_found}, so its ground is counted to its neighbours")
            parts[index] *= parts[index] != one.value
        elif (unusual and not is_found) or not SIZE_RANGE[0] <= size <= SIZE_RANGE[1]:
            faults.append(
                f"{not_found}, and no estimate holds where {unusual}"
                if unusual and not is_found
                else f"the bronchi could not be named with confidence: {one.name} would be {share:.0%} of the lobe"
            )
            if not group or (unusual and not np.isin(values[groups == group], list(bronchi)).any()):
                return 0 * parts, faults
            parts[groups == group] = group
    return parts, faults
