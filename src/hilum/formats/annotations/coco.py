"""COCO: one JSON file for many pictures, with polygons, run lengths or boxes."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from hilum.formats.annotations.files import DatasetFiles, as_points, collecting
from hilum.formats.annotations.records import LabelledFrame, Listing, Shape, clean_name
from hilum.formats.annotations.splits import split_named_by


def is_coco(document: Any) -> bool:
    return isinstance(document, dict) and {"images", "annotations", "categories"} <= document.keys()


def read_coco(files: DatasetFiles, documents: dict[Path, Any]) -> Listing:
    listing = Listing("COCO")
    for path, document in documents.items():
        with collecting(listing.problems, path):
            _read_file(files, path, document, listing)
    return listing


def _read_file(files: DatasetFiles, path: Path, document: dict[str, Any], listing: Listing) -> None:
    names = {str(category["id"]): clean_name(category["name"]) for category in document["categories"]}
    listing.names += names.values()
    images = {str(image["id"]): image for image in document["images"]}
    if len(images) < len(document["images"]):
        raise ValueError("two images have the same id")
    shapes = defaultdict(list)
    for number, entry in enumerate(document["annotations"], 1):
        with collecting(listing.problems, path, f"annotation {number}: "):
            image, category = str(entry["image_id"]), str(entry["category_id"])
            if image not in images:
                raise ValueError(f"image {image} is not listed")
            if category not in names:
                raise ValueError(f"category {category} is not listed")
            shapes[image].append(_read_shape(entry, names[category], _size_of(images[image])))
    for identifier, image in images.items():
        with collecting(listing.problems, path, f"image {identifier}: "):
            frame = LabelledFrame(
                files.find_picture(path, image["file_name"]),
                path,
                tuple(shapes[identifier]),
                video=str(image.get("video_id", "")),
                stated_size=_size_of(image),
                stated_split=split_named_by(path.stem),
            )
            listing.frames.append(frame)


def _size_of(image: dict[str, Any]) -> tuple[int, int]:
    return int(image["width"]), int(image["height"])


def _read_shape(entry: dict[str, Any], label: str, size: tuple[int, int]) -> Shape:
    crowd = bool(int(entry.get("iscrowd") or 0))
    outline = entry.get("segmentation")
    if isinstance(outline, dict):
        height, width = outline["size"]
        if (width, height) != size:
            raise ValueError(f"its mask is {width} x {height} and its picture {size[0]} x {size[1]}")
        if isinstance(outline["counts"], list) and sum(outline["counts"]) != width * height:
            raise ValueError("its run lengths do not add up to the picture")
    elif outline:
        outline = [as_points(polygon).ravel().tolist() for polygon in outline if len(polygon) >= 6]
    if outline:
        return Shape(label, "coco", as_points([]), crowd=crowd, encoded=outline)
    corner, extent = as_points(entry["bbox"])
    return Shape(label, "box", as_points([corner, corner + extent]), crowd=crowd)
