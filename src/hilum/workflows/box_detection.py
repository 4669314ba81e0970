"""The detector alone as a video task, for scoring it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from hilum.core.errors import UsageError
from hilum.core.frame import Frame, FrameResult
from hilum.core.text import match_key
from hilum.inferers.box_finder import BoxFinder
from hilum.workflows.video_task import VideoTask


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
