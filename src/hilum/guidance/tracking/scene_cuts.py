"""Tells a cut to another scene from a frame that is only blinded by smoke, glare or a tool."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from hilum.core.frame import Frame

SIDE = 40
"""Of the thumbnail that frames are compared by."""
SEARCH = 5
"""How far the view may have moved, in the thumbnail's pixels."""
COLOUR_BINS = 12
DARK, BURNT, LEAST_SATURATION = 25, 245, 60
LEAST_CONTRAST = 0.1
REMEMBERED_FRAMES = 3


@dataclass(frozen=True, eq=False)
class Glance:
    """What is kept of a frame to compare it with others.

    Attributes:
        pattern: Its light and shade, without the even fall-off of the lamp.
        colours: A histogram that sums to 1.
        veiled: The share of it that is black, grey or burnt out, as tissue seldom is.
    """

    pattern: np.ndarray
    colours: np.ndarray
    veiled: float

    @classmethod
    def at(cls, frame: Frame) -> "Glance":
        height, width = frame.shape
        # The edges hold the scope's outline and burnt-in text, which look the same in every scene.
        middle = frame.image[height // 12 : height - height // 12, width // 12 : width - width // 12]
        small = cv2.resize(cv2.resize(middle, (4 * SIDE,) * 2), (SIDE, SIDE), interpolation=cv2.INTER_AREA)
        grey = small.mean(2, dtype=np.float32)
        _, saturation, value = cv2.split(cv2.cvtColor(small, cv2.COLOR_RGB2HSV))
        return cls(
            pattern=grey - cv2.GaussianBlur(grey, (0, 0), SIDE / 10),
            colours=cv2.calcHist([small], [0, 1, 2], None, [COLOUR_BINS] * 3, [0, 256] * 3) / SIDE**2,
            veiled=float(np.mean((value < DARK) | (value > BURNT) | (saturation < LEAST_SATURATION))),
        )

    def likeness(self, other: "Glance") -> float:
        """Up to 1: the mean of the patterns' best correlation and the colours' overlap."""
        inner = other.pattern[SEARCH:-SEARCH, SEARCH:-SEARCH]
        # OpenCV finds a perfect match for a flat patch anywhere.
        is_flat = inner.std() < LEAST_CONTRAST
        correlation = 0 if is_flat else cv2.matchTemplate(self.pattern, inner, cv2.TM_CCOEFF_NORMED).max()
        return float(correlation + np.minimum(self.colours, other.colours).sum()) / 2


@dataclass(frozen=True)
class CutDetector:
    """A frame opens a new scene if it is unlike each of the last few, unless something has veiled it.

    Attributes:
        least_likeness: Below this, a frame is unlike another.
        drop: So it is below this share of the likeness of the frames before: steady video allows less change.
        veil: A frame whose veiled share has grown by this much is blinded, and is not judged.
        longest_veil: After this many blinded frames in a row, they are taken for what the video now shows.
    """

    least_likeness: float = 0.3
    drop: float = 0.48
    veil: float = 0.1
    longest_veil: int = 12

    def watch(self) -> Callable[[Glance], bool]:
        """A function that takes one video's frames in order, and says of each whether it follows a cut."""
        recent: deque[Glance] = deque(maxlen=REMEMBERED_FRAMES)
        steadiness, veiled_frames = 0.0, 0

        def is_cut(glance: Glance) -> bool:
            nonlocal steadiness, veiled_frames
            if not recent:
                recent.append(glance)
                return False
            likeness = max(earlier.likeness(glance) for earlier in recent)
            is_unlike = likeness < max(self.least_likeness, self.drop * steadiness)
            change = glance.veiled - recent[-1].veiled
            if is_unlike and change > self.veil and veiled_frames < self.longest_veil:
                veiled_frames += 1
                return False
            # A video that begins blinded has shown no scene yet that could be cut from.
            is_clearing = len(recent) == 1 and change < -self.veil
            if is_unlike:
                recent.clear()
            recent.append(glance)
            steadiness, veiled_frames = 0.0 if is_unlike else likeness, 0
            return is_unlike and not is_clearing

        return is_cut
