"""Scores any video bundle on labelled frames, through the same task that inference runs."""

import heapq
import math
import time
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from monai.utils import ensure_tuple
from torch import nn

from hilum.core.errors import InputError, UsageError
from hilum.core.frame import Detection, Frame, FrameResult
from hilum.core.text import counted, first_few
from hilum.evaluators.frames import FrameMetric, OverlapMetric, Prediction
from hilum.formats.annotations.dataset import LabelledSet, by_video, fingerprint, read_pictures
from hilum.formats.annotations.records import Annotation, LabelledFrame
from hilum.formats.atomic import make_output_folder
from hilum.formats.video.picture import restore_source
from hilum.guidance.drawing.canvas import GREEN, Canvas, label_colours
from hilum.reports.frame_evaluation import EvaluationReport, WorstFrame, write_evaluation
from hilum.runtime.weights import read_card
from hilum.workflows.cohort.case_folder import CaseFolder
from hilum.workflows.cohort.handlers import HandledJob
from hilum.workflows.console import progress_bar, say
from hilum.workflows.video.stills import hide_burnt_in_text
from hilum.workflows.video_task import VideoTask

_PANEL_WIDTH = 420
_LEAST_SCORE_DRAWN = 0.25  # detectors are scored on far weaker boxes, which would bury the picture


