"""Made-up ultrasound pictures: speckle, wavy fascia and dark vessels."""

from collections.abc import Sequence

import numpy as np

from hilum.synthetic.texture import smooth_noise

Box = Sequence[float]


def ultrasound_phantom(shape: tuple[int, int], vessels: Sequence[Box], rng: np.random.Generator) -> np.ndarray:
    """A grey uint8 picture of this height and width, with a vessel inscribed in each x0, y0, x1, y1."""
    height, width = shape
    y, x = np.mgrid[0:height, 0:width].astype(np.float32) + 0.5
    echo = rng.uniform(0.15, 0.5) * np.exp(rng.uniform(0.1, 0.4) * smooth_noise(shape, (5, 5), rng))
    for _ in range(rng.integers(0, 5)):
        course = height * (rng.uniform(0, 0.9) + 0.04 * smooth_noise((1, width), (1, 6), rng))
        strength = rng.uniform(0.1, 0.5) * (1 + 0.5 * smooth_noise((1, width), (1, 14), rng)).clip(0)
        echo += strength * np.exp(-(((y - course) / (height * rng.uniform(0.003, 0.015))) ** 2))
    for x0, y0, x1, y1 in vessels:
        radius = np.hypot((2 * x - x0 - x1) / (x1 - x0), (2 * y - y0 - y1) / (y1 - y0))
        wall = np.exp(-(((radius - 1.05) / 0.1) ** 2)) * np.abs(2 * y - y0 - y1) / (y1 - y0)
        echo = echo * np.clip((radius - 0.95) / 0.08, rng.uniform(0.1, 0.35), 1) + rng.uniform(0.1, 0.4) * wall
    grains = (round(height / rng.uniform(1.2, 2.5)), round(width / rng.uniform(2.5, 6)))
    speckle = np.hypot(smooth_noise(shape, grains, rng), smooth_noise(shape, grains, rng)) ** rng.uniform(0.2, 0.5)
    return (255 * echo * speckle * np.exp(-rng.uniform(0, 0.9) * y / height)).clip(0, 255).astype(np.uint8)


def random_phantom(shape: tuple[int, int], rng: np.random.Generator) -> tuple[np.ndarray, list[Box]]:
    """A phantom and the boxes of its vessels. Some lie in a water bath, which is dark but is no vessel."""
    height, width = shape
    vessels: list[Box] = []
    for column in rng.permutation(2)[: rng.integers(0, 3)]:
        reach = rng.uniform(0.04, 0.11) * np.array([width * rng.uniform(0.9, 1.3), height])
        centre = np.array([width * (0.33 + 0.34 * column), height * rng.uniform(0.3, 0.7)])
        vessels.append([*(centre - reach), *(centre + reach)])
    picture = ultrasound_phantom(shape, vessels, rng)
    if rng.random() < 0.3:
        y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
        radius = (abs(x) ** 3 + abs(y) ** 3) ** (1 / 3) + 0.04 * smooth_noise(shape, (6, 6), rng)
        picture = (picture * np.clip((rng.uniform(0.8, 1) - radius) / 0.04, 0.05, 1)).astype(np.uint8)
    return picture, vessels
