"""The few frames that a video's report shows."""

from collections.abc import Callable
from dataclasses import replace
from operator import itemgetter

import cv2
import numpy as np

from hilum.core.frame import UNFAMILIAR, Frame, FrameResult
from hilum.formats.video.burnt_in import blur_text, find_text
from hilum.formats.video.picture import crop_picture, find_picture_area, restore_source, shrink
from hilum.reports.video import Still

MOST_STILLS = 8
WIDTH = 1280
_LEAST_DOUBT = 0.1
TEXT_MARGINS = (0.12, 0.08)
"""Shares of the source frame's height and width, at each edge, where recorders burn in names and dates."""


_Kept = tuple[float, str, FrameResult]
"""A frame's rank among its neighbours, the doubt about it, and its result."""


class _BestOfStretches:
    """Keeps the highest-ranking frame of each of a few equal stretches of a video whose length is not yet known."""

    def __init__(self) -> None:
        self.kept: list[_Kept] = []
        self._stretch = 1
        self._count = 0

    def offer(self, offered: _Kept) -> None:
        if self._count == MOST_STILLS * self._stretch:
            self.kept = [max(pair, key=itemgetter(0)) for pair in zip(self.kept[::2], self.kept[1::2], strict=True)]
            self._stretch *= 2
        if self._count % self._stretch == 0:
            self.kept.append(offered)
        elif offered[0] > self.kept[-1][0]:
            self.kept[-1] = offered
        self._count += 1


class StillPicker:
    """Keeps the most telling frames from all through a video, and the most doubtful."""

    def __init__(self) -> None:
        self._telling, self._doubtful = _BestOfStretches(), _BestOfStretches()
        self._last_labels: set[str] = set()

    def offer(self, result: FrameResult) -> None:
        labels = {found.label for found in result.objects}
        self._telling.offer((len(labels) if result.interest is None else result.interest, "", result))
        self._doubtful.offer((*_doubt(result, self._last_labels - labels), result))
        self._last_labels = labels

    def stills(self, draw: Callable[[FrameResult], np.ndarray]) -> list[Still]:
        """The kept frames, drawn afresh on pictures that show no burnt-in text."""
        stills = []
        for _, doubt, result in (
            *self._telling.kept,
            *(kept for kept in self._doubtful.kept if kept[0] > _LEAST_DOUBT),
        ):
            frame = result.frame
            drawing = draw(replace(result, frame=replace(frame, image=hide_burnt_in_text(frame), text=None)))
            height, width = frame.shape
            scale = min(WIDTH / max(height, width), 1)
            picture = shrink(drawing, (round(width * scale), round(height * scale)))
            stills.append(Still(frame.index, frame.time_s, picture, doubt))
        return stills


def _doubt(result: FrameResult, lost: set[str]) -> tuple[float, str]:
    """From 0 to 1, and why. `lost` names what the frame before had and this one lacks."""
    if result.frame.unfamiliar:
        return 0.5, f"withheld as an {UNFAMILIAR}"
    doubts = [(1 - found.score, f"{found.label} scores only {found.score:.2f}") for found in result.objects]
    doubts += [(0.4, f"{label} is no longer found") for label in lost]
    return max([*doubts, (0.6 if result.doubt else 0.0, result.doubt or "")])


def hide_burnt_in_text(frame: Frame) -> np.ndarray:
    """The picture for a page, which gets passed around: even text that was not found is hidden near the edges."""
    own = find_picture_area([frame.image])
    picture = blur_text(frame.image, find_text(frame.image) if frame.text is None else frame.text)
    picture = restore_source(crop_picture(picture, own), own)
    cells = np.maximum(np.multiply(frame.shape[::-1], 14 / min(frame.area.source_shape)).round(), 1).astype(int)
    hidden = cv2.resize(shrink(picture, cells.tolist()), frame.shape[::-1])
    size = np.array(frame.area.source_shape[::-1])
    margins = size * TEXT_MARGINS[::-1]
    (x0, y0), (x1, y1) = frame.area.to_picture([margins, size - margins]).clip(0).round().astype(int)
    hidden[y0:y1, x0:x1] = picture[y0:y1, x0:x1]
    return hidden
