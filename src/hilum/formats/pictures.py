"""Picture files to RGB, alike for training and for inference."""

from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, TiffImagePlugin

from hilum.core.errors import InputError

PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
UNREADABLE = (OSError, EOFError, IndexError, KeyError, SyntaxError, TypeError, ValueError, Image.DecompressionBombError)
"""What Pillow raises on a damaged file."""

_SUBFILE_TYPE, _THUMBNAIL_OR_MASK = 254, 0b101


def pages(picture: Image.Image) -> list[int]:
    """Where to seek each frame of a stack or animation; one place for a still. Previews are no frames."""
    if picture.format == "MPO":
        return [0]
    if not isinstance(picture, TiffImagePlugin.TiffImageFile):
        return list(range(int(picture.info.get("default_image", 0)), getattr(picture, "n_frames", 1)))
    found: list[int] = []
    for page in count():
        try:
            picture.seek(page)
        except EOFError:
            break
        except UNREADABLE:
            return [*found, page]  # Reading it will tell of the damage.
        if not picture.tag_v2.get(_SUBFILE_TYPE, 0) & _THUMBNAIL_OR_MASK:
            found.append(page)
    picture.seek(found[0] if found else 0)
    return found or [0]


def require_still(picture: Image.Image, path: Path) -> None:
    """Labels are for one frame, and nothing tells which of a stack's they mean."""
    if (frames := len(pages(picture))) > 1:
        raise InputError(path, f"holds {frames} frames; save each labelled frame and each mask as a file of its own")


def upright_rgb(picture: Image.Image) -> np.ndarray:
    """Height x width x 3, uint8, turned as a viewer shows it."""
    ImageOps.exif_transpose(picture, in_place=True)
    if picture.mode.startswith(("I", "F")):
        return np.dstack([_to_bytes(np.asarray(picture))] * 3)
    return np.array(picture if picture.mode == "RGB" else picture.convert("RGB"))


def _to_bytes(grey: np.ndarray) -> np.ndarray:
    """Deep grey as 8 bits. A 16-bit file often holds only 10 or 12, so the depth is taken from the values."""
    peak = float(grey.max())
    white = next((level for level in (1, 255, 1023, 4095, 16383, 65535) if peak <= level), peak)
    return (grey.clip(0) * (255 / white)).round().astype(np.uint8)
