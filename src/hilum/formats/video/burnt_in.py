"""Finding the text that a recorder has burnt into a picture, and blurring it past reading.

A line of text is a band of rows full of upright edges that end at one baseline. Glints and speckle have as many
edges, but they do not line up.
"""

from collections.abc import Iterable, Iterator, Sequence

import cv2
import numpy as np

from hilum.core.frame import Box

CELL = 8
"""Pixels along a row whose edges are pooled."""
LOWEST, TALLEST = 5, 24
"""Of a letter, in pixels. Taller ones are found in the picture at half its size, and so on."""
SCALES = (1, 2, 4, 8)
GRAIN = (0, 25)
"""Edges up to this strength are left out: none to find faint text, and then those of rough tissue."""
BASELINE_STEP = 1.6
"""The edges above a baseline are this many times as strong as those below."""
FEWEST_CROSSINGS = 5
"""Times that a row of a line passes between ink and ground; about three letters."""
LEAST_LIKENESS = 24
"""See `_likeness`. Chosen with names painted on the training frames of the four public sets."""
STILL_THERE = 0.4
"""Correlation between the edges of a line when it was found, and those in its place."""
MOST_REMEMBERED = 64
_MARGIN = 3


class TextFinder:
    """Follows the text of one video. A line that was found once is known again on ground where it could not be found.

    Args:
        samples: Frames from all through the video, so that this holds from the first frame.
    """

    def __init__(self, samples: Iterable[np.ndarray] = ()) -> None:
        self._lines: list[tuple[Box, np.ndarray]] = []
        self._shape: tuple[int, ...] = ()
        for sample in samples:
            self.follow(sample)

    def follow(self, image: np.ndarray) -> list[Box]:
        """The lines of text in the next RGB frame."""
        earlier, self._shape = self._lines if image.shape == self._shape else [], image.shape
        shown: list[tuple[Box, np.ndarray]] = []
        gone = shown.copy()
        for box, edges in earlier:
            (shown if abs(np.vdot(edges, _unit_edges(image, box))) > STILL_THERE else gone).append((box, edges))
        shown += [(box, _unit_edges(image, box)) for box in find_text(image, [box for box, _ in shown])]
        self._lines = (shown + gone)[:MOST_REMEMBERED]
        return [box for box, _ in shown]