def draw_comparison(prediction: Prediction, truth: Annotation, labels: Mapping[str, int]) -> np.ndarray:
    """RGB, with the frame's edges, where names are burnt in, cut off or blurred."""
    frame: Frame = prediction.extra["result"].frame
    scale = _PANEL_WIDTH / frame.shape[1]
    picture = cv2.resize(hide_burnt_in_text(frame), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    names = {value: name for name, value in labels.items()}
    panels = []
    for caption, shown, scores in (("reference", truth, None), ("prediction", prediction, prediction.scores)):
        canvas = Canvas(picture, labels, label_colours(labels))
        if prediction.mask is not None and shown.mask is not None:
            canvas.mask(shown.mask[frame.area.window])
        else:
            for place, (box, value) in enumerate(zip(shown.boxes, shown.labels, strict=True)):
                score = 1.0 if scores is None else float(scores[place])
                x0, y0, x1, y1 = scale * frame.area.to_picture(box.reshape(2, 2)).ravel()
                if score >= _LEAST_SCORE_DRAWN:
                    canvas.box(
                        Detection(names[value], score, (x0, y0, x1, y1)), names[value] if scores is None else None
                    )
        for line in shown.lines:
            canvas.line(scale * frame.area.to_picture(line), GREEN, 2)
        canvas.caption(caption)
        panels.append(canvas.image)
    return np.hstack(panels)


_HEADLINE_SCORES = 7


class FrameEvaluation(HandledJob):
    """Writes report.html, report.json and frames.csv into `output_dir`.

    Args:
        predictor: The bundle's task. It gets each video's frames cropped, in order, and `seconds_apart`.
        metrics: The first one's leading figures head the report.
        split: One of the dataset's, or `auto` for frames that the weights have not seen.
        worst_by: The per-frame figure that picks the worst frames: the lowest, or with a leading `-` the highest.
            By default, the first.
        group_by: Names a frame's group, such as its occlusion state. Every metric is also given for each group.
        val_handlers: MONAI's or ignite's. Each video is an iteration, and `state.metrics` are the report's.
        network: The config's own, for the handlers.
    """

    def __init__(
        self,
        data: LabelledSet,
        predictor: VideoTask,
        metrics: Sequence[FrameMetric],
        output_dir: str | Path,
        weights: str | Path | None = None,
        split: str = "auto",
        title: str | None = None,
        worst_by: str | None = None,
        worst_count: int = 8,
        group_by: Callable[[LabelledFrame, Annotation], str | None] | None = None,
        seconds_apart: float = 1.0,
        notices: Sequence[str] = (),
        val_handlers: Sequence[Any] | None = None,
        network: nn.Module | None = None,
    ) -> None:
        if any(isinstance(metric, OverlapMetric) for metric in metrics):
            data.require_outlines()
        self.card = read_card(weights) if weights else self.card
        seen = self.card.settings.get("seen")
        self.split, frames, seen_count = choose_frames(data, split, seen)
        self._videos, scored = by_video(frames), set(frames)
        left = {f"in the {name} split": len(set(part) - scored) for name, part in data.splits.items()}
        self._not_scored = {reason: count for reason, count in left.items() if count}
        self.val_handlers, self.network = [self, *ensure_tuple(val_handlers)] if val_handlers else None, network
        self.data, self.task, self.metrics, self.output_dir = data, predictor, metrics, Path(output_dir)
        self.title = title or f"{predictor.title}: evaluation"
        self.worst_by, self.worst_count, self.group_by = worst_by, worst_count, group_by
        self.seconds_apart, self.frame_count = seconds_apart, len(frames)
        self.notices = [*notices, *data.notes, *(data.split_notes if self.split != "all" else ())]
        if absent := data.classes_without_object(frames):
            self.notices.append(f"These frames hold no {', '.join(absent)}, so nothing tells how well that is found.")
        if seen_count:
            self.notices.append(f"{seen_count} of these frames were used to make the weights, so the scores flatter.")
        self._unused_metrics = deepcopy(metrics) if group_by else ()
        self._groups: dict[str, Sequence[FrameMetric]] = {}
        self._rows: list[dict[str, Any]] = []
        self._worst: list[tuple[float, int, LabelledFrame, Prediction]] = []
        self._seconds = 0.0

    def run(self) -> EvaluationReport:
        make_output_folder(self.output_dir)
        with progress_bar("Frames", self.frame_count) as self._bar:
            self.for_each(self._videos, lambda frames: {"video": frames[0].video}, self._score_video)
        report = EvaluationReport(
            title=self.title,
            dataset=self.data.format,
            split=self.split,
            labels=self.data.labels,
            weights_sha256=self.card.sha256 or None,
            terms=self.card.terms,
            frames_per_second=self.frame_count / self._seconds,
            metrics=_summarise(self.metrics),
            groups={name: _summarise(metrics) for name, metrics in sorted(self._groups.items())},
            notices=self.notices,
            frames=self._rows,
            worst=[self._describe_worst(*entry[1:]) for entry in sorted(self._worst, reverse=True)],
            not_scored=self._not_scored,
        )
        charts: dict[str, str] = {}
        folder = CaseFolder(self.output_dir)
        with folder.writing({f"{self.title}, {self.split}": ""}) as draft:
            for metric in self.metrics:
                charts |= getattr(metric, "charts", dict)()
                if write := getattr(metric, "write", None):
                    write(draft)
            write_evaluation(draft, report, charts, label_colours(self.data.labels))
        for notice in self.notices + folder.notes:
            say(notice)
        scores = [f"{name} {value:.3f}" for name, value in report.metrics.items() if not math.isnan(value)]
        headline = first_few(scores, _HEADLINE_SCORES, ", ")
        say(f"{counted(self.frame_count, 'frame')} ({self.split}): {headline} -> {self.output_dir / 'report.html'}")
        return report

    def attach(self, engine: Any) -> None:
        """As the first handler, gives the others the report's figures."""
        from ignite.engine import Events

        engine.add_event_handler(Events.EPOCH_COMPLETED, lambda: engine.state.metrics.update(_summarise(self.metrics)))

    def _score_video(self, frames: list[LabelledFrame]) -> dict[str, Any]:
        started = time.perf_counter()
        pictures = read_pictures(frames, self.seconds_apart)
        results = self.task.process(replace(picture, video=frames[0].video) for picture in pictures)
        for frame, result in zip(frames, results, strict=True):
            self._seconds += time.perf_counter() - started
            self._score(frame, to_prediction(result, self.data.labels))
            self._bar.advance()
            started = time.perf_counter()
        return {"frames": len(frames)}

    def _score(self, frame: LabelledFrame, prediction: Prediction) -> None:
        truth = self.data.annotation(frame)
        figures: dict[str, float] = {}
        for metric in self.metrics:
            figures |= dict(metric.update(prediction, truth, frame))
        if self.group_by and (group := self.group_by(frame, truth)):
            if group not in self._groups:
                self._groups[group] = deepcopy(self._unused_metrics)
            for metric in self._groups[group]:
                metric.update(prediction, truth, frame)
        self._rows.append({"video": frame.video, "frame": frame.name, **figures})
        self.worst_by = self.worst_by or next(iter(figures), None)
        figure = figures.get((self.worst_by or "").removeprefix("-"))
        if self.worst_by and figure is not None and not math.isnan(figure):
            badness = figure if self.worst_by.startswith("-") else -figure
            heapq.heappush(self._worst, (badness, len(self._rows) - 1, frame, prediction))
            if len(self._worst) > self.worst_count:
                heapq.heappop(self._worst)

    def _describe_worst(self, row: int, frame: LabelledFrame, prediction: Prediction) -> WorstFrame:
        figure = (self.worst_by or "").removeprefix("-")
        picture = draw_comparison(prediction, self.data.annotation(frame), self.data.labels)
        return WorstFrame(frame.video, frame.name, figure, self._rows[row][figure], picture)


def choose_frames(data: LabelledSet, split: str, seen: Sequence[str] | None) -> tuple[str, list[LabelledFrame], int]:
    """The split's name, its frames, and how many of them are among those `seen` in making the weights."""
    known = set(seen or ())
    used = {frame for frame in data.split("all") if known and fingerprint(frame) in known}
    if split == "auto":
        test, used_videos = data.split("test"), {frame.video for frame in used}
        # A public set keeps its published split. Other data that is new to the weights is all fit for testing.
        is_new = seen is not None and not used and not data.terms
        unseen = [frame for frame in data.split("all") if frame.video not in used_videos]
        if test and not is_new and used.isdisjoint(test):
            split = "test"
        elif used and unseen:
            return "unseen videos", unseen, 0
        else:
            split = next((name for name in ("test", "validation") if used and data.split(name)), "all")
    if not (frames := data.split(split)):
        raise InputError(data.folder, f"has no {split} frames; set split to auto or all")
    return split, frames, len(used.intersection(frames))


def to_prediction(result: FrameResult, labels: Mapping[str, int]) -> Prediction:
    """A task's result in source pixels. Objects of classes that the dataset lacks cannot be scored, and are refused."""
    area, objects = result.frame.area, result.objects
    if unknown := sorted({found.label for found in objects} - labels.keys()):
        raise UsageError(f"the weights find {unknown[0]!r}, which is not one of the dataset's classes")
    curve = result.record.get("curve")
    return Prediction(
        mask=None if result.mask is None else restore_source(result.mask, area),
        boxes=area.to_source(np.reshape([found.box for found in objects], (-1, 2))).reshape(-1, 4).astype(np.float32),
        labels=np.array([labels[found.label] for found in objects], np.int64),
        scores=np.array([found.score for found in objects], np.float32),
        lines=[] if curve is None else [np.asarray(curve, float)],
        extra={**result.record, "result": result},
    )


def _summarise(metrics: Sequence[FrameMetric]) -> dict[str, float]:
    return {name: math.nan if value is None else value for m in metrics for name, value in m.summary().items()}
