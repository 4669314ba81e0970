"""The rules that turn evidence into advice. The first rule that applies decides, and `continue` comes last."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hilum.core.puncture import Advice, Phase
from hilum.core.recall import Recall
from hilum.guidance.puncture.course import Fix
from hilum.guidance.puncture.tissues import LayerTracker, StructureMemory

REACTION_S = 0.2
"""The way that the needle travels in this time is added to every margin."""

Verdict = tuple[Advice, str]


@dataclass(frozen=True)
class Evidence:
    """Everything that the rules look at.

    Attributes:
        fix: None if nothing places the tip.
        alarm: What force did that the plan does not explain, until someone acknowledges it.
        is_watched: Whether there is a picture, or was one that showed the tip.
        recall: For each class that the detector looks for in pictures.
    """

    fix: Fix | None
    has_tip: bool
    has_force: bool
    alarm: str | None
    phase: Phase | None
    is_watched: bool
    structures: StructureMemory
    layers: LayerTracker
    recall: Mapping[str, Recall]


def advise(evidence: Evidence) -> Verdict:
    """The advice for an insertion that has a plan, and the reason for it."""
    if evidence.alarm:
        return Advice.STOP, evidence.alarm
    if not evidence.has_tip and not evidence.has_force:
        return Advice.STOP, "neither a seen tip nor usable force"
    if evidence.fix is None:
        return (
            Advice.STOP,
            "force alone cannot place the tip without a depth column, or layers and speed_mm_s in the plan",
        )
    rules = _sources_disagree, _protected_structure, _protected_layer, _off_path, _at_target, _going_back, _unwatched
    for rule in rules:
        if verdict := rule(evidence, evidence.fix):
            return verdict
    if evidence.has_tip and evidence.has_force:
        return Advice.CONTINUE, "on the path"
    return Advice.CONTINUE, "on the path, by the image alone" if evidence.has_tip else "no tip seen; by force alone"


def _reach_mm(fix: Fix) -> float:
    """How much farther than its place the tip may be by the time that it has stopped."""
    return fix.deepest_mm - fix.depth_mm + REACTION_S * max(fix.speed_mm_s, 0)


def _sources_disagree(evidence: Evidence, fix: Fix) -> Verdict | None:
    if fix.disagreement_mm > evidence.layers.plan.depth_tolerance_mm:
        return Advice.STOP, "the image and the depth column disagree; the tip may have left the image's plane"
    return None


def _protected_structure(evidence: Evidence, fix: Fix) -> Verdict | None:
    plan = evidence.layers.plan
    inside = [label for label in evidence.structures.around(fix.point) if label in plan.protected]
    if inside and evidence.has_tip:
        return Advice.WITHDRAW, f"tip is inside protected {inside[0]}"
    way = fix.point + np.linspace(0, _reach_mm(fix), 9)[:, None] * fix.heading
    nearest = evidence.structures.nearest_protected(way)
    if nearest and nearest[0] <= plan.margin_mm:
        return Advice.STOP, f"tip is about to enter protected {nearest[1]}"
    return None


def _protected_layer(evidence: Evidence, fix: Fix) -> Verdict | None:
    plan = evidence.layers.plan
    if evidence.layers.felt_tissue in plan.protected:
        return Advice.STOP, f"the rupture was that of protected {evidence.layers.felt_tissue}"
    for layer in plan.layers:
        if layer.tissue in plan.protected and fix.depth_mm + _reach_mm(fix) + plan.margin_mm >= layer.depth_mm:
            return Advice.STOP, f"tip is about to enter protected {layer.tissue}"
    return None


def _off_path(evidence: Evidence, fix: Fix) -> Verdict | None:
    if fix.deviation_mm > evidence.layers.plan.max_deviation_mm:
        return Advice.STOP, "tip is off the planned path"
    return None


def _at_target(evidence: Evidence, fix: Fix) -> Verdict | None:
    layers = evidence.layers
    plan, length_mm = layers.plan, layers.course.path.length_mm
    if fix.deepest_mm < length_mm - plan.target_radius_mm:
        return None
    if fix.depth_mm > length_mm + plan.target_radius_mm:
        return (
            (Advice.WITHDRAW, "tip is past the target")
            if fix.is_measured
            else (Advice.STOP, "tip may be past the target")
        )
    was_felt = plan.target is not None and layers.felt_tissue == plan.target
    is_there = fix.depth_mm >= length_mm - plan.target_radius_mm and fix.deviation_mm <= plan.target_radius_mm
    if not is_there or not (fix.is_measured or was_felt):
        return Advice.STOP, "tip may be at the target's depth, but is not confirmed on it"
    was_seen = plan.target in evidence.structures.around(fix.point, plan.target_radius_mm)
    if plan.target is None or was_felt or was_seen:
        return Advice.TARGET_REACHED, "at the end of the path"
    return Advice.STOP, f"at the end of the path, but {plan.target} was neither seen nor felt there"


def _going_back(evidence: Evidence, fix: Fix) -> Verdict | None:
    return (Advice.STOP, "the needle is being withdrawn") if evidence.phase is Phase.WITHDRAWAL else None


def _unwatched(evidence: Evidence, fix: Fix) -> Verdict | None:
    """Seeing no protected tissue ahead means that there is none only if it would have been seen."""
    plan = evidence.layers.plan
    for name in plan.protected:
        is_looked_for = bool(plan.path) and name in evidence.recall
        if not is_looked_for and any(layer.tissue == name for layer in plan.layers):
            continue
        if plan.path and not (recall := evidence.recall.get(name, Recall())).is_reliable:
            return Advice.STOP, f"the weights may miss protected {name}: {recall.text}"
        if not evidence.is_watched:
            return Advice.STOP, f"without a picture, nothing watches for protected {name}"
    return None
