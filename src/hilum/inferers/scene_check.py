"""Marks the frames whose scene the weights did not learn, since a network gives confident findings on any picture."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import torch

from hilum.core.frame import Frame
from hilum.formats.video.picture import shrink
from hilum.networks.scene_net import SIDE, SceneNet
from hilum.runtime.compute import Compute, map_frames
from hilum.runtime.weights import Card, read_card

UNFAMILIAR_BELOW, FAMILIAR_ABOVE = -4.0, -1.0
"""Log odds. Between the two, a frame is taken for what came before it, and a first frame for familiar."""

_LOOK_EVERY_S = 0.5
_JUMP = 0.25
"""The change from one frame to the next, over their contrast, from which they are not one steady view."""
_THUMBNAIL_SIDE = 8
_BLANK_DEVIATION = 2.0


@dataclass(frozen=True)
class SceneCheck:
    """A classifier that came with the weights.

    Attributes:
        learnt: Names the familiar scene, such as `colonoscopy`.
    """

    network: SceneNet
    learnt: str

    def log_odds(self, image: np.ndarray) -> float:
        """That an RGB picture shows the familiar scene; NaN if it is blank."""
        small = shrink(_middle(image), (SIDE, SIDE))
        if cv2.meanStdDev(small)[1].max() < _BLANK_DEVIATION:
            return math.nan
        with torch.inference_mode():
            return float(self.network(torch.from_numpy(small / np.float32(255)).permute(2, 0, 1)[None]))


def load_scene_check(weights: str | Path | None, enabled: bool = True) -> SceneCheck | None:
    """The check in a weights file, if it has one. So small a network gains nothing from a GPU or from bfloat16."""
    return scene_check_of(read_card(weights)) if weights and enabled else None


def scene_check_of(card: Card) -> SceneCheck | None:
    if (stored := card.scene) is None:
        return None
    network = SceneNet()
    network.load_state_dict(stored["state"])
    return SceneCheck(Compute("cpu", "float32").prepare(network).eval(), stored["learnt"])


class SceneWatch:
    """Follows one video. It looks at each frame after a jump, and else twice a second; then two looks must agree."""

    def __init__(self, check: SceneCheck) -> None:
        self.check = check
        self._familiar, self._doubted = True, False
        self._looked_s = -math.inf
        self._thumbnail: np.ndarray | None = None

    def mark(self, frames: Iterable[Frame], live: bool = False) -> Iterator[Frame]:
        """The video's next frames, each with `unfamiliar` set."""
        for frame, has_jumped, log_odds in map_frames(self._look, map(self._plan, frames), live):
            if not math.isnan(log_odds):
                disagrees = log_odds < UNFAMILIAR_BELOW if self._familiar else log_odds > FAMILIAR_ABOVE
                turns = disagrees and (has_jumped or self._doubted)
                self._familiar, self._doubted = self._familiar != turns, disagrees and not turns
            yield frame if self._familiar else replace(frame, unfamiliar=True)

    def _plan(self, frame: Frame) -> tuple[Frame, bool, bool]:
        """The frame, whether the view has jumped, and whether to look at it."""
        coarse = cv2.resize(_middle(frame.image), (6 * _THUMBNAIL_SIDE,) * 2, interpolation=cv2.INTER_NEAREST)
        thumbnail = cv2.resize(coarse, (_THUMBNAIL_SIDE,) * 2, interpolation=cv2.INTER_AREA)
        last, self._thumbnail = self._thumbnail, thumbnail
        contrast = cv2.meanStdDev(thumbnail)[1].mean() + 1
        has_jumped = last is None or cv2.norm(thumbnail, last, cv2.NORM_L1) > _JUMP * contrast * thumbnail.size
        is_due = has_jumped or frame.time_s - self._looked_s >= _LOOK_EVERY_S
        if is_due:
            self._looked_s = frame.time_s
        return frame, bool(has_jumped), bool(is_due)

    def _look(self, planned: tuple[Frame, bool, bool]) -> tuple[Frame, bool, float]:
        frame, has_jumped, is_due = planned
        return frame, has_jumped, self.check.log_odds(frame.image) if is_due else math.nan


def _middle(image: np.ndarray) -> np.ndarray:
    """The edges hold the scope's outline and burnt-in text, which say nothing of the scene."""
    height, width = image.shape[:2]
    return image[height // 10 : height - height // 10, width // 10 : width - width // 10]
