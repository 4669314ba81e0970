"""Rendered clips of a polyp on mucosa, whose outline is known exactly."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from hilum.core.frame import Shape
from hilum.formats.video.writer import write_video
from hilum.synthetic.video.texture import smooth_noise, tissue_texture

FPS = 25.0
MARGIN = 1.6
"""The rendered wall is this many times as wide and high as the view."""
SMOKE_EVERY = 20


class RenderedFrame(NamedTuple):
    """An RGB picture, and a label map with 1 on the polyp."""

    image: np.ndarray
    mask: np.ndarray


def polyp_clip(frames: int, shape: Shape = (288, 384), seed: int = 0, smoke: bool = False) -> Iterator[RenderedFrame]:
    """A camera that drifts over one polyp. With `smoke`, a puff hides it for a frame now and then."""
    height, width = shape
    wall, polyp = _render_wall((round(MARGIN * height), round(MARGIN * width)), np.random.default_rng(seed))
    y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    lamp = (1.1 - 0.3 * (x**2 + y**2)).astype(np.float32)[..., None]
    centre = np.array(polyp.shape[::-1]) / 2
    for index in range(frames):
        time_s = index / FPS
        view = cv2.getRotationMatrix2D(centre.tolist(), 8 * np.sin(time_s), 1.05 + 0.15 * np.sin(0.8 * time_s))
        view[:, 2] += (width * (0.5 + 0.15 * np.sin(1.3 * time_s)), height * (0.5 + 0.1 * np.cos(time_s))) - centre
        image = lamp * cv2.warpAffine(wall, view, (width, height), borderMode=cv2.BORDER_REFLECT)
        if smoke and index % SMOKE_EVERY == SMOKE_EVERY // 2:
            image = 0.15 * cv2.GaussianBlur(image, (0, 0), height / 60) + 160
        yield RenderedFrame(image.clip(0, 255).astype(np.uint8), cv2.warpAffine(polyp, view, (width, height)))


def write_demo_clip(path: Path, frames: int = 60, shape: Shape = (480, 640)) -> None:
    """Writes a rendered clip, with puffs of smoke, as MP4."""

    write_video(path, (frame.image for frame in polyp_clip(frames, shape, smoke=True)), FPS)


def _render_wall(shape: Shape, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Mucosa as float RGB, with a lobed, pitted dome in the middle that is lit from above; and where the dome is."""
    height, width = shape
    y, x = (np.mgrid[:height, :width] - np.reshape(shape, (2, 1, 1)) / 2) / (0.11 * height)
    turn = np.arctan2(y, x)
    radius = np.hypot(x / 1.15, y) / (1 + 0.04 * np.sin(3 * turn + rng.uniform(0, 6)) + 0.02 * np.sin(5 * turn))
    dome = np.sqrt((1 - radius**2).clip(0))
    pits = smooth_noise(shape, (110, 147), rng)
    shadow = 1 - 0.45 * np.exp(-np.square((np.hypot(x / 1.15, y - 0.12) - 1) / 0.16))
    wall = (0.3 * tissue_texture(shape, rng) + (135, 82, 63)) * shadow[..., None]
    glint = np.exp(-np.square(np.hypot(x + 0.15, y + 0.25) / 0.14)) * (1.2 + 0.6 * pits)
    polyp = (
        np.multiply.outer(0.68 + 0.36 * dome - 0.08 * y + 0.025 * pits, (222, 128, 100)) + 255 * glint[..., None] ** 2
    )
    opacity = ((1.02 - radius) / 0.05).clip(0, 1)[..., None]
    return (wall + opacity * (polyp - wall)).astype(np.float32), (radius < 1).astype(np.uint8)
