"""The cutting guidance task: tissue and instruments outlined, and a curve that keeps off protected tissue."""

import time
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from hilum.core.errors import UsageError
from hilum.core.frame import Detection, Frame, FrameResult
from hilum.core.recall import Recall
from hilum.core.timeline import Timeline
from hilum.guidance.cutting.instance_masks import FoundInstances
from hilum.guidance.cutting.path import (
    WARINESS_LEVELS,
    CurveStatus,
    CuttingPlan,
    CuttingPlanner,
    Guidance,
    Segmentation,
)
from hilum.guidance.cutting.scene_memory import SceneMemory
from hilum.guidance.cutting.tissue_roles import RoleNames, TissueRoles
from hilum.guidance.drawing.canvas import AMBER, BLACK, GREEN, Canvas
from hilum.guidance.drawing.label_maps import enlarge_labels
from hilum.inferers.frame_model import FrameModel
from hilum.inferers.frame_steps import Item, class_maps
from hilum.reports.page import format_number
from hilum.reports.video import TaskReport
from hilum.transforms.datasets.cutting import CurveSource
from hilum.workflows.video_task import VideoTask

DEMONSTRATION_CAPTION = "This curve demonstrates the method. It was not learnt from surgeons."
DEMONSTRATION_NOTICE = (
    "The cutting curve demonstrates the method and was not learnt from surgeons: "
    "its training curves are model-labelled, derived from tissue masks by a rule."
)
NEVER_A_CURVE = {
    CurveStatus.NOT_LEARNT: "These weights were trained without cutting curves, so none is drawn.",
    CurveStatus.NOTHING_PROTECTED: "None of these weights' classes is marked as protected, so no curve is drawn. "
    "Name the classes to keep off with --protect.",
    CurveStatus.BLOCKED: "In validation, too many of these weights' curves touched protected tissue, so none is drawn.",
}


