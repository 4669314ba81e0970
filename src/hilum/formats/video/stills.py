"""Frames in image files: one to a file, or all in a stack or animation."""

from collections.abc import Generator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
from PIL import Image

from hilum.core.errors import InputError, as_input_error
from hilum.formats.pictures import PICTURE_SUFFIXES, UNREADABLE, pages, upright_rgb
from hilum.formats.video.footage import Footage, Shot, spread

STACK_SUFFIXES = (".tif", ".tiff", ".gif", ".png", ".apng", ".webp")


class StillsFootage(Footage):
    """Image files in the order given. They carry no timing, so `fps` sets it."""

    def __init__(self, files: Sequence[Path], source: str, fps: float) -> None:
        super().__init__(source, fps)
        self._files = files
        self.frame_count = len(files)
        for first, second in pairwise(sorted(files, key=lambda file: file.stem)):
            if first.stem == second.stem:
                raise InputError(source, f"{first.name} and {second.name} name the same frame; keep one of them")

    def shots(self) -> Generator[Shot]:
        for number, file in enumerate(self._files):
            try:
                yield Shot(self._read(file), number, number / self.fps, file.stem)
            except UNREADABLE:
                self.note_damage(number, number / self.fps, "not a whole image", file.name)

    def samples(self) -> list[np.ndarray]:
        images = []
        for number in spread(len(self._files)):
            with suppress(*UNREADABLE):
                images.append(self._read(self._files[number]))
        return images

    def _read(self, file: Path) -> np.ndarray:
        with Image.open(file) as image:
            self.check_size(*image.size)
            return upright_rgb(image)


class StackFootage(Footage):
    """A TIFF of several pages, or an animated GIF, PNG or WebP. `fps` times the frames that state no duration."""

    def __init__(self, file: Path, source: str, fps: float) -> None:
        super().__init__(source, fps)
        self._file = file
        with as_input_error(source), Image.open(file) as stack:
            self.check_size(*stack.size)
            self._pages = pages(stack)
        self.frame_count = len(self._pages)

    def shots(self) -> Generator[Shot]:
        time_s = 0.0
        with Image.open(self._file) as stack:
            for number, page in enumerate(self._pages):
                try:
                    image = self._read(stack, page)
                except UNREADABLE:
                    self.note_damage(number, time_s, "the rest of the file is unreadable")
                    return
                if duration_s := stack.info.get("duration", 0) / 1000:
                    self.fps, self.timed = (number + 1) / (time_s + duration_s), True
                yield Shot(image, number, time_s)
                time_s += duration_s or 1 / self.fps

    def samples(self) -> list[np.ndarray]:
        with suppress(*UNREADABLE), Image.open(self._file) as stack:
            return [self._read(stack, self._pages[number]) for number in spread(len(self._pages))]
        return []

    def _read(self, stack: Image.Image, page: int) -> np.ndarray:
        stack.seek(page)
        self.check_size(*stack.size)
        return upright_rgb(stack.copy())


def is_stack(file: Path) -> bool:
    """Whether an image file holds several frames."""
    if file.suffix.lower() not in STACK_SUFFIXES:
        return False
    try:
        with Image.open(file) as picture:
            return len(pages(picture)) > 1
    except UNREADABLE:
        return file.suffix.lower() not in PICTURE_SUFFIXES  # Either way, reading it will tell of the damage.
