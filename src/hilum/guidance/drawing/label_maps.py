"""From a network's small probability maps to a full-size label map and its objects."""

from collections.abc import Mapping

import cv2
import numpy as np

from hilum.core.frame import Detection, Shape


def enlarge_labels(probabilities: np.ndarray, shape: Shape) -> np.ndarray:
    """The likeliest channel of (channels, height, width) at each pixel of a grid of `shape`, as uint8.

    Probabilities, not labels, are enlarged, so edges come out smooth and placed to a fraction of a coarse pixel.
    Bytes are enough for that, and a class that wins nowhere is skipped.
    """
    levels = [cv2.convertScaleAbs(channel, alpha=255) for channel in probabilities]
    top = np.maximum.reduce(levels)
    first, *others = [value for value, level in enumerate(levels) if (level == top).any()]
    labels = np.full(shape, first, np.uint8)
    best = cv2.resize(levels[first], shape[::-1])
    for value in others:
        level = cv2.resize(levels[value], shape[::-1])
        np.maximum(labels, (level > best).view(np.uint8) * np.uint8(value), out=labels)
        np.maximum(best, level, out=best)
    return labels


def find_objects(
    mask: np.ndarray,
    probabilities: np.ndarray,
    labels: Mapping[str, int],
    least_area: float = 0.0,
    least_score: float = 0.0,
) -> list[Detection]:
    """Each connected region of `mask`, scored by its mean probability. Small or weak ones are erased from `mask`.

    Args:
        mask: Label values at the picture's size.
        probabilities: Channels x height x width at any size; a label's value is its channel.
        labels: Name to value; 0 is never an object.
        least_area: Smallest region kept, as a share of the picture.
        least_score: Lowest score kept.
    """
    objects = []
    to_coarse = np.divide(probabilities.shape[:0:-1], mask.shape[::-1])
    for name, value in labels.items():
        if not value:
            continue
        contours, _ = cv2.findContours((mask == value).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        for contour in contours:
            x, y, width, height = cv2.boundingRect(contour)
            part = mask[y : y + height, x : x + width]
            inside = cv2.fillPoly(np.zeros_like(part), [contour], 1, offset=(-x, -y)).view(bool) & (part == value)
            if np.count_nonzero(inside) < least_area * mask.size:
                part[inside] = 0
                continue
            x0, y0 = np.floor(to_coarse * (x, y)).astype(int)
            x1, y1 = np.ceil(to_coarse * (x + width, y + height)).astype(int)
            coarse = probabilities[value, y0:y1, x0:x1]
            weights = cv2.resize(inside.view(np.uint8), coarse.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
            score = cv2.mean(coarse, weights)[0] if weights.any() else float(coarse.max())
            if score < least_score:
                part[inside] = 0
            else:
                objects.append(Detection(name, score, (x, y, x + width, y + height)))
    return objects
