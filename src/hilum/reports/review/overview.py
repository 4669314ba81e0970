"""overview.jpg: four slices of one chest, side by side, with its lobes and opacities."""

from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np

from hilum.core.anatomy import LabelMap
from hilum.core.scan import LEFT, RIGHT
from hilum.core.specs import LabelSet
from hilum.core.volume import Volume, bounding_box
from hilum.formats.atomic import write_bytes

_HEIGHT = 330
_WIDTHS = (390, 290, 290, 430)
_WINDOW_HU = (-1100, 250)
_MARGIN_MM = 12  # No more, so that no face comes into the picture.
_SKIP = 4
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def write_overview(path: Path, ct: Volume, maps: Mapping[str, LabelMap]) -> None:
    """From the front, through each lung from its side, and across where there is most opacity.

    Args:
        maps: With `lungs`. Lobes are tinted, lung without lobes is only outlined, and opacities are filled.
    """
    ct = ct.canonical()
    layers = {name: found.source.canonical().array for name, found in maps.items() if found.source}
    box = bounding_box(layers["lungs"], _MARGIN_MM / ct.geometry.spacing)
    lungs = layers["lungs"][box][:, ::_SKIP, ::_SKIP]
    shown = layers.get("opacities", layers["lungs"])[box][:, ::_SKIP, ::_SKIP]
    cuts = (
        (1, _SKIP * _middle(lungs > 0, 1, 0.6), "R"),
        (2, _SKIP * _middle(lungs == RIGHT, 2, 0.4), "Right"),
        (2, _SKIP * _middle(lungs == LEFT, 2, 0.55), "Left"),
        (0, int(np.count_nonzero(shown, axis=(1, 2)).argmax()), "R"),
    )
    tiles = []
    for (axis, at, caption), width in zip(cuts, _WIDTHS, strict=True):
        extent_mm = np.delete(ct.geometry.spacing * ct.array[box].shape, axis)
        rows, columns = np.maximum(extent_mm * min(np.divide((_HEIGHT, width), extent_mm)), 1).astype(int)
        planes = {name: _plane(array[box], axis, at) for name, array in {**layers, "": ct.array}.items()}
        grey = np.interp(planes[""], _WINDOW_HU, (0, 255)).astype(np.uint8)
        picture = cv2.cvtColor(cv2.resize(grey, (columns, rows), interpolation=cv2.INTER_AREA), cv2.COLOR_GRAY2RGB)
        if "lobes" in planes:
            _draw(picture, planes["lobes"], maps["lobes"].spec, fill=0.12, outline=True)
        undivided = planes["lungs"] * (planes.get("lobes", 0) == 0)
        _draw(picture, undivided, maps["lungs"].spec, fill=0, outline=True)
        if "opacities" in planes:
            _draw(picture, planes["opacities"], maps["opacities"].spec, fill=0.5, outline=False)
        top, left = (_HEIGHT - rows) // 2, (width - columns) // 2
        tiles.append(np.pad(picture, ((top, _HEIGHT - rows - top), (left, width - columns - left), (0, 0))))
        tiles[-1][:30, : 16 + cv2.getTextSize(caption, _FONT, 0.7, 1)[0][0]] = 0
        cv2.putText(tiles[-1], caption, (8, 22), _FONT, 0.7, (255, 255, 255), 1, cv2.LINE_AA)
    write_bytes(path, cv2.imencode(".jpg", np.hstack(tiles)[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 82])[1].tobytes())


def _middle(mask: np.ndarray, axis: int, share: float) -> int:
    """The plane with that share of the mask before it."""
    counts = np.count_nonzero(mask, axis=tuple({0, 1, 2} - {axis})).cumsum()
    return int(np.searchsorted(counts, share * counts[-1])) if counts[-1] else 0


def _plane(array: np.ndarray, axis: int, at: int) -> np.ndarray:
    return np.moveaxis(array, axis, 0)[at][:: -1 if axis else 1]  # The head is up.


def _draw(picture: np.ndarray, labels: np.ndarray, spec: LabelSet, fill: float, outline: bool) -> None:
    for label in (label for label in spec if label.value in labels):
        mask = cv2.resize((labels == label.value).astype(np.float32), picture.shape[1::-1]) > 0.5
        picture[mask] = (1 - fill) * picture[mask] + fill * np.array(label.colour)
        if outline:
            picture[mask > cv2.erode(mask.view(np.uint8), np.ones((3, 3), np.uint8))] = label.colour
