"""What a bundle gives the video loop."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping

from hilum.core.errors import UsageError
from hilum.core.frame import Frame, FrameResult
from hilum.guidance.drawing.canvas import Canvas
from hilum.reports.video import TaskReport


class VideoTask(ABC):
    """Turns the frames of one video at a time into results, drawings and a part of the report.

    Attributes:
        title: Heads the report.
        labels: Name to mask value, from the weights.
    """

    title: str
    labels: Mapping[str, int]

    @abstractmethod
    def process(self, frames: Iterator[Frame], live: bool = False) -> Iterator[FrameResult]:
        """Yield one result for each frame, in order. Called once per video, so state starts afresh here.

        A task may take frames ahead of those it has yielded, to batch them or to look ahead, but not when `live`.
        A damaged video simply ends early. Of a frame that is `unfamiliar`, the loop drops the objects and mask;
        the task must keep what it saw there out of its record, its memory and its report.
        """

    def draw(self, canvas: Canvas, result: FrameResult) -> None:
        """Draw one frame. This runs on another thread, some frames behind `process`: read only `result`."""
        if result.mask is not None:
            canvas.mask(result.mask)
        for found in result.objects:
            canvas.box(found)

    def take_new_weights(self) -> None:
        """Called between videos if a handler changed the network."""
        raise UsageError("a handler changed the network, but its validation comes with the file: set weights instead")

    def report(self) -> TaskReport:
        """Sum up the video that `process` has just finished."""
        return TaskReport()