class CuttingGuidance(VideoTask):
    """Segments each frame and plans its cutting curve.

    Args:
        model: Gives `pred`, a probability map for each class and one for the curve, and perhaps `objects`.
        labels: Class name to value, from the weights.
        roles: Which classes are protected, and so on.
        curve_source: Where the weights' training curves came from.
        planner: Refines the rough curve.
        min_score: Objects below it are not listed.
        steady_s: Time constant over which the curve is steadied.
        hold_s: How long the curve carries on behind an instrument.
        recall: From the weights' card. A class without one is not validated.
        wariness: The planner's level that validation found these weights to need; None if none was enough.
    """

    title = "Cutting guidance"

    def __init__(
        self,
        model: FrameModel,
        labels: Mapping[str, int],
        roles: RoleNames,
        curve_source: str,
        planner: CuttingPlanner,
        min_score: float = 0.5,
        steady_s: float = 0.15,
        hold_s: float = 2.0,
        recall: Mapping[str, Recall] | None = None,
        wariness: int | None = 0,
    ) -> None:
        if not 0 <= min_score <= 1:
            raise UsageError("min_score must be from 0 to 1")
        if steady_s < 0 or hold_s < 0:
            raise UsageError("steady_s and hold_s cannot be negative")
        if wariness not in (None, *range(WARINESS_LEVELS)):
            raise UsageError(f"wariness must be a whole number from 0 to {WARINESS_LEVELS - 1}, got {wariness!r}")
        self.model = model
        self.labels = labels
        self.role_names = roles
        self.roles = TissueRoles.from_names(labels, roles)
        self.curve_source = curve_source
        self.planner = planner
        self.min_score = min_score
        self.steady_s = steady_s
        self.hold_s = hold_s
        self.recall = {name: (recall or {}).get(name, Recall()) for name in roles["protected"]}
        self.wariness = wariness
        self._names = {value: name for name, value in labels.items()}
        self._statuses = Timeline()

    @property
    def _standing_refusal(self) -> CurveStatus | None:
        """Why no frame at all can have a curve, if so."""
        if self.curve_source == CurveSource.NONE:
            return CurveStatus.NOT_LEARNT
        if not self.roles.protected:
            return CurveStatus.NOTHING_PROTECTED
        return CurveStatus.BLOCKED if self.wariness is None else None

    def process(self, frames: Iterator[Frame], live: bool = False) -> Iterator[FrameResult]:
        self._statuses = Timeline()
        new_memory = partial(SceneMemory, self.roles.instruments, self.steady_s, self.hold_s)
        memory = new_memory()
        plan = CuttingPlan(self._standing_refusal or CurveStatus.WEAK_EVIDENCE)
        started = time.perf_counter()
        for frame, seen in self.model.stream(frames, live, self._segment, skip_unfamiliar=True):
            if frame.unfamiliar:
                memory = new_memory()
                self._statuses.add(frame.time_s, [CurveStatus.UNFAMILIAR.value])
                yield FrameResult(frame, record=_curve_record(frame, CuttingPlan(CurveStatus.UNFAMILIAR)))
                continue
            if self._standing_refusal is None:
                maps = memory.update(frame.image, seen.maps, frame.time_s)
                previous = plan.curve if memory.continued else None
                plan = self.planner.plan(seen.mask, maps[:-1], maps[-1], self.roles, previous, self.wariness or 0)
            self._statuses.add(frame.time_s, [plan.status.value])
            yield self._result(frame, Guidance(seen, plan, time.perf_counter() - started))
            started = time.perf_counter()

    def _segment(self, frame: Frame, item: Item) -> Segmentation:
        maps = class_maps(item["pred"], len(self.labels) + 1, from_labels=False)
        objects = item.get("objects") or FoundInstances.of_regions(maps[:-1])
        return Segmentation(maps, enlarge_labels(maps[:-1], frame.shape), objects)

    def _result(self, frame: Frame, guidance: Guidance) -> FrameResult:
        found, plan = guidance.seen.instances, guidance.plan
        objects = [
            Detection(self._names[label], float(score), tuple((box * (frame.shape[::-1] * 2)).tolist()))
            for label, score, box in zip(found.labels, found.scores, found.boxes, strict=True)
            if score >= self.min_score
        ]
        interest = len(objects) / 100 + (0 if plan.curve is None else 1 + plan.evidence)
        doubt = "a line to cut was seen, but no safe path along it" if plan.status is CurveStatus.BLOCKED else None
        doubt = None if self._standing_refusal else doubt
        return FrameResult(frame, objects, guidance.seen.mask, _curve_record(frame, plan), guidance, interest, doubt)

    def draw(self, canvas: Canvas, result: FrameResult) -> None:
        if result.frame.unfamiliar:
            return
        guidance: Guidance = result.detail
        protected = self.role_names["protected"]
        canvas.mask(guidance.seen.mask, 0.15, [name for name in self.labels if name not in protected])
        canvas.mask(guidance.seen.mask, 0.4, protected)
        if guidance.plan.curve is None:
            canvas.caption(f"No curve: {guidance.plan.status.value}", AMBER)
        else:
            canvas.line(guidance.plan.curve, BLACK, weight=3.5)
            canvas.line(guidance.plan.curve, GREEN, weight=2)
            canvas.caption("Cutting curve", GREEN)
        # Names stand in a legend, because tags on the objects would hide the very place to cut.
        for name, value in self.labels.items():
            if value:
                canvas.caption(f"{name} (protected)" if name in protected else name, canvas.colours[name])
        if self.curve_source == CurveSource.RULE:
            canvas.caption(DEMONSTRATION_CAPTION, bottom=True)

    def report(self) -> TaskReport:
        counts = self._statuses.frames
        notices = [DEMONSTRATION_NOTICE] if self.curve_source == CurveSource.RULE else []
        if self._standing_refusal is not None:
            notices.append(NEVER_A_CURVE[self._standing_refusal])
        facts = {
            "source": self.curve_source,
            "protected": self.role_names["protected"],
            "margin": self.planner.margin,
            "frames": counts,
            "wariness": self.wariness,
            "recall": {name: figures._asdict() for name, figures in self.recall.items()},
        }
        drawn = counts.get(CurveStatus.DRAWN, 0) / max(sum(counts.values()), 1)
        return TaskReport(
            facts={"curve": facts},
            figures={"Frames with a curve": format_number(100 * drawn, 0, " %")},
            notices=notices,
            timelines={"Cutting curve": self._statuses},
            colours={CurveStatus.DRAWN.value: GREEN},
            legend={"cutting curve": GREEN},
            template="cutting.html",
            context=facts | {"recall": self.recall},
        )


def _curve_record(frame: Frame, plan: CuttingPlan) -> dict[str, Any]:
    return {
        "curve": None if plan.curve is None else frame.area.to_source(plan.curve).round(1).tolist(),
        "curve_status": plan.status.value,
        "curve_evidence": round(plan.evidence, 3),
    }
