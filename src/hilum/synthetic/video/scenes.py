"""Made-up pictures for the scene check: those of the demos, and others that show no patient at all."""

import string
from collections.abc import Callable, Iterator

import cv2
import numpy as np

from hilum.synthetic.video.catheter_clip import catheter_clip
from hilum.synthetic.video.gallbladder_clip import gallbladder_clip
from hilum.synthetic.video.polyp_clip import polyp_clip
from hilum.synthetic.video.ultrasound import random_phantom

_SHAPE = (240, 320)

RENDERERS: dict[str, Callable[[int], np.ndarray]] = {
    "catheter": lambda seed: list(catheter_clip(2, _SHAPE, seed, tool=seed % 2 == 0))[-1].image,
    "polyp": lambda seed: next(polyp_clip(1, _SHAPE, seed)).image,
    "gallbladder": lambda seed: next(gallbladder_clip(1, _SHAPE, seed))[0],
    "ultrasound": lambda seed: np.dstack([random_phantom((400, 448), np.random.default_rng(seed))[0]] * 3),
}
"""From a seed to an RGB picture of each demo's scene."""


def other_pictures(count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """RGB title cards, colour bars, noise, clutter and CT-like slices; many of them grey."""
    kinds = (_title_card, _bars, _noise, _clutter, _clutter, _slice, _slice)
    for index in range(count):
        picture = kinds[index % len(kinds)](rng)
        yield np.dstack([picture[..., 0]] * 3) if rng.random() < 1 / 3 else picture


def _colour(rng: np.random.Generator) -> list[int]:
    return list(rng.integers(0, 256, 3).tolist())


def _title_card(rng: np.random.Generator) -> np.ndarray:
    ground = [_colour(rng), [0] * 3, [255] * 3][rng.integers(3)]
    card, scale = np.full((*_SHAPE, 3), ground, np.uint8), rng.uniform(0.3, 1.1)
    ink = [(part + 128) % 256 for part in ground] if any(ground) else [255] * 3
    for line in range(rng.integers(1, 9)):
        text = "".join(rng.choice(list(string.ascii_letters + string.digits + " " * 10), rng.integers(8, 40)))
        corner = int(rng.integers(10, 90)), _SHAPE[0] // 2 + round((-1) ** line * ((line + 1) // 2) * 36 * scale)
        cv2.putText(card, text, corner, int(rng.integers(5)), scale, ink, int(rng.integers(1, 3)), cv2.LINE_AA)
    return card


def _bars(rng: np.random.Generator) -> np.ndarray:
    cells = rng.integers(0, 256, (rng.choice([1, 1, 2, 8]), rng.integers(5, 12), 3), np.uint8)
    pure = np.where(cells > 127, 235, 16).astype(np.uint8)
    return cv2.resize(pure if rng.random() < 0.5 else cells, _SHAPE[::-1], interpolation=cv2.INTER_NEAREST)


def _noise(rng: np.random.Generator) -> np.ndarray:
    grain = rng.uniform(1, 4)
    return cv2.resize(rng.integers(0, 256, (*(round(side / grain) for side in _SHAPE), 3), np.uint8), _SHAPE[::-1])


def _clutter(rng: np.random.Generator) -> np.ndarray:
    """Shapes of all sizes that cover one another, which have the edges and statistics of everyday photographs."""
    palette = rng.integers(0, 256, (rng.integers(2, 8), 3))
    picture = np.full((*_SHAPE, 3), palette[0], np.uint8)
    roundness = rng.random()
    for size in np.sort(rng.uniform(3, 12) / rng.uniform(0.03, 1, rng.integers(10, 200)))[::-1]:
        colour = (rng.choice(palette) * rng.uniform(0.5, 1.2)).clip(0, 255).tolist()
        centre = rng.random(2) * _SHAPE[::-1]
        if rng.random() < roundness:
            cv2.ellipse(picture, (centre, size * rng.uniform(0.5, 2, 2), rng.uniform(0, 180)), colour, -1, cv2.LINE_AA)
        else:
            corners = centre + size * rng.normal(size=(rng.integers(3, 5), 2))
            cv2.fillPoly(picture, [corners.astype(np.int32)], colour, cv2.LINE_AA)
    texture = cv2.resize(rng.normal(1, rng.uniform(0, 0.2), (rng.integers(3, 120),) * 2), _SHAPE[::-1])
    return (picture * texture[..., None]).clip(0, 255).astype(np.uint8)


def _slice(rng: np.random.Generator) -> np.ndarray:
    """An oval body with evenly grey organs, air and bone in it."""
    side = _SHAPE[0]
    picture, middle = np.zeros((side, side), np.uint8), np.full(2, side / 2)
    body, tone = side * rng.uniform((0.7, 0.5), (1.1, 0.85)), rng.uniform(50, 220)
    cv2.ellipse(picture, (middle, body, 0), tone, -1)
    cv2.ellipse(picture, (middle, body * rng.uniform(0.8, 0.95), 0), tone * rng.uniform(1, 1.6), -1)
    for size in np.sort(rng.uniform(3, 7) / rng.uniform(0.04, 1, rng.integers(20, 90)))[::-1]:
        centre = middle + (body - size) * rng.uniform(-0.37, 0.37, 2)
        shade = rng.choice([rng.uniform(0, 40), tone * rng.uniform(0.7, 1.7), 255])
        cv2.ellipse(picture, (centre, size * rng.uniform(0.4, 1, 2), rng.uniform(0, 180)), shade, -1)
    sway = cv2.resize(rng.normal(0, 3, (12, 12, 2)), (side, side), interpolation=cv2.INTER_CUBIC)
    places = (np.mgrid[:side, :side].T + sway).astype(np.float32)
    bent = cv2.blur(cv2.remap(picture, places[..., 0], places[..., 1], cv2.INTER_LINEAR), (2, 2))
    return np.dstack([(bent * rng.normal(1, rng.uniform(0, 0.12), bent.shape)).clip(0, 255).astype(np.uint8)] * 3)
