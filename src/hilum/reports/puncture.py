"""The puncture bundle's part of a video's report."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from hilum.core.frame import Frame
from hilum.core.puncture import ForceFit, ForceLayer, ForceRecording, Pattern, Plan, PunctureState
from hilum.core.recall import Recall
from hilum.core.timeline import Timeline
from hilum.reports.charts import chart
from hilum.reports.page import format_number, plain
from hilum.reports.video import Event, TaskReport

_MOST_ROWS, _MOST_CHANGES = 200, 2000
_MOST_POINTS = 3000


def state_record(state: PunctureState, patterns: Sequence[Pattern]) -> dict[str, Any]:
    """A frame's `state`, as plain JSON values."""
    record = _rounded(vars(state))
    record["tip"] = state.tip and [round(value, 1) for value in state.tip]
    record["force_patterns"] = [_rounded(pattern._asdict()) for pattern in patterns]
    return record


def _rounded(record: Mapping[str, Any]) -> dict[str, Any]:
    return {key: round(value, 3) if isinstance(value, float) else value for key, value in record.items()}


def _layer_record(layer: ForceLayer) -> dict[str, float]:
    """Without `mm` in its keys, since a recording without depth is fitted against time."""
    return {key.removesuffix("_mm"): value for key, value in vars(layer).items()}


