"""A frame's objects, and how they and the dense class map sharpen each other."""

from dataclasses import dataclass

import cv2
import numpy as np

from hilum.core.frame import Shape

_MASK_SIDE = 28
_LEAST_SHARE = 0.001
"""Of the picture, for a region to be an object."""


@dataclass(frozen=True, eq=False)
class FoundInstances:
    """The objects in one frame, best first.

    Attributes:
        labels: (objects,) class values.
        scores: (objects,) from 0 to 1.
        boxes: (objects, 4) x0, y0, x1, y1 as shares of the picture's width and height.
        masks: (objects, 1, side, side) probabilities within each box.
    """

    labels: np.ndarray
    scores: np.ndarray
    boxes: np.ndarray
    masks: np.ndarray

    @classmethod
    def of_regions(cls, probabilities: np.ndarray) -> "FoundInstances":
        """For a network without Mask R-CNN: each connected region of a class, scored by its mean probability."""
        likeliest, found = probabilities.argmax(axis=0), []
        for label in range(1, len(probabilities)):
            _, regions, extents, _ = cv2.connectedComponentsWithStats((likeliest == label).view(np.uint8))
            for number, (x, y, width, height, area) in enumerate(extents.tolist()):
                if number and area >= _LEAST_SHARE * likeliest.size:
                    inside = regions[window := np.s_[y : y + height, x : x + width]] == number
                    mask = cv2.resize(inside.astype(np.float32), (_MASK_SIDE, _MASK_SIDE))
                    score = probabilities[label][window][inside].mean()
                    found.append((label, score, (x, y, x + width, y + height), mask))
        labels, scores, boxes, masks = list(zip(*sorted(found, key=lambda one: -one[1]), strict=True)) or [()] * 4
        shares = np.reshape(boxes, (-1, 4)) / (likeliest.shape[::-1] * 2)
        return cls(np.array(labels, int), np.array(scores), shares, np.reshape(masks, (-1, 1, _MASK_SIDE, _MASK_SIDE)))

    def pasted(self, index: int, shape: Shape) -> np.ndarray:
        """One object's probabilities on a grid of `shape` that covers the picture."""
        mask = self.masks[index, 0]
        corner, far = self.boxes[index].reshape(2, 2) * shape[::-1]
        scale = np.maximum(far - corner, 1e-3) / mask.shape[::-1]
        matrix = np.column_stack([np.diag(scale), corner + scale / 2 - 0.5])
        return cv2.warpAffine(mask, matrix, shape[::-1])

    def blended_into(self, probabilities: np.ndarray, weight: float) -> np.ndarray:
        """Mix (classes, height, width) probabilities with the class map that these objects make."""
        own = np.zeros_like(probabilities)
        for index, (label, score) in enumerate(zip(self.labels, self.scores, strict=True)):
            np.maximum(own[label], score * self.pasted(index, own.shape[1:]), out=own[label])
        own[0] = 1 - own.max(axis=0)
        return (1 - weight) * probabilities + weight * own / own.sum(axis=0)

    def outline(self, index: int, probabilities: np.ndarray, shape: Shape) -> np.ndarray:
        """One object's mask on a grid of `shape`: which object it is comes from its own mask, its edge from both."""
        own = self.pasted(index, probabilities.shape[1:])
        both = np.minimum(2 * own, 1) * (own + probabilities[self.labels[index]]) / 2
        return cv2.resize(both, shape[::-1]) > 0.5
