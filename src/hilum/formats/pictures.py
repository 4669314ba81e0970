"""Picture files to RGB, alike for training and for inference."""

import numpy as np
from PIL import Image, ImageOps

PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
UNREADABLE = (OSError, SyntaxError, ValueError, Image.DecompressionBombError)
"""What Pillow raises on a damaged file."""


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
