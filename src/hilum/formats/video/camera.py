"""A camera attached to this computer."""

import itertools
import time
from collections.abc import Generator

import cv2

from hilum.core.errors import InputError
from hilum.formats.video.footage import Footage, Shot


class CameraFootage(Footage):
    """A camera or capture card, by its number or device path. Frames are timed as they arrive."""

    def __init__(self, device: int | str, source: str, fps: float) -> None:
        super().__init__(source, fps)
        self._capture = cv2.VideoCapture(device)
        if not self._capture.isOpened():
            raise InputError(source, "no such camera, or another program is using it")
        self.fps = max(self._capture.get(cv2.CAP_PROP_FPS), 0) or fps
        self.live = self.timed = True

    def shots(self) -> Generator[Shot]:
        start = None
        for number in itertools.count():
            delivered, image = self._capture.read()
            now = time.monotonic()
            start = start or now
            if not delivered:
                self.note_damage(number, now - start, "the camera stopped sending")
                return
            yield Shot(cv2.cvtColor(image, cv2.COLOR_BGR2RGB), number, now - start)

    def close(self) -> None:
        self._capture.release()