class PunctureLog:
    """Gathers an insertion's states, in bounded memory.

    Attributes:
        has_just_changed: Whether the last frame's advice was not that of the one before.
    """

    def __init__(self) -> None:
        self.timelines = {heading: Timeline() for heading in ("Advice", "Tissue at the tip", "Phase", "Sources in use")}
        self.has_just_changed = False
        self._changes: list[dict[str, Any]] = []
        self._entries: list[dict[str, Any]] = []
        self._events: list[Event] = []
        self._is_cut_short = False
        self._patterns: list[Pattern] = []
        self._last: PunctureState | None = None
        self._largest_deviation_mm: float | None = None

    def add(self, frame: Frame, state: PunctureState, patterns: Sequence[Pattern]) -> None:
        sources = [name for name, status in (("image", state.image), ("force", state.force)) if status == "ok"]
        rows: list[Sequence[str | None]] = [[state.advice], [state.tissue_text], [state.phase], sources]
        for timeline, names in zip(self.timelines.values(), rows, strict=True):
            timeline.add(frame.time_s, (str(name) for name in names if name))
        self.has_just_changed = self._last is None or state.advice != self._last.advice
        last, moment = self._last, {"frame": frame.name, "time_s": round(frame.time_s, 6)}
        if last is None or (state.advice, state.reason) != (last.advice, last.reason):
            self._keep(self._changes, moment | {"advice": state.advice, "reason": state.reason})
        if state.tissue and state.tissue_text != (last and last.tissue_text):
            keys = ("tissue", "tissue_from", "depth_mm", "depth_from")
            self._keep(self._entries, moment | _rounded({key: getattr(state, key) for key in keys}))
            depth = "" if state.depth_mm is None else f", from {state.depth_mm:.1f} mm"
            self._keep(self._events, Event(frame.time_s, f"Tissue at the tip{depth}: {state.tissue_text}"))
        self._last = state
        if state.deviation_mm is not None:
            self._largest_deviation_mm = max(self._largest_deviation_mm or 0.0, state.deviation_mm)
        for pattern in patterns:
            self._note(pattern)

    def _keep(self, rows: list[Any], row: Any) -> None:
        if len(rows) < _MOST_CHANGES:
            rows.append(row)
        else:
            self._is_cut_short = True

    def _note(self, pattern: Pattern) -> None:
        """A pattern is found again on each chart that shows it; the surest find stands for them all."""
        middle_s = (pattern.start_s + pattern.end_s) / 2
        same = [index for index, old in enumerate(self._patterns) if old.start_s <= middle_s <= old.end_s]
        if same:
            self._patterns[same[0]] = max(self._patterns[same[0]], pattern, key=lambda each: each.score)
        elif len(self._patterns) < _MOST_ROWS:
            self._patterns.append(pattern)

    def report(
        self, plan: Plan | None, recording: ForceRecording | None, fit: ForceFit | None, recall: Mapping[str, Recall]
    ) -> TaskReport:
        facts = {
            "last_advice": self._last and self._last.advice,
            "advice_frames": self.timelines["Advice"].frames,
            "advice_changes": self._changes,
            "tissue_entries": self._entries,
            "largest_deviation_mm": self._largest_deviation_mm,
            "plan": plan and {**asdict(plan), "layers": [layer._asdict() for layer in plan.layers]},
            "recall": {name: figures._asdict() for name, figures in recall.items()},
            "force": None if recording is None or fit is None else self._force_facts(recording, fit),
        }
        figures = {"Last advice": str(facts["last_advice"])}
        if self._largest_deviation_mm is not None:
            figures["Largest deviation"] = format_number(self._largest_deviation_mm, 1, " mm")
        notices = [] if plan else ["There is no plan, so the advice is always to stop."]
        if self._is_cut_short:
            notices.append(f"Only the first {_MOST_CHANGES} changes are listed; frames.jsonl has all.")
        context = {"facts": plain(facts), "chart": None, "recall": recall}
        timelines = {heading: timeline for heading, timeline in self.timelines.items() if timeline.spans}
        report = TaskReport({"puncture": facts}, figures, notices, timelines, "puncture.html", context)
        changes = (Event(row["time_s"], f"{row['advice'].capitalize()}: {row['reason']}") for row in self._changes)
        report.events = [*changes, *self._events]
        if recording is not None and fit is not None:
            figures["Ruptures"] = str(len(fit.ruptures))
            notices += recording.notes
            context["chart"] = _force_chart(recording, fit)
            if "force" not in self.timelines["Sources in use"].frames:
                report.problem = self._why_force_was_unusable(recording)
        return report

    def _why_force_was_unusable(self, recording: ForceRecording) -> str:
        (start_s, end_s), video_s = recording.time_s[[0, -1]], self.timelines["Advice"].end_s
        if start_s < video_s and end_s > 0:
            return f"force was usable in no frame; at the last it was {self._last and self._last.force}"
        spans = f"force runs from {start_s:.2f} to {end_s:.2f} s, but the video from 0 to {video_s:.2f} s"
        return f"{spans}; set --force-offset"

    def _force_facts(self, recording: ForceRecording, fit: ForceFit) -> dict[str, Any]:
        model = fit.model and {"axis": fit.axis, "r_squared": fit.r_squared, "rms_error_n": fit.rms_error_n}
        return {
            "samples": len(recording.time_s),
            "timed": recording.timed,
            "phases": [{"time_s": time_s, "phase": phase} for time_s, phase in fit.phases[:_MOST_ROWS]],
            "ruptures": fit.ruptures,
            "main_rupture": fit.main_rupture,
            "model": model and fit.model and {**model, "layers": [_layer_record(layer) for layer in fit.model.layers]},
            "patterns": [
                _rounded(pattern._asdict()) for pattern in sorted(self._patterns, key=lambda each: each.start_s)
            ],
        }


def _force_chart(recording: ForceRecording, fit: ForceFit) -> str:
    by_depth = not recording.timed and recording.depth_mm is not None
    x = np.asarray(recording.depth_mm if by_depth else recording.time_s)
    # Keeps each stretch's lowest and highest sample, so that no peak is thinned away.
    stretches = np.array_split(np.flatnonzero(np.isfinite(recording.force_n)), _MOST_POINTS // 2)
    ends = [
        rows[[recording.force_n[rows].argmin(), recording.force_n[rows].argmax()]] for rows in stretches if len(rows)
    ]
    shown = np.unique(np.concatenate(ends))
    with chart("Depth (mm)" if by_depth else "Time (s)", "Force (N)") as drawn:
        drawn.axes.plot(x[shown], recording.force_n[shown], linewidth=0.9, color="#8a96a3", label="measured")
        drawn.axes.plot(x[shown], fit.curve[shown], linewidth=1.5, color="#0b6e99", label="model")
        peaks = [(each.depth_mm if by_depth else each.time_s, each.peak_n + fit.resting_n) for each in fit.ruptures]
        drawn.axes.plot(*np.reshape(peaks, (-1, 2)).T, "v", color="#d64545", label="rupture")
        drawn.axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return drawn.uri
