"""The puncture bundle's task: detection, force and fusion over one recording."""

import math
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from hilum.core.errors import InputError, UsageError
from hilum.core.frame import Detection, Frame, FrameResult
from hilum.core.puncture import Advice, ForceRecording, PunctureState
from hilum.core.recall import Recall
from hilum.core.text import match_key
from hilum.formats.plan import read_plan
from hilum.formats.tables.force import Request, read_force
from hilum.formats.video.footage import Footage, Shot
from hilum.formats.video.sources import VideoSource, find_videos
from hilum.guidance.drawing.canvas import GREEN, WHITE, Canvas
from hilum.guidance.drawing.puncture import ADVICE_COLOURS, PunctureScene, draw_scene
from hilum.guidance.force_chart import ForceChart
from hilum.guidance.puncture.force_fit import fit_force
from hilum.inferers.boxes import BoxFinder, Finds
from hilum.inferers.scene_check import SceneCheck
from hilum.reports.puncture import PunctureLog, state_record
from hilum.reports.video import TaskReport
from hilum.workflows.puncture_detection import PunctureSession
from hilum.workflows.video.job import VideoJob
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
            doubt=f"image: {state.image}" if state.image in ("tip jumped", "lost") else None,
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
        legend = {"planned path": GREEN} if self.plan and self.plan.path else {}
        return replace(
            report, colours=ADVICE_COLOURS, legend=legend | {"needle's tip": WHITE} if self.has_video else {}
        )


def _feed(session: PunctureSession, samples: list[tuple[float, float, float]]) -> None:
    """Force from before the video, or from between frames that are far apart, is judged as it came."""
    polled_s = samples[0][0] if samples else 0.0
    for sample in samples:
        session.add_force(*sample)
        if polled_s + _LONGEST_UNWATCHED_S <= sample[0] < samples[-1][0]:
            polled_s = sample[0]
            session.fusion.update(polled_s)


class BoxDetection(VideoTask):
    """Gives every box, however weak, of the classes in `labels`. The pictures may be frames or force charts."""

    title = "Puncture detection"

    def __init__(self, finder: BoxFinder, labels: Mapping[str, int]) -> None:
        self.finder, self.labels = finder, labels
        self._names = {match_key(name): name for name in labels}
        if unknown := self._names.keys() - set(map(match_key, finder.labels)):
            raise UsageError(f"the weights do not know {sorted(unknown)[0]!r}")

    def process(self, frames: Iterator[Frame], live: bool = False) -> Iterator[FrameResult]:
        for frame, objects in self.finder.model.stream(frames, live, then=self.finder.detections):
            named = ((self._names.get(match_key(found.label)), found) for found in objects)
            yield FrameResult(frame, [replace(found, label=name) for name, found in named if name])


FORCE_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".xlsx")
_LONGEST_FORCE_S = 4 * 3600


class ChartFootage(Footage):
    """The running force chart, as a video."""

    def __init__(self, source: str, recording: ForceRecording, fps: float) -> None:
        super().__init__(source, fps)
        self.recording, self.timed = recording, True
        self.frame_count = math.ceil(recording.time_s[-1] * fps) + 1

    def shots(self) -> Generator[Shot]:
        for number in range(self.frame_count or 0):
            time_s = number / self.fps
            yield Shot(ForceChart.draw(self.recording.time_s, self.recording.force_n, time_s).image, number, time_s)


@dataclass(frozen=True, repr=False)
class ForceSource(VideoSource):
    """A force file that stands in for a video."""

    recording: ForceRecording | None = None

    def open(self, fps: float, threads: int = 1) -> Footage:
        if self.recording is None:
            raise InputError(self.shown, "has not been read")
        return ChartFootage(self.shown, self.recording, fps)


def find_insertions(location: str | Path | None, force_file: str | Path | None = None) -> list[VideoSource]:
    """The videos at `location`, or the force file that it is."""
    sources = find_videos(location)
    if location is None:
        return sources
    is_force = Path(location).suffix.lower() in FORCE_SUFFIXES or str(location) == str(force_file)
    return [ForceSource(**vars(sources[0]))] if is_force and Path(location).is_file() else sources


class PunctureJob(VideoJob):
    """The video job, with a force file beside the video or instead of it.

    Args:
        force_file: See `read_force`, as for the columns and `depth_file`.
        force_offset_s: The video's time at the force file's time 0.
        options: Those of `VideoJob`.
    """

    def __init__(
        self,
        dataset: Sequence[VideoSource],
        task: PunctureDetection,
        force_file: str | Path | None = None,
        force_columns: Request = None,
        force_offset_s: float = 0.0,
        depth_file: str | Path | None = None,
        depth_columns: Request = None,
        **options: Any,
    ) -> None:
        super().__init__(dataset, task, **options)
        if len(dataset) > 1 and (force_file or task.plan):
            raise UsageError(
                f"a force file or a plan belongs to one insertion, but the input holds {len(dataset)} videos"
            )
        if not (isinstance(force_offset_s, int | float) and math.isfinite(force_offset_s)):
            raise UsageError(f"force_offset_s must be a number, got {force_offset_s!r}")
        alone = dataset[0] if dataset and isinstance(dataset[0], ForceSource) else None
        if alone and force_file and Path(force_file).resolve() != Path(alone.location):
            raise UsageError("the input is a force file, so --force cannot name another")
        if not alone and task.plan and not task.plan.path:
            raise UsageError("with video, the plan needs a path")
        path = alone.shown if alone else force_file
        if path is None:
            if depth_file or force_columns or force_offset_s:
                raise UsageError("depth, columns and an offset need a force file: give --force")
            return
        recording = read_force(
            path, force_columns, depth_path=depth_file, depth_columns=depth_columns, guess=not task.plan
        )
        if alone:
            task.force, task.has_video, self.crop = _from_zero(recording, path), False, False
            self.dataset, self.scene, self.hide_text = [replace(alone, recording=task.force)], None, False
        elif recording.timed:
            task.force = replace(recording, time_s=recording.time_s + force_offset_s)
        else:
            raise InputError(path, "has no times, so it cannot be matched with frames; run it without the video")


def _from_zero(recording: ForceRecording, path: str | Path) -> ForceRecording:
    start_s, end_s = recording.time_s[[0, -1]]
    if end_s - start_s > _LONGEST_FORCE_S:
        raise InputError(path, f"spans {(end_s - start_s) / 3600:.3g} hours; the limit is {_LONGEST_FORCE_S // 3600}")
    if 0 <= start_s < 1:
        return recording
    note = f"Times count from the first sample, at {start_s:g} s in the file."
    return replace(recording, time_s=recording.time_s - start_s, notes=(*recording.notes, note))
