"""Writing MP4 that a browser plays, and PNG masks."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from types import TracebackType
from typing import Self

import av
import cv2
import numpy as np

TICK = Fraction(1, 90_000)
BT601, BT709, SRGB, LIMITED_RANGE = 6, 1, 13, 1

# A fixed quantiser on the fastest preset: rate control and motion search would cost more than the networks do.
ENCODER_OPTIONS = {"preset": "ultrafast", "tune": "zerolatency", "qp": "26"}


class VideoWriter:
    """Writes H.264 in MP4, each frame at its own time.

    The first frame sets the size. H.264 for browsers needs even sides, so an odd one gains a black line at its end.
    """

    def __init__(self, path: Path, fps: float, pixel_aspect: float = 1.0, threads: int = 1) -> None:
        self._container = av.open(f"file:{path}", "w", format="mp4", options={"movflags": "+faststart"})
        rate = Fraction(fps).limit_denominator(1001)
        self._stream = self._container.add_stream("libx264", rate, options=ENCODER_OPTIONS, time_base=TICK)
        codec = self._stream.codec_context
        codec.pix_fmt, codec.time_base, codec.thread_count = "yuv420p", TICK, threads
        # OpenCV converts by BT.601 at any size. With any of the four tags missing, a player may guess them all.
        codec.colorspace, codec.color_range = BT601, LIMITED_RANGE
        codec.color_primaries, codec.color_trc = BT709, SRGB
        codec.sample_aspect_ratio = Fraction(pixel_aspect).limit_denominator(1000)
        self._period = round(1 / rate / TICK)
        self._size: tuple[int, int] | None = None
        self._last_tick = -1

    def write(self, image: np.ndarray, time_s: float) -> None:
        """Add an RGB frame."""
        if self._size is None:
            self._size = width, height = image.shape[1], image.shape[0]
            self._stream.width, self._stream.height = width + width % 2, height + height % 2
        width, height = self._size
        if image.shape[:2] != (height, width):
            image = cv2.resize(image, self._size)
        if width % 2 or height % 2:
            image = cv2.copyMakeBorder(image, 0, height % 2, 0, width % 2, cv2.BORDER_CONSTANT, value=0)
        frame = av.VideoFrame.from_numpy_buffer(cv2.cvtColor(image, cv2.COLOR_RGB2YUV_I420), format="yuv420p")
        self._last_tick = max(round(time_s / TICK), self._last_tick + 1)
        frame.pts, frame.time_base = self._last_tick, TICK
        self._encode(frame)

    def _encode(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = self._period  # Only the last frame's counts: the others last until the next.
            self._container.mux(packet)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        with self._container:
            if self._size and not error:
                self._encode(None)


def write_video(path: Path, images: Iterable[np.ndarray], fps: float = 25.0) -> None:
    """Write RGB frames as an MP4 at a steady rate."""
    with VideoWriter(path, fps) as writer:
        for index, image in enumerate(images):
            writer.write(image, index / fps)


def write_mask(path: Path, mask: np.ndarray) -> None:
    """Write label values as a grey PNG."""
    path.write_bytes(cv2.imencode(".png", mask)[1].tobytes())
