"""A folder of frames, one image file each."""

from collections.abc import Generator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
from PIL import Image

from hilum.core.errors import InputError
from hilum.formats.pictures import UNREADABLE, upright_rgb
from hilum.formats.video.footage import Footage, Shot, spread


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
                self.note_damage(number, number / self.fps, f"{file.name} is not a whole image")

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
