"""A drawn cholecystectomy with known masks: a swaying camera, and a hook that passes over the dissection."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from hilum.core.frame import Shape
from hilum.core.specs import load_labels
from hilum.formats.video.writer import write_video
from hilum.synthetic.video.catheter_clip import FPS
from hilum.synthetic.video.texture import round_noise, tissue_texture

LIVER = (112, 56, 56)


class Part(NamedTuple):
    """A rounded, tapering stroke. Lengths are in picture heights, and x counts from the picture's middle.

    Attributes:
        start: x, y and radius, as is `end`.
        rough: From 0 for metal to 1 for freshly dissected tissue.
        soft: Share of the radius over which it fades into what lies beneath.
    """

    label: str | None
    colour: tuple[int, int, int]
    start: tuple[float, float, float]
    end: tuple[float, float, float]
    rough: float = 0.0
    soft: float = 0.05


class Texture(NamedTuple):
    """Patterns shared by all parts: smooth and ragged shading, wet glints, and the wobble of outlines."""

    veins: np.ndarray
    fibres: np.ndarray
    glints: np.ndarray
    wobble: np.ndarray


ANATOMY = (
    Part(None, (200, 135, 85), (-0.7, 1.2, 0.25), (0.7, 1.05, 0.3), rough=0.5, soft=0.1),
    Part(None, (170, 95, 75), (0.02, 0.62, 0.17), (0.2, 0.9, 0.2), rough=0.8, soft=0.4),
    Part("cystic plate", (170, 125, 108), (0.0, 0.2, 0.06), (0.07, 0.47, 0.13), rough=1.0, soft=0.4),
    Part("hepatocystic triangle", (60, 24, 24), (0.0, 0.57, 0.07), (0.08, 0.61, 0.055), rough=0.2, soft=0.4),
    Part("cystic artery", (185, 110, 105), (-0.1, 0.61, 0.036), (0.22, 0.74, 0.03), rough=0.7, soft=0.4),
    Part("cystic duct", (200, 145, 120), (-0.17, 0.66, 0.08), (0.12, 0.9, 0.06), rough=0.7, soft=0.3),
    Part("gallbladder", (175, 140, 135), (-0.3, 0.02, 0.32), (-0.17, 0.52, 0.17), rough=0.3, soft=0.12),
)


def gallbladder_clip(frames: int, shape: Shape = (480, 854), seed: int = 0) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """RGB pictures and their masks, with the values of the `cholecystectomy` label set, at `FPS` a second."""
    height, width = shape
    texture = _shared_texture(shape, np.random.default_rng(seed))
    scene, anatomy = (1 + 0.4 * texture.veins[::-1]) * np.array(LIVER, np.float32), np.zeros(shape, np.uint8)
    for part in ANATOMY:
        _paint(scene, anatomy, part, texture)
    for index in range(frames):
        phase = math.tau * index / (3 * FPS)
        camera = cv2.getRotationMatrix2D((width / 2, height / 2), 2 * math.sin(phase), 1.06)
        camera[:, 2] += 0.02 * height * math.sin(phase), 0.015 * height * math.cos(phase)
        image = cv2.warpAffine(scene, camera, (width, height), borderMode=cv2.BORDER_REFLECT)
        mask = cv2.warpAffine(anatomy, camera, (width, height), flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REFLECT)
        x = 0.2 + 0.3 * math.cos(phase)
        _paint(image, mask, Part("tool", (225, 220, 210), (x, 0.4, 0.012), (x + 0.14, 0.4, 0.036)), texture)
        _paint(image, mask, Part("tool", (75, 73, 76), (x + 0.16, 0.4, 0.038), (1.3, 0.4, 0.1)), texture)
        yield image.clip(0, 255).astype(np.uint8), mask


def write_demo_clip(path: Path, frames: int = 50, shape: Shape = (480, 854)) -> None:
    """Writes the clip as MP4."""

    write_video(path, (image for image, _ in gallbladder_clip(frames, shape)), FPS)


def _shared_texture(shape: Shape, random: np.random.Generator) -> Texture:
    noise = partial(round_noise, shape, random)
    veins = tissue_texture(shape, random).astype(np.float32)
    blood, fat = noise(22) + 0.7 * noise(60), noise(16) + 0.6 * noise(45) + 0.6 * noise(110)
    fibres = np.multiply.outer(blood, (0.04, 0.13, 0.12)) + np.multiply.outer(fat, (0.09, 0.09, 0.07))
    glints = (noise(130) + 0.7 * noise(14) - 2.1).clip(0, 1)
    return Texture(veins / veins.mean(axis=(0, 1)) - 1, fibres, glints, noise(9) + 0.5 * noise(24))


def _paint(image: np.ndarray, mask: np.ndarray, part: Part, texture: Texture) -> None:
    height, width = mask.shape
    y, x = (axis.astype(np.float32) / height for axis in np.ogrid[:height, :width])
    x = x - width / height / 2 - part.start[0] + 0.012 * part.rough * texture.wobble
    y = y - part.start[1] + 0.012 * part.rough * texture.wobble[::-1]
    across, down, growth = np.subtract(part.end, part.start, dtype=np.float32)
    along = ((x * across + y * down) / (across**2 + down**2)).clip(0, 1)
    out = np.hypot(x - along * across, y - along * down) / (part.start[2] + along * growth)  # 1 at the edge
    inside = out < 1
    facing = np.sqrt(1 - out[inside, None] ** 2)
    grain = part.rough * texture.fibres[inside] + min(part.rough, 0.5) * texture.veins[inside]
    shine = 200 * part.rough * texture.glints[inside, None] if part.rough else 60 * facing**60
    cover = np.minimum((1 - out[inside, None]) / part.soft, 1)
    image[inside] += cover * (part.colour * (0.65 + 0.4 * facing) * (1 + grain) + shine - image[inside])
    mask[out < 1 - part.soft / 2] = load_labels("cholecystectomy")[part.label].value if part.label else 0
