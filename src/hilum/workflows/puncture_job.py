"""Puts a force recording beside a video, or in its place."""

import math
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hilum.core.errors import InputError, UsageError
from hilum.core.force import ForceRecording
from hilum.formats.force import Request, read_force
from hilum.formats.video.footage import Footage, Shot
from hilum.formats.video.sources import VideoSource, find_videos
from hilum.guidance.force_chart import ForceChart
from hilum.workflows.puncture_detection import PunctureDetection
from hilum.workflows.video_job import VideoJob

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


def find_insertions(location: str | Path, force_file: str | Path | None = None) -> list[VideoSource]:
    """The videos at `location`, or the force file that it is."""
    sources = find_videos(location)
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
