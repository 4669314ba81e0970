"""A drawn cholecystectomy with known masks: a swaying camera, and a hook that passes over the dissection."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from hilum.core.frame import Shape
from hilum.core.specs import load_labels
from hilum.synthetic.catheter_clip import FPS, tissue_texture


class Part(NamedTuple):
    """A rounded, tapering stroke. Lengths are in picture heights, and x counts from the picture's middle."""

    label: str | None
    colour: tuple[int, int, int]
    start: tuple[float, float, float]  # x, y, radius
    end: tuple[float, float, float]
    grain: float = 1.0
    gloss: float = 0.5


LIVER = (112, 52, 52)
ANATOMY = (
    Part(None, (205, 140, 85), (-0.7, 1.15, 0.25), (0.7, 1.0, 0.3), grain=1.5),
    Part(None, (165, 80, 65), (0.02, 0.6, 0.17), (0.2, 0.85, 0.16), grain=2.5),
    Part("cystic plate", (200, 150, 130), (0.03, 0.26, 0.06), (0.08, 0.47, 0.1), grain=3.0),
    Part("hepatocystic triangle", (45, 16, 16), (0.04, 0.57, 0.07), (0.13, 0.63, 0.05), gloss=0.0),
    Part("cystic artery", (195, 110, 105), (-0.1, 0.61, 0.026), (0.22, 0.73, 0.022), gloss=0.8),
    Part("cystic duct", (205, 155, 130), (-0.17, 0.66, 0.06), (0.08, 0.88, 0.042), gloss=0.8),
    Part("gallbladder", (185, 150, 145), (-0.3, 0.02, 0.32), (-0.17, 0.52, 0.17)),
)


def gallbladder_clip(frames: int, shape: Shape = (480, 854), seed: int = 0) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """RGB pictures and their masks, with the values of the `cholecystectomy` label set, at `FPS` a second."""
    height, width = shape
    texture = tissue_texture(shape, np.random.default_rng(seed)).astype(np.float32)
    texture = texture / texture.mean(axis=(0, 1)) - 1
    scene, anatomy = (1 + 0.6 * texture[::-1]) * np.float32(LIVER), np.zeros(shape, np.uint8)
    for part in ANATOMY:
        _paint(scene, anatomy, part, texture)
    for index in range(frames):
        phase = math.tau * index / (3 * FPS)
        camera = cv2.getRotationMatrix2D((width / 2, height / 2), 2 * math.sin(phase), 1.06)
        camera[:, 2] += 0.02 * height * math.sin(phase), 0.015 * height * math.cos(phase)
        image = cv2.warpAffine(scene, camera, (width, height), borderMode=cv2.BORDER_REFLECT)
        mask = cv2.warpAffine(anatomy, camera, (width, height), flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REFLECT)
        x = 0.15 + 0.3 * math.cos(phase)
        _paint(image, mask, Part("tool", (225, 220, 210), (x, 0.36, 0.012), (x + 0.14, 0.38, 0.04), 0), texture)
        _paint(image, mask, Part("tool", (48, 46, 48), (x + 0.16, 0.383, 0.042), (1.3, 0.55, 0.11), 0), texture)
        yield image.clip(0, 255).astype(np.uint8), mask


def write_demo_clip(path: Path, frames: int = 50, shape: Shape = (480, 854)) -> None:
    """Writes the clip as MP4."""
    from hilum.formats.video.writer import write_video  # Rendering alone must not need FFmpeg.

    write_video(path, (image for image, _ in gallbladder_clip(frames, shape)), FPS)


def _paint(image: np.ndarray, mask: np.ndarray, part: Part, texture: np.ndarray) -> None:
    height, width = mask.shape
    y, x = (axis.astype(np.float32) / height for axis in np.ogrid[:height, :width])
    x = x - width / height / 2 - part.start[0] + 0.03 * part.grain * cv2.blur(texture[..., 0], (9, 9))
    y = y - part.start[1]
    across, down, growth = np.subtract(part.end, part.start, dtype=np.float32)
    along = ((x * across + y * down) / (across**2 + down**2)).clip(0, 1)
    radius = part.start[2] + along * growth
    out = np.hypot(x - along * across, y - along * down) / radius  # 0 on the axis, 1 at the edge
    inside = out < 1
    facing = np.sqrt(1 - out[inside, None] ** 2)
    grain = part.grain * texture[inside]
    shine = 120 * part.gloss * facing**60 * (1 + 3 * grain[:, :1])
    image[inside] = part.colour * (0.6 + 0.45 * facing) * (1 + 0.6 * grain) + shine
    mask[inside] = load_labels("cholecystectomy")[part.label].value if part.label else 0
