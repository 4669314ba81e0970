"""Steadies class and curve maps over time, and remembers what a passing instrument hides."""

import cv2
import numpy as np

GREY_SIZE = (192, 128)  # camera motion is measured on pictures of this width and height
SAME_SCENE = 0.5  # correlation of fine texture after alignment; below it, the video has cut to another view
LONGEST_GAP_S = 2.0  # frames further apart than this are unrelated
DARK = 16  # grey level of the scope's surround, which never moves


class SceneMemory:
    """A running average of one video's maps that moves with the camera and starts afresh at a cut.

    Args:
        instruments: Channels of the classes that hide tissue.
        steady_s: Time constant of the average; 0 turns it off.
        hold_s: How long curve evidence outlasts being hidden. Tissue is remembered for as long as it is hidden.

    Attributes:
        continued: Whether the last frame showed the same scene as the one before it.
    """

    def __init__(self, instruments: tuple[int, ...], steady_s: float = 0.15, hold_s: float = 2.0) -> None:
        self.instruments = list(instruments)
        self.steady_s = steady_s
        self.hold_s = hold_s
        self.continued = False
        self._flow = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._flow.setFinestScale(1)
        self._maps: np.ndarray | None = None  # the classes, the curve evidence, and seconds spent hidden
        self._grey = np.empty(0, np.uint8)
        self._tissue = np.empty(0, bool)
        self._time_s = 0.0

    def update(self, image: np.ndarray, maps: np.ndarray, time_s: float) -> np.ndarray:
        """Take in the next frame.

        Args:
            image: The RGB picture.
            maps: (classes + 1, height, width): class probabilities, then curve evidence.
            time_s: The frame's time.

        Returns:
            Steadied maps of the same shape, with remembered tissue in place of instruments.
        """
        hidden = cv2.dilate((maps[self.instruments].sum(axis=0) > 0.3).view(np.uint8), np.ones((3, 3), np.uint8))
        grey = _small_grey(image)
        tissue = (cv2.resize(hidden, GREY_SIZE, interpolation=cv2.INTER_NEAREST_EXACT) == 0) & (grey > DARK)
        elapsed = max(time_s - self._time_s, 0.0)
        now = np.concatenate([maps, np.zeros_like(maps[:1])])
        motion = self._camera_motion(grey, tissue) if self._maps is not None and elapsed <= LONGEST_GAP_S else None
        self.continued = motion is not None
        if motion is not None and self._maps is not None:
            now = self._blend(_follow(self._maps, motion, now), now, hidden.view(bool), elapsed)
        self._maps, self._grey, self._tissue, self._time_s = now, grey, tissue, time_s
        return now[:-1].clip(0, 1)

    def _blend(self, before: np.ndarray, now: np.ndarray, hidden: np.ndarray, elapsed: float) -> np.ndarray:
        kept = np.exp(-elapsed / self.steady_s) if self.steady_s else 0.0
        blended = now + np.float32(kept) * (before - now)
        remembered = hidden & (before[self.instruments].sum(axis=0) < 0.5)
        blended[:-2] = np.where(remembered, before[:-2], blended[:-2])
        blended[-1] = np.where(remembered, before[-1] + elapsed, 0)
        held = remembered & (blended[-1] <= self.hold_s)
        blended[-2] = np.where(held, np.maximum(before[-2], blended[-2]), blended[-2])
        return blended

    def _camera_motion(self, grey: np.ndarray, tissue: np.ndarray) -> np.ndarray | None:
        """The affine map from this frame's grey pixels to the last one's, or None if they show different scenes."""
        flow = self._flow.calc(grey, self._grey, None)
        points = np.argwhere((tissue & self._tissue)[4::8, 4::8])[:, ::-1] * 8 + 4
        if len(points) < 12:
            return None
        moved = points + flow[points[:, 1], points[:, 0]]
        motion, _ = cv2.estimateAffine2D(points.astype(np.float32), moved.astype(np.float32), method=cv2.LMEDS)
        if motion is None:
            return None
        aligned = cv2.warpAffine(self._grey, motion, GREY_SIZE, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
        shared = cv2.erode((tissue & self._tissue & (aligned > DARK)).view(np.uint8), np.ones((9, 9), np.uint8)).view(
            bool
        )
        first, second = _texture(grey)[shared], _texture(aligned)[shared]
        return motion if first @ second > SAME_SCENE * np.linalg.norm(first) * np.linalg.norm(second) else None


def _small_grey(image: np.ndarray) -> np.ndarray:
    double = cv2.resize(image, (2 * GREY_SIZE[0], 2 * GREY_SIZE[1]))
    return cv2.resize(cv2.cvtColor(double, cv2.COLOR_RGB2GRAY), GREY_SIZE, interpolation=cv2.INTER_AREA)


def _texture(grey: np.ndarray) -> np.ndarray:
    """Detail without the lighting, which two views of one operation have in common; glints are capped."""
    values = grey.astype(np.float32)
    return (cv2.blur(values, (3, 3)) - cv2.blur(values, (9, 9))).clip(-8, 8)


def _follow(maps: np.ndarray, motion: np.ndarray, fill: np.ndarray) -> np.ndarray:
    """Move maps with the camera; what has just come into view is taken from `fill`."""
    size = maps.shape[:0:-1]
    x, y = np.divide(GREY_SIZE, size)
    to_grey = np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])
    matrix = (np.linalg.inv(to_grey) @ np.vstack([motion, (0, 0, 1)]) @ to_grey)[:2]
    # Cubic, because a thin curve moved bilinearly frame after frame would blur away.
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    moved = np.stack(
        [cv2.warpAffine(plane, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE) for plane in maps]
    )
    seen = cv2.warpAffine(
        np.ones(maps.shape[1:], np.uint8), matrix, size, flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    )
    return np.where(seen.view(bool), moved.clip(0, None), fill)
