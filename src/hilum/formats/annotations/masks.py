"""Mask pictures (grey, palette or colour), each named like its frame."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from hilum.core.errors import InputError
from hilum.core.frame import BACKGROUND, IGNORE
from hilum.core.specs import read_json
from hilum.core.text import match_key
from hilum.formats.annotations.files import MASK_FOLDERS, DatasetFiles, collecting, read_names
from hilum.formats.annotations.records import LabelledFrame, Listing, clean_name
from hilum.formats.pictures import UNREADABLE, require_still

_COLOUR = 1 << 24  # keeps packed colours apart from grey values
_NAME_ENDINGS = ("_mask", "-mask", "_label", "_gt", "_seg")


def mask_files(files: DatasetFiles) -> list[Path]:
    lossless = files.with_suffix(".png", ".bmp", ".tif", ".tiff")
    return [path for path in lossless if MASK_FOLDERS & set(files.folders_of(path))]


def read_masks(files: DatasetFiles) -> Listing:
    listing = Listing("mask pictures")
    for path in mask_files(files):
        with collecting(listing.problems, path):
            listing.frames.append(LabelledFrame(_find_picture(files, path), path))
    unlabelled = files.unlabelled_beside({frame.image_path for frame in listing.frames})
    listing.problems += [InputError(path, "its mask is missing") for path in unlabelled]
    if legend := files.named("labels.json", "labelmap.txt", "class_names.txt", "classes.txt", "labels.txt"):
        with collecting(listing.problems, legend):
            names = {value: clean_name(name) for value, name in _read_value_names(legend).items()}
            listing.mask_names = {BACKGROUND: "background", IGNORE: "ignore", **names}
            listing.names = list(listing.mask_names.values())
    return listing


def read_mask_values(path: Path) -> NDArray[np.int32]:
    """H x W grey values, palette indices or packed colours."""
    try:
        with Image.open(path) as picture:
            require_still(picture, path)
            if picture.mode not in ("RGB", "RGBA", "LA"):
                return np.asarray(picture).astype(np.int32)
            red, green, blue = np.asarray(picture.convert("RGB")).astype(np.int32).transpose(2, 0, 1)
    except UNREADABLE as error:
        raise InputError(path, "not a readable picture") from error
    return np.where((red == green) & (green == blue), red, _COLOUR | red << 16 | green << 8 | blue)


def values_in(mask: NDArray[np.int32]) -> list[int]:
    # Masks are long runs of one value, so only the first pixel of each run is sorted.
    flat = mask.ravel()
    return np.unique(np.append(flat[1:][flat[1:] != flat[:-1]], flat[0])).tolist()


def describe_value(value: int) -> str:
    return f"colour #{value - _COLOUR:06x}" if value >= _COLOUR else f"value {value}"


def _find_picture(files: DatasetFiles, mask: Path) -> Path:
    try:
        return files.find_picture(mask, f"{mask.stem}.jpg")
    except InputError:
        ending = next((ending for ending in _NAME_ENDINGS if mask.stem.lower().endswith(ending)), None)
        if ending is None:
            raise
        return files.find_picture(mask, f"{mask.stem[: -len(ending)]}.jpg")


def _pack(red: int, green: int, blue: int) -> int:
    return red if red == green == blue else _COLOUR | red << 16 | green << 8 | blue


def _parse_value(value: int | str | list[int]) -> int:
    try:
        if isinstance(value, list):
            return _pack(*value)
        return _pack(*bytes.fromhex(value[1:])) if isinstance(value, str) and value.startswith("#") else int(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{value!r} is neither a whole number nor a colour") from error


def _read_value_names(path: Path) -> dict[int, str]:
    if path.suffix.lower() == ".json":
        document = read_json(path)
        if isinstance(document, list):
            return _number(document)
        document = document.get("labels", document)
        if all(key.strip().isdigit() or key.startswith("#") for key in document):
            return {_parse_value(value): name for value, name in document.items()}
        return {_parse_value(value): name for name, value in document.items()}
    lines = [line for line in read_names(path) if not line.startswith("#")]
    if path.name.lower() != "labelmap.txt":
        return _number(lines)
    # CVAT writes `name:r,g,b::`, and masks in those colours or in a palette of that order.
    rows = [line.split(":") for line in lines]
    colours = {_pack(*map(int, row[1].split(","))): row[0] for row in rows}
    return _number([row[0] for row in rows]) | colours


def _number(names: list[str]) -> dict[int, str]:
    """Give values to a list of names, which may or may not start with the background."""
    names = [name for name in names if match_key(name) != "ignore"]
    return dict(enumerate(names, 0 if match_key(names[0]) in ("background", "void", "unlabeled") else 1))
