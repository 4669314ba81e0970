"""The report of an evaluation on labelled frames."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from toolz import groupby

from hilum.formats.tables.table import write_csv
from hilum.reports.page import picture_uri, plain, versions, write_json, write_page

FORMAT_VERSION = 1
_MOST_VIDEOS_SHOWN = 30


@dataclass(frozen=True)
class WorstFrame:
    """A frame with one of the worst values of `figure`."""

    video: str
    frame: str
    figure: str
    value: float
    picture: np.ndarray


@dataclass(frozen=True)
class EvaluationReport:
    """What an evaluation found.

    Attributes:
        frames_per_second: Of reading the pictures and running the task, without drawing or scoring.
        metrics: Over all frames.
        groups: The same for each group of frames.
        frames: Each frame's `video`, `frame` and own figures.
        not_scored: The labelled frames that were left out, counted by the reason.
    """

    title: str
    dataset: str
    split: str
    labels: dict[str, int]
    weights_sha256: str | None
    terms: str
    frames_per_second: float
    metrics: dict[str, float]
    groups: dict[str, dict[str, float]]
    notices: list[str]
    frames: list[dict[str, Any]]
    worst: list[WorstFrame]
    not_scored: dict[str, int] = field(default_factory=dict)

    @property
    def figure_names(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.frames for name in row if name not in ("video", "frame")))

    @property
    def videos(self) -> dict[str, dict[str, float]]:
        """Each video's frame count, and its mean of each per-frame figure."""
        names = self.figure_names
        return {
            video: {"frames": len(rows)} | {name: _mean([row.get(name) for row in rows]) for name in names}
            for video, rows in groupby("video", self.frames).items()
        }


def write_evaluation(
    folder: Path, report: EvaluationReport, charts: Mapping[str, str], colours: Mapping[str, Any]
) -> None:
    """Writes frames.csv, report.html and report.json. `charts` are titles and picture URIs."""
    videos = report.videos
    write_csv(folder / "frames.csv", plain(report.frames), ["video", "frame", *report.figure_names])
    write_page(
        folder / "report.html",
        "frame_evaluation.html",
        title=report.title,
        terms=report.terms,
        report=report,
        video_count=len(videos),
        videos=videos if len(videos) <= _MOST_VIDEOS_SHOWN else {},
        # File names may be patients', so the page only points into frames.csv.
        numbers={video: number for number, video in enumerate(videos, 1)},
        rows={(row["video"], row["frame"]): number for number, row in enumerate(report.frames, 2)},
        charts=charts,
        legend={name: "#" + bytes(colours[name]).hex() for name, value in report.labels.items() if value},
        pictures=[picture_uri(worst.picture) for worst in report.worst],
    )
    worst = [{"video": worst.video, "frame": worst.frame, worst.figure: worst.value} for worst in report.worst]
    facts = vars(report) | {"frames": len(report.frames), "videos": videos, "worst": worst}
    write_json(folder / "report.json", {**versions(FORMAT_VERSION), **facts})


def _mean(values: list[float | None]) -> float:
    known = [value for value in values if value is not None and not math.isnan(value)]
    return fmean(known) if known else math.nan
