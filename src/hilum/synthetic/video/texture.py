"""Random patterns that rendered pictures are made of."""

from functools import partial

import cv2
import numpy as np

from hilum.core.frame import Shape


def smooth_noise(shape: Shape, knots: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """About standard normal values that change `knots` times down and across the picture."""
    return cv2.resize(rng.standard_normal(knots, np.float32), shape[::-1], interpolation=cv2.INTER_CUBIC)


def round_noise(shape: Shape, rng: np.random.Generator, rows: int) -> np.ndarray:
    """`smooth_noise` whose blobs are as wide as they are high."""
    return smooth_noise(shape, (rows, max(round(rows * shape[1] / shape[0]), 2)), rng)


def tissue_texture(shape: Shape, rng: np.random.Generator) -> np.ndarray:
    """Moist pink mucosa with folds and fine vessels, as RGB."""
    noise = partial(round_noise, shape, rng)
    relief = noise(4) + 0.35 * noise(10) + 0.12 * noise(40) + 0.1 * noise(120)
    vessels = np.exp(-np.square((noise(9) + 0.4 * noise(30)) / 0.05)) * noise(6).clip(0, 1)
    glints = (noise(70) + 0.8 * relief - 3).clip(0, 1)
    colour = np.multiply.outer(1 + 0.16 * relief, (200, 108, 88)) - np.multiply.outer(vessels, (35, 65, 50))
    return (colour + 255 * glints[..., None]).clip(0, 255).astype(np.uint8)
