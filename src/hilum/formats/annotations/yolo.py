"""YOLO: one text file for each picture, with a box or a polygon to a line, in fractions of the picture."""

from dataclasses import replace
from pathlib import Path

import yaml

from hilum.core.errors import InputError
from hilum.core.text import counted
from hilum.formats.annotations.files import DatasetFiles, as_points, collecting, read_names, read_text
from hilum.formats.annotations.records import LabelledFrame, Listing, Shape, clean_name

_NAME_FILES = ("classes.txt", "obj.names", "labels.txt")
_LIST_FILES = (*_NAME_FILES, "train.txt", "val.txt", "valid.txt", "test.txt")
_OVERHANG = 0.1  # tools let a shape stick out of the picture a little


def label_files(files: DatasetFiles) -> list[Path]:
    """Text files in a `labels` folder or named like a picture."""
    stems = {path.stem for path in files.pictures}
    texts = [path for path in files.with_suffix(".txt") if path.name.lower() not in _LIST_FILES]
    return [path for path in texts if path.stem in stems or "labels" in files.folders_of(path)]


def read_yolo(files: DatasetFiles) -> Listing:
    names = _read_class_names(files)
    listing = Listing("YOLO", names=list(names.values()))
    for path in label_files(files):
        with collecting(listing.problems, path):
            frame = LabelledFrame(files.find_picture(path, f"{path.stem}.jpg"), path)
            size, shapes = frame.read_size(), []
            for number, line in enumerate(read_text(path).splitlines(), 1):
                if line.strip():
                    with collecting(listing.problems, path, f"line {number}: "):
                        shapes.append(_read_line(line, names, size))
            listing.frames.append(replace(frame, shapes=tuple(shapes)))
    if empty := files.unlabelled_beside({frame.image_path for frame in listing.frames}):
        listing.frames += [LabelledFrame(path, path, ()) for path in empty]
        listing.notes.append(f"No label file, which in YOLO means no object: {counted(len(empty), 'picture')}.")
    return listing


def _read_class_names(files: DatasetFiles) -> dict[int, str]:
    for path in files.with_suffix(".yaml", ".yml"):
        try:
            names = yaml.safe_load(read_text(path))["names"]
            numbered = names.items() if isinstance(names, dict) else enumerate(names)
            return {int(number): clean_name(name) for number, name in numbered}
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            raise InputError(path, "not valid YAML with a list of `names`") from error
        except (KeyError, TypeError):
            continue  # a YAML file about something else
    if listed := files.named(*_NAME_FILES):
        return dict(enumerate(read_names(listed)))
    raise InputError(files.folder, "has YOLO labels but no class names; add data.yaml with `names`, or classes.txt")


def _read_line(line: str, names: dict[int, str], size: tuple[int, int]) -> Shape:
    number, *values = (float(word) for word in line.split())
    if number not in names:
        raise ValueError(f"class {number:g} has no name")
    if len(values) % 2:
        values.pop()  # the confidence of a saved prediction
    if len(values) < 4:
        raise ValueError("expected a class, then a box or a polygon")
    points = as_points(values)
    if points.min() < -_OVERHANG or points.max() > 1 + _OVERHANG:
        raise ValueError("coordinates must be fractions of the picture, from 0 to 1")
    label = names[int(number)]
    if len(points) > 2:
        return Shape(label, "polygon", points * size)
    centre, extent = points * size
    return Shape(label, "box", as_points([centre - extent / 2, centre + extent / 2]))
