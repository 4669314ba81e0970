"""Draws an insertion's state: the plan, the tip, the running force and the advice."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from hilum.core.frame import Detection
from hilum.core.puncture import Advice, PunctureState
from hilum.guidance.drawing.canvas import AMBER, GREEN, RED, WHITE, Canvas, Colour
from hilum.guidance.force_chart import ForceChart

ADVICE_COLOURS: dict[str, Colour] = {
    Advice.CONTINUE: GREEN,
    Advice.STOP: RED,
    Advice.WITHDRAW: AMBER,
    Advice.TARGET_REACHED: (70, 160, 255),
}
_INSET_SHARE = 0.28


@dataclass(frozen=True, eq=False)
class PunctureScene:
    """What to draw on one frame, in picture pixels.

    Attributes:
        chart: To be set into a corner.
        patterns: Boxes on that chart; or on the frame, if the frame is the chart.
    """

    state: PunctureState
    tip: np.ndarray | None = None
    path: np.ndarray | None = None
    chart: ForceChart | None = None
    patterns: Sequence[Detection] = ()


def draw_scene(canvas: Canvas, scene: PunctureScene) -> None:
    state = scene.state
    if scene.path is not None:
        canvas.line(scene.path, GREEN, weight=0.5)
        canvas.dot(scene.path[-1], GREEN)
    if scene.tip is not None:
        canvas.dot(scene.tip, WHITE)
    board = canvas if scene.chart is None else Canvas(scene.chart.image, canvas.labels, canvas.colours)
    for found in scene.patterns:
        board.box(found, found.extra["text"])
    if board is not canvas:
        side = max(round(_INSET_SHARE * min(canvas.image.shape[:2])), 1)
        canvas.image[-side:, -side:] = cv2.resize(board.image, (side, side), interpolation=cv2.INTER_LINEAR)
    canvas.caption(f"{state.advice.upper()}: {state.reason}", ADVICE_COLOURS[state.advice])
    known = [
        state.tissue_text,
        state.phase,
        None if state.force_n is None else f"{state.force_n:z.2f} N",
        None if state.deviation_mm is None else f"{state.deviation_mm:.1f} mm off the path",
    ]
    if any(known):
        canvas.caption(", ".join(filter(None, known)))
    canvas.caption(f"image: {state.image}, force: {state.force}", bottom=True)
