"""The report on one video."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hilum.core.frame import UNFAMILIAR, FrameResult, PictureArea
from hilum.core.outcome import Status
from hilum.core.timeline import Timeline
from hilum.formats.video.footage import Footage
from hilum.reports.page import picture_uri, versions, write_json, write_page

FORMAT_VERSION = 1
_LEAST_SHARE_IN_VIEW = 0.002


class Still(NamedTuple):
    """A drawn frame for the page."""

    number: int
    time_s: float
    image: np.ndarray


@dataclass
class TaskReport:
    """What a task adds to the report on one video.

    Attributes:
        facts: Plain JSON values, added at the top level of report.json.
        figures: Heading to text, shown with the headline figures.
        notices: Sentences shown prominently, and kept in report.json.
        timelines: Heading to a timeline, drawn after that of the labels in view.
        template: A file in reports/templates to include in the page; it sees `context` as `task`.
        colours: For names in `timelines` that are no labels.
        context: Values for that template.
        problem: Why this video counts as failed (exit status 1), though its outputs are written.
    """

    facts: dict[str, Any] = field(default_factory=dict)
    figures: dict[str, str] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    timelines: dict[str, Timeline] = field(default_factory=dict)
    template: str | None = None
    context: dict[str, Any] = field(default_factory=dict)
    problem: str | None = None
    colours: Mapping[str, tuple[int, int, int]] = field(default_factory=dict)


@dataclass
class VideoSummary:
    """What the loop knows of one video, gathered frame by frame.

    Attributes:
        learnt: The scene that frames were checked against; None if they were not checked.
    """

    name: str
    task: str
    source_id: str
    footage: Footage
    labels: dict[str, int]
    frames: int = 0
    skipped: int = 0
    processing_s: float = 0.0
    area: PictureArea | None = None
    in_view: Timeline = field(default_factory=Timeline)
    learnt: str | None = None
    withheld: Timeline = field(default_factory=Timeline)

    def add(self, result: FrameResult) -> None:
        self.frames += 1
        self.skipped = result.frame.index + 1 - self.frames
        self.area = result.frame.area
        self.in_view.add(result.frame.time_s, [*(found.label for found in result.objects), *self._painted(result)])
        self.withheld.add(result.frame.time_s, [UNFAMILIAR] * result.frame.unfamiliar)

    def _painted(self, result: FrameResult) -> list[str]:
        """The labels in the mask, which may show tissue that makes no object."""
        if result.mask is None:
            return []
        shares = np.bincount(sample := result.mask[::8, ::8].ravel(), minlength=256) / sample.size
        return [name for name, value in self.labels.items() if value and shares[value] >= _LEAST_SHARE_IN_VIEW]

    def notices(self, report: TaskReport) -> list[str]:
        return [notice for notice in (self.scene_notice, *report.notices) if notice]

    @property
    def unfamiliar_frames(self) -> int:
        return self.withheld.frames.get(UNFAMILIAR, 0)

    @property
    def scene_notice(self) -> str | None:
        """Why some frames have no findings, if that is so."""
        if not self.unfamiliar_frames:
            return None
        return (
            f"No findings on {self.unfamiliar_frames} of {self.frames} frames, which do not look like "
            f"{self.learnt}, the only scene that these weights learnt. Train weights on such video with hilum train, "
            "or try these anyway with --no-scene-check (scene_check=false)."
        )

    @property
    def duration_s(self) -> float:
        return self.in_view.end_s + 1 / self.footage.fps

    def problem(self, report: TaskReport) -> str | None:
        """Why the video counts as failed, if it does."""
        return "; ".join(cause for cause in (self.footage.damage, report.problem) if cause) or None


def write_video_report(
    folder: Path,
    summary: VideoSummary,
    report: TaskReport,
    stills: Sequence[Still],
    colours: Mapping[str, tuple[int, int, int]],
    weights: Mapping[str, str],
) -> None:
    """Writes report.json and report.html. `weights` holds their `sha256` and `terms`."""
    problem = summary.problem(report)
    facts = {
        **versions(FORMAT_VERSION),
        "task": summary.task,
        "name": summary.name,
        "source_id": summary.source_id,
        "status": "failed" if problem else "done",
        "reason": problem,
        "notices": summary.notices(report),
        "scene_check": _scene_facts(summary),
        "labels": summary.labels,
        "weights": weights,
        "video": _video_facts(summary),
        "in_view": {
            name: {"frames": count, "spans_s": np.round(summary.in_view.spans[name], 3)}
            for name, count in summary.in_view.frames.items()
        },
        "processing": {
            "seconds": round(summary.processing_s, 3),
            "fps": round(summary.frames / summary.processing_s, 1),
        },
    }
    withheld = {"Withheld": summary.withheld} if summary.unfamiliar_frames else {}
    write_json(folder / "report.json", facts | report.facts)
    write_page(
        folder / "report.html",
        "video.html",
        title=summary.task,
        terms=weights["terms"],
        facts=facts,
        report=report,
        task=report.context,
        timelines={"In view": summary.in_view, **withheld, **report.timelines},
        colours={name: "#" + bytes(colour).hex() for name, colour in {**colours, **report.colours}.items()},
        stills=[(still, picture_uri(still.image)) for still in stills],
    )


def nameless_row(row: Mapping[str, Any]) -> dict[str, Any]:
    """A video's row of summary.csv for cohort.html, without its file's name, which may be a patient's."""
    reason = str(row.get("reason") or "").partition("Your edits to")[0]
    return {
        **row,
        "case": f"Video {row.get('source_id') or 'of an earlier run'}",
        "reason": reason if row.get("status") == Status.DONE else "The cause is in summary.csv.",
    }


def _scene_facts(summary: VideoSummary) -> dict[str, Any] | None:
    if summary.learnt is None:
        return None
    spans = np.round(summary.withheld.spans.get(UNFAMILIAR, []), 3)
    return {"learnt": summary.learnt, "unfamiliar_frames": summary.unfamiliar_frames, "spans_s": spans}


def _video_facts(summary: VideoSummary) -> dict[str, Any]:
    footage, area = summary.footage, summary.area or PictureArea.whole((0, 0))
    return {
        "width": area.source_shape[1],
        "height": area.source_shape[0],
        "pixel_aspect": round(area.pixel_aspect, 4),
        "picture_box": area.box,
        "frames": summary.frames,
        "skipped_frames": summary.skipped,
        "duration_s": round(summary.duration_s, 3),
        "fps": round(footage.fps, 3),
        "fps_assumed": not footage.timed,
        "live": footage.live,
        "damage": footage.damage,
    }
