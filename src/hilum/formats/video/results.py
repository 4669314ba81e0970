"""A video's results on disk, frame by frame: overlay.mp4, frames.jsonl and masks/."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from hilum.core.frame import Detection, FrameResult, PictureArea
from hilum.formats.video.footage import Footage
from hilum.formats.video.picture import restore_source
from hilum.formats.video.writer import VideoWriter, write_mask

OVERLAY, RECORDS, MASKS = "overlay.mp4", "frames.jsonl", "masks"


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
            write_mask(self._masks / f"{frame.name}.png", source_mask(result, self._labels))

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
