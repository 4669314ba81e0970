"""Drawing on a frame: masks, boxes, lines and captions, in picture pixels."""

from collections.abc import Iterable, Mapping
from itertools import cycle

import cv2
import numpy as np
from numpy.typing import ArrayLike

from hilum.core.frame import Detection
from hilum.core.specs import shipped_label_sets

Colour = tuple[int, int, int]
"""Red, green and blue, from 0 to 255."""

WHITE: Colour = (255, 255, 255)
BLACK: Colour = (0, 0, 0)
GREEN: Colour = (60, 220, 120)
AMBER: Colour = (255, 190, 40)
RED: Colour = (235, 50, 50)

FONT = cv2.FONT_HERSHEY_SIMPLEX
SUBPIXEL_BITS = 4

SPARE_COLOURS: list[Colour] = [
    (0, 200, 255),
    (255, 220, 0),
    (190, 110, 255),
    (255, 130, 200),
    (70, 120, 255),
    (255, 150, 30),
]
"""No reds, which vanish against tissue, and no greens, which mean a safe path."""


class Canvas:
    """A copy of a picture to draw on. Strokes and letters grow with the picture.

    Attributes:
        image: Height x width x 3, RGB, uint8; may be written to directly.
        labels: Name to mask value.
        colours: Name to colour.
        stroke: Width of a line, in pixels.
    """

    def __init__(self, image: np.ndarray, labels: Mapping[str, int], colours: Mapping[str, Colour]) -> None:
        self.image = image.copy()
        self.labels = labels
        self.colours = colours
        self.stroke = max(round(min(image.shape[:2]) / 360), 1)
        self._font_scale = max(min(image.shape[:2]) / 1100, 0.4)
        self._caption_height = {False: 0, True: 0}

    def mask(self, values: np.ndarray, opacity: float = 0.3, names: list[str] | None = None) -> None:
        """Tint and outline each label (or those in `names`) of a label map that covers the picture."""
        if values.shape != self.image.shape[:2]:
            values = cv2.resize(values, self.image.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        for name, value in self.labels.items():
            if value and (names is None or name in names):
                self.region(values == value, self.colours[name], opacity)

    def region(self, inside: np.ndarray, colour: Colour, opacity: float = 0.3) -> None:
        """Tint and outline a boolean region of the picture's size."""
        x, y, width, height = cv2.boundingRect(inside.view(np.uint8))
        if not width:
            return
        window = np.s_[y : y + height, x : x + width]
        part, picture = inside[window].view(np.uint8), self.image[window]
        if opacity:
            blend = np.column_stack([np.eye(3) * (1 - opacity), np.multiply(colour, opacity)])
            cv2.copyTo(cv2.transform(picture, blend), part, picture)
        contours, _ = cv2.findContours(part, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=(x, y))
        cv2.polylines(self.image, [cv2.approxPolyDP(line, 0.8, True) for line in contours], True, colour, self.stroke)

    def box(self, found: Detection, text: str | None = None) -> None:
        """Frame an object, and tag it with `text` or else its label and score."""
        x0, y0, x1, y1 = (round(edge) for edge in found.box)
        colour = self.colours[found.label]
        cv2.rectangle(self.image, (x0, y0), (x1, y1), colour, self.stroke)
        self.tag(text or f"{found.label} {found.score:.2f}", (x0, y0), colour)

    def line(self, points: ArrayLike, colour: Colour, weight: float = 1.0, closed: bool = False) -> None:
        """Join points (n, 2) with a line `weight` strokes wide."""
        width = max(round(weight * self.stroke), 1)
        cv2.polylines(self.image, [_fixed_point(points)], closed, colour, width, cv2.LINE_AA, SUBPIXEL_BITS)

    def dot(self, point: ArrayLike, colour: Colour) -> None:
        """Mark a point with a dark-rimmed dot."""
        centre = _fixed_point(point).tolist()
        for strokes, fill in ((4, BLACK), (3, colour)):
            radius = strokes * self.stroke << SUBPIXEL_BITS
            cv2.circle(self.image, centre, radius, fill, cv2.FILLED, cv2.LINE_AA, SUBPIXEL_BITS)

    def tag(self, text: str, corner: tuple[float, float], colour: Colour) -> int:
        """Write on a plate of `colour` whose lower left is `corner`, moved to fit the picture. Returns its height."""
        scale, (width, height) = self._fit(text)
        x = int(np.clip(corner[0], 0, max(self.image.shape[1] - width, 0)))
        y = int(np.clip(corner[1], height, max(self.image.shape[0], height)))
        ink = BLACK if np.dot(colour, (0.3, 0.59, 0.11)) > 128 else WHITE
        cv2.rectangle(self.image, (x, y - height), (x + width - 1, y - 1), colour, cv2.FILLED)
        cv2.putText(self.image, text, (x + 2 * self.stroke, y - round(0.3 * height)), FONT, scale, ink, 1, cv2.LINE_AA)
        return height

    def caption(self, text: str, colour: Colour = BLACK, bottom: bool = False) -> None:
        """Add a line of text under the earlier ones at the top left, or above those at the bottom left."""
        used = self._caption_height[bottom]
        y = self.image.shape[0] - used if bottom else used + self._fit(text)[1][1]
        self._caption_height[bottom] += self.tag(text, (0, y), colour)

    def _fit(self, text: str) -> tuple[float, tuple[int, int]]:
        """The font scale at which `text` fits across the picture, and its plate's width and height."""
        padding = 4 * self.stroke
        (width, height), _ = cv2.getTextSize(text, FONT, self._font_scale, 1)
        shrink = float(np.clip((self.image.shape[1] - padding) / max(width, 1), 0.3, 1.0))
        return self._font_scale * shrink, (round(width * shrink) + padding, round(1.4 * height * shrink) + padding)


def label_colours(names: Iterable[str]) -> dict[str, Colour]:
    """Colours from data_specs/, by the label set that has most of the names; a site's own names take spare ones."""
    wanted = list(names)
    sets = [{label.name: label.colour for label in labels} for labels in shipped_label_sets()]
    known: dict[str, Colour] = {}
    for colours in sorted(sets, key=lambda colours: len(colours.keys() & wanted)):
        known |= colours
    spare = cycle(SPARE_COLOURS)
    return {name: known.get(name) or next(spare) for name in wanted}


def _fixed_point(points: ArrayLike) -> np.ndarray:
    """OpenCV counts from the first pixel's centre, in sixteenths of a pixel."""
    return np.rint((np.asarray(points, dtype=float) - 0.5) * (1 << SUBPIXEL_BITS)).astype(np.int32)
