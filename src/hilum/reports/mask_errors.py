"""Pictures of where a mask and its reference differ."""

import cv2
import numpy as np

from hilum.core.scan import AXES
from hilum.core.volume import Volume, bounding_box
from hilum.reports.page import picture_uri

WINDOW_HU = (-1100, 400)
EXTRA, MISSED, OUTLINE = (230, 60, 50), (40, 130, 255), (255, 215, 0)
PIXEL_MM = 0.8
SIDES = ("RLAP", "RLSI", "APSI")
"""For each plane, what lies at the left, right, top and bottom of its picture."""


def draw_errors(ct: Volume, mask: np.ndarray, reference: np.ndarray, ignore: np.ndarray | None) -> dict[str, str]:
    """For each plane, the slice with the most wrong voxels, as a data URI. The masks are on the grid of `ct`."""
    counted = np.ones_like(mask) if ignore is None else ~ignore
    layers = (ct.array, mask, mask & ~reference & counted, reference & ~mask & counted)
    volumes = [ct.with_array(layer).canonical() for layer in layers]
    spacing = volumes[0].geometry.spacing
    box = bounding_box(volumes[1].array | volumes[3].array, 25 / spacing)
    arrays = [volume.array[box][::-1] for volume in volumes]
    wrong = arrays[2] | arrays[3]
    pictures = {}
    for axis, name in enumerate(AXES):
        worst = int(np.count_nonzero(wrong, axis=tuple({0, 1, 2} - {axis})).argmax())
        planes = [np.moveaxis(array, axis, 0)[worst] for array in arrays]
        pictures[name] = picture_uri(_with_sides(_draw(planes, np.delete(spacing, axis)), SIDES[axis]))
    return pictures


def _with_sides(picture: np.ndarray, letters: str) -> np.ndarray:
    height, width = picture.shape[:2]
    places = (3, height // 2), (width - 15, height // 2), (width // 2, 16), (width // 2, height - 5)
    for letter, place in zip(letters, places, strict=True):
        for colour, thickness in (((0, 0, 0), 3), (OUTLINE, 1)):
            cv2.putText(picture, letter, place, cv2.FONT_HERSHEY_SIMPLEX, 0.55, colour, thickness, cv2.LINE_AA)
    return picture


def _draw(planes: list[np.ndarray], spacing: np.ndarray) -> np.ndarray:
    size = np.ceil(spacing * planes[0].shape / PIXEL_MM).astype(int)[::-1]
    hounsfield, mask, extra, missed = (cv2.resize(plane.astype(np.float32), size) for plane in planes)
    picture = np.repeat(np.interp(hounsfield, WINDOW_HU, (0, 255))[..., None], 3, axis=2).astype(np.uint8)
    outlines, _ = cv2.findContours((mask > 0.5).astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    cv2.drawContours(picture, outlines, -1, OUTLINE)
    for region, colour in ((extra > 0.5, EXTRA), (missed > 0.5, MISSED)):
        picture[region] = 0.3 * picture[region] + 0.7 * np.array(colour)
    return picture