def blur_text(image: np.ndarray, boxes: Sequence[Box]) -> np.ndarray:
    """`image` with one colour for every few letters in each box, so that no sharpening can bring them back."""
    blurred = image.copy() if boxes else image
    for x0, y0, x1, y1 in boxes:
        if (line := blurred[y0:y1, x0:x1]).size:
            colours = cv2.resize(line, (max((x1 - x0) // (y1 - y0), 1), 1), interpolation=cv2.INTER_AREA)
            line[:] = cv2.resize(colours, (line.shape[1], 1))
    return blurred


def find_text(image: np.ndarray, known: Sequence[Box] = ()) -> list[Box]:
    """x0, y0, x1, y1 around each line of text that is not in a `known` box."""
    boxes, whole = list(known), image
    for scale in SCALES:
        edges = _edges(image)
        for grain in GRAIN:
            cells = _pooled(cv2.subtract(edges, grain) if grain else edges)
            for first, last, foot in _baselines(cells):
                rows = cells[: foot + 1, first:last].mean(axis=1)
                strength = rows[-LOWEST:].mean()
                top = int(np.flatnonzero(rows[: 1 - LOWEST] < strength / 2)[-1]) + 1
                y0, y1, height = top - _MARGIN, foot + 1 - _MARGIN, foot + 1 - top
                band = (first * CELL, y0, last * CELL, y1)
                # Most baselines are glints, and these checks cost little beside the likeness.
                is_slight = last - first < 8 and rows[top - _MARGIN : top].min() > strength / 4
                if height > TALLEST or is_slight or (boxes and _is_covered(np.multiply(band, scale), boxes)):
                    continue
                if _likeness(whole, scale, band) > _least_likeness(band, image.shape):
                    tails = height // 2 + 1
                    start, end = _whole_line(cells, first, last, top, foot)
                    around = (start * CELL - height, y0 - tails, end * CELL + height, y1 + tails)
                    boxes.append(tuple(np.clip(np.multiply(around, scale), 0, whole.shape[1::-1] * 2).tolist()))
        height, width = image.shape[0] // 2, image.shape[1] // 2
        if min(height, width) < 2 * CELL:
            break
        image = cv2.resize(image[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)
    return boxes[len(known) :]


def _pooled(edges: np.ndarray) -> np.ndarray:
    """The mean over each cell and half of its neighbours, with `_MARGIN` empty rows above and below."""
    edges = cv2.copyMakeBorder(edges, _MARGIN, _MARGIN, 0, -edges.shape[1] % CELL, cv2.BORDER_CONSTANT, value=0)
    cells = cv2.resize(edges, (edges.shape[1] // CELL, len(edges)), interpolation=cv2.INTER_AREA)
    return cv2.GaussianBlur(cells, (3, 1), 0)


def _baselines(cells: np.ndarray) -> Iterator[tuple[int, int, int]]:
    """The first and last cell, and the row, of each stretch along which strong edges end."""
    above = cv2.erode(cells, np.ones((LOWEST, 1), np.uint8), anchor=(0, LOWEST - 1))[:-2]
    below = np.minimum(cells[1:-1], cells[2:])
    feet = (above > cv2.convertScaleAbs(below, alpha=BASELINE_STEP, beta=2)).view(np.uint8)
    for operation in (cv2.MORPH_OPEN, cv2.MORPH_CLOSE):
        feet = cv2.morphologyEx(feet, operation, np.ones((1, 3), np.uint8))
    for outline in cv2.findContours(feet, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        x, y, width, height = cv2.boundingRect(outline)
        if width > 4:
            yield x, x + width, y + height - 1 - int(feet[y : y + height, x : x + width].sum(axis=1)[::-1].argmax())


def _is_covered(band: np.ndarray, boxes: list[Box]) -> bool:
    corners = np.reshape(boxes, (-1, 2, 2)).clip(band[:2], band[2:])
    return bool(np.diff(corners, axis=1).prod(axis=2).sum() >= 0.9 * np.prod(band[2:] - band[:2]))


def _least_likeness(band: Box, shape: tuple[int, ...]) -> float:
    """Less near the edges, where text is likely and anatomy matters least. More for a band too tall for a caption."""
    x0, y0, x1, y1 = np.divide(band, shape[1::-1] * 2)
    is_near_edge = max(abs(x0 + x1 - 1), abs(y0 + y1 - 1)) > 0.6
    return LEAST_LIKENESS * (2 if y1 - y0 > 0.07 else 0.7 if is_near_edge else 1)


def _likeness(image: np.ndarray, scale: int, band: Box) -> float:
    """How like text a band of the shrunk `image` is: many sharp strokes that run down it, between calmer rows."""
    x0, y0, x1, y1 = band
    reach = (y1 - y0) // 2 + 2
    start = max(y0 - reach, 0)
    part = image[scale * start : scale * (y1 + reach), scale * x0 : scale * x1]
    top, foot, best = y0 - start, y1 - start, 0.0
    for plane in (cv2.cvtColor(part, cv2.COLOR_RGB2GRAY), *cv2.split(part)[:2]):
        grey = cv2.resize(plane, None, fx=1 / scale, fy=1 / scale, interpolation=cv2.INTER_AREA).astype(np.float32)
        slopes = np.diff(grey)
        contrast = _highest(grey[top:foot]) + _highest(-grey[top:foot]) + 8
        if (crossings := np.abs(slopes[top:foot]).sum() / (foot - top) / contrast) > FEWEST_CROSSINGS:
            letters, strokes = plane[scale * top : scale * foot], slopes[top:foot]
            sharpness = _highest(cv2.absdiff(letters[:, 1:], letters[:, :-1])) / contrast
            uprightness = np.exp(np.vdot(strokes[2:], strokes[:-2]) / np.vdot(strokes, strokes))
            rows = np.square(slopes).mean(axis=1)
            rows = rows / rows[top:foot].mean() + 0.01
            above, below = rows[: max(top - 1, 0)][-3:], rows[foot + 1 : foot + 3]
            calm = (above.min() if top > 1 else 0.1) * (below.min() if below.size else 0.3)
            best = max(best, crossings * sharpness * uprightness / calm**0.2)
    return best


def _highest(values: np.ndarray) -> float:
    """The 97th percentile, many times faster than numpy's."""
    place = values.size - 1 - values.size // 32
    return float(np.partition(values, place, axis=None)[place])


def _whole_line(cells: np.ndarray, first: int, last: int, top: int, foot: int) -> tuple[int, int]:
    """The first and last cell of a line, which goes on across spaces, descenders and rough ground."""
    height = foot + 1 - top
    band = cells[top : foot + 1].mean(axis=0)
    beside = np.minimum(
        cells[max(top - height // 2, 0) : top].mean(axis=0), cells[foot + 2 :][: height // 2].mean(axis=0)
    )
    inked = np.union1d(np.flatnonzero(band > 1.3 * beside + band[first:last].mean() / 4), range(first, last))
    words = np.split(inked, np.flatnonzero(np.diff(inked) > 2 + 2 * height // CELL) + 1)
    return next((int(word[0]), int(word[-1]) + 1) for word in words if word[-1] >= first)


def _edges(image: np.ndarray) -> np.ndarray:
    """The step to the next pixel in the row. Colours are compared one by one, since two can be equally bright."""
    return cv2.cvtColor(cv2.absdiff(image[:, 1:], image[:, :-1]), cv2.COLOR_RGB2GRAY)


def _unit_edges(image: np.ndarray, box: Box) -> np.ndarray:
    x0, y0, x1, y1 = box
    grey = cv2.cvtColor(image[y0:y1, x0:x1], cv2.COLOR_RGB2GRAY)
    return cv2.normalize(cv2.Sobel(grey, cv2.CV_32F, 1, 0, ksize=1), None)
