"""What every kind of video input offers."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from hilum.core.errors import InputError

LONGEST_SIDE = 8192
SHORTEST_SIDE = 16
SAMPLES = 8


class Shot(NamedTuple):
    """An upright RGB source frame, with its place, its time in seconds and its file's stem if it has one."""

    image: np.ndarray
    number: int
    time_s: float
    name: str | None = None


class Footage(ABC):
    """An open video input.

    Attributes:
        source: How messages name the input; holds no credentials.
        fps: Frames a second; the average if the rate varies.
        timed: Whether the input states its own timing, rather than `fps` being assumed.
        frame_count: As the input declares it, if it does.
        pixel_aspect: Width over height of an upright pixel.
        live: Whether frames arrive in real time, and only once.
        damage: Where and how the input first broke, once `shots` has got there. Names no file.
        damaged: How messages name the file that broke.
    """

    def __init__(self, source: str, fps: float) -> None:
        self.source = source
        self.fps = fps
        self.timed = False
        self.frame_count: int | None = None
        self.pixel_aspect = 1.0
        self.live = False
        self.damage: str | None = None
        self.damaged = source

    @abstractmethod
    def shots(self) -> Generator[Shot]:
        """Every readable frame, in order."""

    def samples(self) -> list[np.ndarray]:
        """A few frames from all through the video, if it can be read out of order."""
        return []

    def close(self) -> None:  # noqa: B027 (most kinds hold nothing open)
        """Release the input."""

    def note_damage(self, number: int, time_s: float, cause: str, file: str = "") -> None:
        if self.damage is None:
            self.damage = f"damaged at frame {number} ({time_s:.2f} s): {cause}"
            self.damaged = f"{self.source}/{file}" if file and not self.source.endswith(file) else self.source

    def check_size(self, width: int, height: int) -> None:
        if max(width, height) > LONGEST_SIDE or min(width, height) < SHORTEST_SIDE:
            limits = f"{SHORTEST_SIDE} to {LONGEST_SIDE}"
            raise InputError(self.source, f"frames are {width} x {height} pixels; each side must be {limits}")


def spread(count: int) -> list[int]:
    """Up to `SAMPLES` places spread evenly over `count`."""
    return np.unique(np.linspace(0, count - 1, SAMPLES).round().astype(int)).tolist()
