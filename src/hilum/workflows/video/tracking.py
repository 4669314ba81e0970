"""The tissue tracking task: find targets in each frame, and follow them."""

from collections.abc import Iterator
from typing import Any

from hilum.core.frame import Frame, FrameResult
from hilum.guidance.drawing.canvas import Canvas
from hilum.guidance.tracking.targets import TargetFinder, TargetLog, Tracker, target_name
from hilum.inferers.frame_steps import class_maps
from hilum.inferers.streaming import ClipModel
from hilum.reports.page import format_number
from hilum.reports.video import TaskReport
from hilum.workflows.video_task import VideoTask


class TissueTracking(VideoTask):
    """Segments a stream, and gives each target an id that lasts until the scene is cut.

    Args:
        model: Gives each frame's probabilities.
        finder: Turns them into targets.
        memory_s: How long a target may be out of view and still get its old id.
    """

    title = "Tissue tracking"

    def __init__(self, model: ClipModel, finder: TargetFinder, memory_s: float = 1.0) -> None:
        self.model = model
        self.finder = finder
        self.labels = finder.labels
        self.memory_s = memory_s
        self._start(live=False)

    def _start(self, live: bool) -> None:
        self._tracker, self._log = Tracker(self.memory_s), TargetLog()
        self._causal = self.model.is_causal(live)
        self._frames = self._empty_frames = self._cuts = 0

    def process(self, frames: Iterator[Frame], live: bool = False) -> Iterator[FrameResult]:
        self._start(live)
        for frame, targets, is_cut in self.model.stream(frames, live, self._find):
            if is_cut or frame.unfamiliar:
                self._tracker.forget()
            objects = [] if frame.unfamiliar else self._tracker.follow(targets.objects, frame.time_s, frame.shape)
            self._log.add(frame.name, frame.time_s, objects)
            self._frames += 1
            self._empty_frames += not objects
            self._cuts += is_cut
            interest = max((found.score for found in objects), default=0.0)
            yield FrameResult(frame, objects, targets and targets.mask, {"scene_cut": is_cut}, interest=interest)

    def _find(self, frame: Frame, pred: Any) -> Any:
        return self.finder(frame, class_maps(pred, len(self.labels)))

    def draw(self, canvas: Canvas, result: FrameResult) -> None:
        if result.mask is not None:
            # A light tint: the surgeon still has to judge the tissue's own colour.
            canvas.mask(result.mask, opacity=0.12)
        for found in result.objects:
            canvas.tag(f"{target_name(found)} {found.score:.2f}", found.box[:2], canvas.colours[found.label])

    def take_new_weights(self) -> None:
        self.model.model.renew()

    def report(self) -> TaskReport:
        targets, count = self._log.rows(), self._tracker.count
        empty_share = format_number(100 * self._empty_frames / max(self._frames, 1), 0, " %")
        facts = {
            "target_count": count,
            "targets": targets,
            "frames_without_target": self._empty_frames,
            "scene_cuts": self._cuts,
            "causal": self._causal,
        }
        unlisted = f"Of {count} targets, only the {len(targets)} seen in most frames are listed; frames.jsonl has all."
        return TaskReport(
            facts=facts,
            figures={"Targets": str(count), "Frames without one": empty_share, "Scene cuts": str(self._cuts)},
            notices=[unlisted] if count > len(targets) else [],
            timelines={"Each target": self._log.timeline} if targets else {},
            template="tracking.html",
            context=facts,
        )
