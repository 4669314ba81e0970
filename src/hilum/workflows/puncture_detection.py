"""The puncture bundle's task: detection, force and fusion over one recording."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hilum.core.errors import UsageError
from hilum.core.force import ForceRecording
from hilum.core.frame import Detection, Frame, FrameResult
from hilum.core.puncture import Advice, PunctureState
from hilum.core.recall import Recall
from hilum.formats.plan import read_plan
from hilum.guidance.canvas import Canvas
from hilum.guidance.force_chart import ForceChart
from hilum.guidance.force_fit import fit_force
from hilum.guidance.puncture_drawing import ADVICE_COLOURS, PunctureScene, draw_scene
from hilum.inferers.box_finder import BoxFinder, Finds
from hilum.inferers.scene_check import SceneCheck
from hilum.reports.puncture import PunctureLog, state_record
from hilum.reports.video import TaskReport
from hilum.workflows.launch import load_recipe
from hilum.workflows.puncture_session import PunctureSession
from hilum.workflows.video_task import VideoTask

_LONGEST_UNWATCHED_S = 0.1


class PunctureDetection(VideoTask):
    """Gives each frame its objects and a `state`.

    Args:
        simulated_labels: Those that the weights have never seen in real data.
        plan_file: Without a plan, the advice is always to stop.
        mm_per_pixel: The height of a source pixel.
        scene: For sessions that are fed picture by picture.
        recall: From the weights' card.

    Attributes:
        force: Recorded on the video's clock.
        has_video: False where the frames are only the force chart.
    """

    title = "Puncture detection"

    def __init__(
        self,
        finder: BoxFinder,
        simulated_labels: Sequence[str],
        plan_file: str | Path | None = None,
        mm_per_pixel: float | None = None,
        scene: SceneCheck | None = None,
        recall: Mapping[str, Recall] | None = None,
    ) -> None:
        self.finder, self.labels, self.simulated_labels = finder, finder.labels, simulated_labels
        self.plan = None if plan_file is None else read_plan(plan_file)
        self.mm_per_pixel, self.scene, self.recall = mm_per_pixel, scene, recall
        self.force: ForceRecording | None = None
        self.has_video = True
        self._log = PunctureLog()
        self.session()  # Refuses a plan that the weights or the scale cannot serve, before any work is done.

    def session(self, pixel_aspect: float = 1.0) -> PunctureSession:
        """A new insertion, to be fed sample by sample."""
        return PunctureSession(
            self.finder, self.simulated_labels, self.plan, self.mm_per_pixel, pixel_aspect, self.scene, self.recall
        )

    def process(self, frames: Iterator[Frame], live: bool = False) -> Iterator[FrameResult]:
        if live and self.force is not None:
            raise UsageError("a force file cannot go with live video; feed both to a session from Python")
        self._log = PunctureLog()
        session, fed = None, 0
        stream = self.finder.in_frames(frames, live) if self.has_video else ((frame, None) for frame in frames)
        for frame, finds in stream:
            session = session or self.session(frame.area.pixel_aspect)
            if self.force is not None:
                due = int(np.searchsorted(self.force.time_s, frame.time_s + 1e-9, side="right"))
                _feed(session, self.force.samples(fed, due))
                fed = due
            state = session.poll(frame.time_s) if finds is None else session.add_finds(frame, finds)
            self._log.add(frame, state, session.patterns)
            yield self._result(frame, finds or Finds([]), state, session)

    def _result(self, frame: Frame, finds: Finds, state: PunctureState, session: PunctureSession) -> FrameResult:
        scene = PunctureScene(state, tip=state.tip and frame.area.to_picture(state.tip))
        if self.has_video and self.plan is not None and not frame.unfamiliar:
            scene = replace(scene, path=frame.area.to_picture(self.plan.path))
        return FrameResult(
            frame,
            objects=[found for found in finds.objects if found.score >= self.finder.least_score],
            record={"state": state_record(state, session.patterns)},
            detail=(scene, session.patterns),
            interest=2 * self._log.has_just_changed + (state.advice is not Advice.CONTINUE) + (state.tip is not None),
        )

    def draw(self, canvas: Canvas, result: FrameResult) -> None:
        super().draw(canvas, result)
        scene, patterns = result.detail
        if self.force is not None:
            chart = ForceChart.draw(self.force.time_s, self.force.force_n, result.frame.time_s)
            boxes = [
                Detection(each.label, each.score, tuple(box), {"text": each.text})
                for each in patterns
                if (box := chart.box(each.start_s, each.end_s)) is not None
            ]
            scene = replace(scene, chart=chart if self.has_video else None, patterns=boxes)
        draw_scene(canvas, scene)

    def report(self) -> TaskReport:
        fit = None if self.force is None else fit_force(self.force)
        report = self._log.report(self.plan, self.force, fit, self.session().fusion.recall)
        return replace(report, colours=ADVICE_COLOURS)


def open_session(
    plan_file: str | Path | None = None, mm_per_pixel: float | None = None, **config: Any
) -> PunctureSession:
    """A session with the shipped bundle. Any other key of its inference.json, such as `weights`, can be set."""
    options = {"dataset_dir": ".", "output_dir": ".", "plan_file": plan_file, "mm_per_pixel": mm_per_pixel, **config}
    return load_recipe("puncture_detection", "inference", options).build("puncture_task").session()


def _feed(session: PunctureSession, samples: list[tuple[float, float, float]]) -> None:
    """Force from before the video, or from between frames that are far apart, is judged as it came."""
    polled_s = samples[0][0] if samples else 0.0
    for sample in samples:
        session.add_force(*sample)
        if polled_s + _LONGEST_UNWATCHED_S <= sample[0] < samples[-1][0]:
            polled_s = sample[0]
            session.fusion.update(polled_s)
