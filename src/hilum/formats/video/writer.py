"""A video's results on disk, frame by frame: overlay.mp4, frames.jsonl and masks/."""

import json
from collections.abc import Iterable
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import av
import cv2
import numpy as np

from hilum.core.frame import Detection, FrameResult, PictureArea
from hilum.formats.video.footage import Footage
from hilum.formats.video.picture import restore_source

TICK = Fraction(1, 90_000)
BT601, BT709, SRGB, LIMITED_RANGE = 6, 1, 13, 1

# A fixed quantiser on the fastest preset: rate control and motion search would cost more than the networks do.
ENCODER_OPTIONS = {"preset": "ultrafast", "tune": "zerolatency", "qp": "26"}

OVERLAY, RECORDS, MASKS = "overlay.mp4", "frames.jsonl", "masks"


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
            codec = self._stream.codec_context
            codec.width, codec.height = width + width % 2, height + height % 2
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


class ResultWriter:
    """Writes each frame's drawing, record and mask in source pixels. `close` finishes the files."""

    def __init__(self, folder: Path, footage: Footage, labels: dict[str, int], save_masks: bool, threads: int) -> None:
        self._folder, self._footage, self._labels, self._threads = folder, footage, labels, threads
        self._masks = folder / MASKS if save_masks else None
        if self._masks:
            self._masks.mkdir()
        self._files = ExitStack()
        self._records = self._files.enter_context((folder / RECORDS).open("w", encoding="utf-8", newline="\n"))
        self._video: VideoWriter | None = None

    def write(self, result: FrameResult, drawing: np.ndarray) -> None:
        """Add one frame; `drawing` is its picture as drawn on."""
        frame = result.frame
        if self._video is None:
            writer = VideoWriter(self._folder / OVERLAY, self._footage.fps, frame.area.pixel_aspect, self._threads)
            self._video = self._files.enter_context(writer)
        self._video.write(restore_source(drawing, frame.area), frame.time_s)
        objects = [_object_record(found, frame.area) for found in result.objects]
        record = {"frame": frame.name, "time_s": round(frame.time_s, 6), "objects": objects, **result.record}
        self._records.write(json.dumps(record, allow_nan=False, default=lambda array: array.tolist()) + "\n")
        if self._masks:
            _, png = cv2.imencode(".png", source_mask(result, self._labels))
            (self._masks / f"{frame.name}.png").write_bytes(png.tobytes())

    def close(self) -> None:
        self._files.close()


def is_mask(path: Path) -> bool:
    """Whether a file of the results is a label map that can be read."""
    if path.parent.name != MASKS or not path.stat().st_size:
        return False
    return cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED) is not None


def source_mask(result: FrameResult, labels: dict[str, int]) -> np.ndarray:
    """A frame's label map in source pixels. A detector has none, so its boxes are filled, the smallest on top."""
    mask = result.mask
    if mask is None:
        mask = np.zeros(result.frame.shape, np.uint8)
        for found in sorted(result.objects, key=lambda found: -np.prod(np.subtract(found.box[2:], found.box[:2]))):
            x0, y0, x1, y1 = (max(round(edge), 0) for edge in found.box)
            mask[y0:y1, x0:x1] = labels[found.label]
    return restore_source(mask, result.frame.area)


def _object_record(found: Detection, area: PictureArea) -> dict[str, Any]:
    box = area.to_source(np.reshape(found.box, (2, 2))).round(1).ravel().tolist()
    return {"label": found.label, "score": round(float(found.score), 4), "box": box, **found.extra}
