"""Drawn shapes and mask pictures to an `Annotation`, and label maps back to shapes."""

import io
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from hilum.core.frame import BACKGROUND, IGNORE
from hilum.formats.annotations.masks import values_in
from hilum.formats.annotations.records import Annotation, Shape

LINE = -1  # the value of a label that names a curve, not a class
MAX_OBJECTS = 255
_SPECK_SHARE = 1e-4  # of the frame: a smaller island is a slip of the brush
_LEAST_OUTLINED_SHARE, _OUTLINE_SLACK = 5e-4, 1.5e-3  # of the frame, and of its longer side
_STROKE_PIXELS = 10  # labelme's width for lines and points
_TRACE_STEP_PIXELS = 8

Region = NDArray[np.bool_]


def rasterise_shapes(shapes: tuple[Shape, ...], value_of: Callable[[Shape], int], size: tuple[int, int]) -> Annotation:
    """Paint shapes in order, later ones on top. `size` is width and height."""
    mask = np.zeros(size[::-1], np.uint8)
    instances = np.zeros_like(mask)
    lines, crowds = [], []
    objects: dict[Hashable, list[NDArray[np.float64]]] = defaultdict(list)
    numbers: dict[Hashable, int] = {}
    for position, shape in enumerate(shapes):
        value = value_of(shape)
        if value == LINE:
            lines += [shape.points] if shape.kind == "line" else _trace(_fill(shape, size))
            continue
        region = _fill(shape, size)
        if not region.any():
            continue
        if shape.kind != "box":
            mask[region], instances[region] = value, 0
        elif value != BACKGROUND:
            mask[region & (mask == BACKGROUND)] = IGNORE
        if value in (BACKGROUND, IGNORE):
            continue
        box = _corners(shape.points, size) if shape.kind in ("box", "rectangle") else _box_of(region)
        if shape.crowd:
            crowds.append([*box, value])
            continue
        key = (value, position if shape.group is None else ("group", shape.group))
        if key in numbers or len(numbers) < MAX_OBJECTS:
            number = numbers.setdefault(key, len(numbers) + 1)
            objects[key].append(np.append(box, value))
            if shape.kind != "box":
                instances[region] = number
    whole = [[*np.min(parts, axis=0)[:2], *np.max(parts, axis=0)[2:]] for parts in objects.values()]
    return Annotation(mask, instances, *_boxes_and_labels(whole), lines, frozenset(), *_boxes_and_labels(crowds))


def outline_mask(mask: NDArray[np.uint8], labels: Mapping[str, int]) -> tuple[Shape, ...]:
    """A label map as polygons with few corners. Large ones come first, and a hole is drawn on top as background."""
    outlines = []
    for name, value in labels.items():
        if value != BACKGROUND:
            contours, tree = cv2.findContours((mask == value).view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
            for place, contour in enumerate(contours):
                corners = cv2.approxPolyDP(contour, _OUTLINE_SLACK * max(mask.shape), True)[:, 0] + 0.5
                if len(corners) > 2 and (area := cv2.contourArea(contour)) > _LEAST_OUTLINED_SHARE * mask.size:
                    outlines.append((area, Shape(name if tree[0, place, 3] < 0 else "background", "polygon", corners)))
    return tuple(shape for _, shape in sorted(outlines, key=lambda each: -each[0]))


def rasterise_mask(stored: NDArray[np.int32], classes: dict[int, int]) -> Annotation:
    """Renumber a mask picture by `classes`. Each island of one stored value is an object."""
    mask = np.zeros(stored.shape, np.uint8)
    instances = np.zeros_like(mask)
    lines = []
    objects: list[list[int]] = []
    for stored_value in values_in(stored):
        if (value := classes[stored_value]) == BACKGROUND:
            continue
        region = stored == stored_value
        if value == IGNORE:
            mask[region] = IGNORE
            continue
        _, islands, statistics, _ = cv2.connectedComponentsWithStats(region.view(np.uint8))
        for island, (x, y, width, height, area) in enumerate(statistics[1:], 1):
            if area < _SPECK_SHARE * stored.size:
                continue
            if value == LINE:
                lines += _trace(islands == island)
            elif len(objects) < MAX_OBJECTS:
                objects.append([x, y, x + width, y + height, value])
                window = np.s_[y : y + height, x : x + width]
                instances[window][islands[window] == island] = len(objects)
        if value != LINE:
            mask[region] = value
    return Annotation(mask, instances, *_boxes_and_labels(objects), lines)


def _boxes_and_labels(rows: list) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    table = np.array(rows, np.float32).reshape(-1, 5)
    return table[:, :4].copy(), table[:, 4].astype(np.int64)


def _corners(points: NDArray[np.float64], size: tuple[int, int]) -> NDArray[np.float64]:
    return np.clip([points.min(axis=0), points.max(axis=0)], 0, size).ravel()


def _box_of(region: Region) -> NDArray[np.float64]:
    x, y, width, height = cv2.boundingRect(region.view(np.uint8))
    return np.array([x, y, x + width, y + height], np.float64)


def _fill(shape: Shape, size: tuple[int, int]) -> Region:
    if shape.kind == "coco":
        return _decode_coco(shape.encoded, size)
    canvas = Image.new("L", size)
    pen, points = ImageDraw.Draw(canvas), [(x, y) for x, y in shape.points.tolist()]
    match shape.kind:
        case "polygon":
            pen.polygon(points, fill=1, outline=1)
        case "rectangle" | "box":
            x0, y0, x1, y1 = _corners(shape.points, size)
            canvas.paste(1, (int(x0), int(y0), int(np.ceil(x1)), int(np.ceil(y1))))
        case "circle":
            pen.circle(points[0], float(np.linalg.norm(shape.points[1] - shape.points[0])), fill=1)
        case "line":
            pen.line(points, fill=1, width=_STROKE_PIXELS)
        case "point":
            for point in points:
                pen.circle(point, _STROKE_PIXELS / 2, fill=1)
        case "bitmap":
            x0, y0 = shape.points.min(axis=0)
            canvas.paste(Image.open(io.BytesIO(shape.encoded)).convert("L"), (int(x0), int(y0)))
    return np.asarray(canvas) > 0


def _decode_coco(outline: list | dict, size: tuple[int, int]) -> Region:
    from pycocotools import mask as run_lengths

    width, height = size
    if isinstance(outline, list):
        outline = run_lengths.merge(run_lengths.frPyObjects(outline, height, width))
    elif isinstance(outline["counts"], list):
        outline = run_lengths.frPyObjects(outline, height, width)
    return np.ascontiguousarray(run_lengths.decode(outline) > 0)


def _trace(stroke: Region) -> list[NDArray[np.float64]]:
    """The centre line of a painted curve, taken along its longest direction."""
    points = np.argwhere(stroke)[:, ::-1] + 0.5
    if len(points) < 2:
        return []
    along = points @ np.linalg.eigh(np.cov(points.T))[1][:, -1]
    steps = ((along - along.min()) // _TRACE_STEP_PIXELS).astype(int)
    return [np.array([points[steps == step].mean(axis=0) for step in np.unique(steps)])]
