"""Pascal VOC: one XML file of boxes for each picture."""

from pathlib import Path
from xml.etree import ElementTree

from hilum.core.errors import InputError
from hilum.formats.annotations.files import DatasetFiles, as_points, collecting, read_names
from hilum.formats.annotations.records import LabelledFrame, Listing, Shape, clean_name
from hilum.formats.annotations.splits import SPLIT_WORDS


def read_voc(files: DatasetFiles) -> Listing:
    listing = Listing("Pascal VOC")
    splits = _read_image_sets(files)
    for path in files.with_suffix(".xml"):
        with collecting(listing.problems, path):
            root = ElementTree.parse(path).getroot()
            if root.tag == "annotation":
                listing.frames.append(_read_frame(files, path, root, splits.get(path.stem)))
    return listing


def _read_image_sets(files: DatasetFiles) -> dict[str, str]:
    lists = [path for path in files.with_suffix(".txt") if "imagesets" in files.folders_of(path)]
    return {name: SPLIT_WORDS[path.stem] for path in lists if path.stem in SPLIT_WORDS for name in read_names(path)}


def _read_frame(files: DatasetFiles, path: Path, root: ElementTree.Element, split: str | None) -> LabelledFrame:
    # Pairs are often renamed together, which leaves <filename> stale: the file's own name comes first.
    try:
        picture = files.find_picture(path, f"{path.stem}.jpg")
    except InputError:
        picture = files.find_picture(path, root.findtext("filename", "").strip() or f"{path.stem}.jpg")
    width, height = (int(float(root.findtext(f"size/{side}") or 0)) for side in ("width", "height"))
    shapes = tuple(_read_object(element) for element in root.iterfind("object"))
    size = (width, height) if width and height else None
    return LabelledFrame(picture, path, shapes, stated_size=size, stated_split=split)


def _read_object(element: ElementTree.Element) -> Shape:
    corners = as_points([float(_text(element, f"bndbox/{edge}")) for edge in ("xmin", "ymin", "xmax", "ymax")])
    corners.sort(axis=0)
    corners[0] -= 1  # VOC counts pixels from 1 and includes both ends
    difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
    return Shape(clean_name(_text(element, "name")), "box", corners, crowd=difficult)


def _text(element: ElementTree.Element, tag: str) -> str:
    if not (text := element.findtext(tag, "").strip()):
        raise ValueError(f"an object has no <{tag}>")
    return text
