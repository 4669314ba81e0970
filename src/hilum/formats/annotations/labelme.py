"""labelme: one JSON file for each picture."""

import base64
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from hilum.core.errors import InputError
from hilum.core.text import counted
from hilum.formats.annotations.files import DatasetFiles, as_points, collecting
from hilum.formats.annotations.records import LabelledFrame, Listing, Shape, ShapeKind, clean_name
from hilum.formats.atomic import write_text

_CHECKED, _PROPOSAL = "checked", "hilum_proposal"

# Each shape type, with the fewest points that describe it.
_KINDS: dict[str, tuple[ShapeKind, int]] = {
    "polygon": ("polygon", 3),
    "oriented_rectangle": ("polygon", 4),
    "rotation": ("polygon", 4),
    "rectangle": ("rectangle", 2),
    "circle": ("circle", 2),
    "line": ("line", 2),
    "linestrip": ("line", 2),
    "point": ("point", 1),
    "points": ("point", 1),
    "mask": ("bitmap", 2),
}


def is_labelme(document: Any) -> bool:
    return isinstance(document, dict) and "shapes" in document


def read_labelme(files: DatasetFiles, documents: dict[Path, Any]) -> Listing:
    listing = Listing("labelme")
    untouched: list[LabelledFrame] = []
    for path, document in documents.items():
        with collecting(listing.problems, path):
            frame = _read_frame(files, path, document)
            is_untouched = _CHECKED not in frame.flags and document.get(_PROPOSAL) == _digest(frame.shapes or ())
            (untouched if is_untouched else listing.frames).append(frame)
    if untouched:
        cause = f"{counted(len(untouched), 'picked frame')} that nobody has changed or ticked as `{_CHECKED}`"
        if not listing.frames and not listing.problems:
            raise InputError(files.folder, f"holds only {cause}")
        listing.notes.append(f"Among the pictures without labels: {cause}.")
    return listing


def write_proposal(picture: Path, size: tuple[int, int], shapes: Sequence[Shape]) -> None:
    """Writes the file for a picture of that height and width. It counts only once a person has changed or ticked it."""
    drawn = [
        {"label": shape.label, "points": shape.points.tolist(), "group_id": None, "shape_type": shape.kind, "flags": {}}
        for shape in shapes
    ]
    document = {"version": "5.0.1", "flags": {_CHECKED: False}, "shapes": drawn, "imagePath": picture.name}
    rest = {"imageData": None, "imageHeight": size[0], "imageWidth": size[1], _PROPOSAL: _digest(shapes)}
    write_text(picture.with_suffix(".json"), json.dumps(document | rest, indent=1, ensure_ascii=False))


def _digest(shapes: Sequence[Shape]) -> str:
    """Stays the same when labelme merely saves the file again."""
    plain = [(shape.label, shape.points.round(1).tolist()) for shape in shapes]
    return hashlib.sha256(json.dumps(plain).encode()).hexdigest()[:12]


def _read_frame(files: DatasetFiles, path: Path, document: dict[str, Any]) -> LabelledFrame:
    stated = document.get("imagePath") or f"{path.stem}.png"
    embedded = None
    # Pairs are often renamed together, which leaves `imagePath` stale.
    twin = path.with_suffix(PureWindowsPath(stated).suffix)
    try:
        picture = files.find_picture(path, twin.name if twin.is_file() and twin != path else stated)
    except InputError:
        if not document.get("imageData"):
            raise
        picture, embedded = path.with_name(PureWindowsPath(stated).name), base64.b64decode(document["imageData"])
    width, height = document.get("imageWidth"), document.get("imageHeight")
    return LabelledFrame(
        picture,
        path,
        tuple(_read_shape(shape) for shape in document["shapes"]),
        flags=frozenset(flag for flag, ticked in (document.get("flags") or {}).items() if ticked),
        stated_size=(int(width), int(height)) if width and height else None,
        embedded=embedded,
    )


def _read_shape(shape: dict[str, Any]) -> Shape:
    label, shape_type = clean_name(shape["label"]), (shape.get("shape_type") or "polygon").strip().lower()
    if shape_type not in _KINDS:
        raise ValueError(f"'{label}' has the unknown shape type '{shape_type}'")
    kind, fewest = _KINDS[shape_type]
    points = as_points(shape["points"])
    if len(points) < fewest:
        raise ValueError(f"the {shape_type} '{label}' has {len(points)} points and needs {fewest}")
    group = shape.get("group_id")
    encoded = base64.b64decode(shape["mask"]) if kind == "bitmap" else None
    return Shape(label, kind, points, None if group is None else str(group), encoded=encoded)
