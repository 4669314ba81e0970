import json

import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def put(tmp_path):
    """Writes a file of the dataset: text, JSON, an array as a picture, or by default a 64 x 48 frame."""

    def write(name, content=None):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            content = np.random.default_rng(list(name.encode())).integers(60, 200, (48, 64, 3), np.uint8)
        if isinstance(content, np.ndarray):
            Image.fromarray(content).save(path)
        else:
            path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    return write


@pytest.fixture
def put_labelme(put):
    """Writes a frame and its labelme file from (label, shape type, points[, other keys])."""

    def write(stem, *shapes, **keys):
        put(f"{stem}.png")
        entries = [{"label": s[0], "shape_type": s[1], "points": s[2], **(s[3] if s[3:] else {})} for s in shapes]
        picture = f"{stem.rpartition('/')[2]}.png"
        return put(
            f"{stem}.json", {"shapes": entries, "imagePath": picture, "imageWidth": 64, "imageHeight": 48} | keys
        )

    return write
