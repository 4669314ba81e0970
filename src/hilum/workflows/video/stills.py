"""The few frames that a video's report shows."""

from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np

from hilum.core.frame import Frame, FrameResult
from hilum.formats.video.burnt_in import blur_text, find_text
from hilum.formats.video.picture import crop_picture, find_picture_area, restore_source, shrink
from hilum.reports.video import Still

MOST_STILLS = 8
WIDTH = 560
TEXT_MARGINS = (0.12, 0.08)
"""Shares of the source frame's height and width, at each edge, where recorders burn in names and dates."""


class StillPicker:
    """Keeps the most telling frame of each of a few equal stretches of a video whose length is not yet known."""

    def __init__(self) -> None:
        self._kept: list[FrameResult] = []
        self._stretch = 1
        self._count = 0

    def offer(self, result: FrameResult) -> None:
        if self._count == MOST_STILLS * self._stretch:
            self._kept = [max(pair, key=_interest) for pair in zip(self._kept[::2], self._kept[1::2], strict=True)]
            self._stretch *= 2
        if self._count % self._stretch == 0:
            self._kept.append(result)
        elif _interest(result) > _interest(self._kept[-1]):
            self._kept[-1] = result
        self._count += 1

    def stills(self, draw: Callable[[FrameResult], np.ndarray]) -> list[Still]:
        """The kept frames, drawn afresh on pictures that show no burnt-in text."""
        stills = []
        for result in self._kept:
            frame = result.frame
            drawing = draw(replace(result, frame=replace(frame, image=hide_burnt_in_text(frame), text=None)))
            height, width = frame.shape
            scale = min(WIDTH / max(height, width), 1)
            stills.append(
                Still(frame.index, frame.time_s, shrink(drawing, (round(width * scale), round(height * scale))))
            )
        return stills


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


def _interest(result: FrameResult) -> float:
    return len({found.label for found in result.objects}) if result.interest is None else result.interest
