"""What every annotation format is read into."""

import io
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from hilum.core.errors import InputError
from hilum.core.text import one_line
from hilum.formats.pictures import UNREADABLE, require_still, upright_rgb

ShapeKind = Literal["polygon", "rectangle", "circle", "line", "point", "bitmap", "coco", "box"]


def clean_name(name: object) -> str:
    """A label as outputs will show it: on one line, with single spaces."""
    printable = one_line(str(name))
    if name is None or not printable.strip():
        raise ValueError("a label has no name")
    return " ".join(printable.split())


@dataclass(frozen=True, eq=False)
class Shape:
    """One thing that was drawn on a frame.

    Attributes:
        label: The name as the file spells it.
        kind: A `rectangle` is a filled region; a `box` only says where an object is.
        points: K x 2, x and y in source pixels.
        group: Shapes of one label and group are parts of one object.
        crowd: Several objects as one, or one too hard to score.
        encoded: PNG bytes of a `bitmap`, or the polygons or run lengths of a `coco` shape.
    """

    label: str
    kind: ShapeKind
    points: NDArray[np.float64]
    group: Hashable = None
    crowd: bool = False
    encoded: Any = None


@dataclass(frozen=True, eq=False)
class LabelledFrame:
    """A picture and where its labels are. Pixels are read on demand.

    Attributes:
        source: The file that holds the labels.
        shapes: What was drawn, or None where `source` is a mask picture.
        stated_size: Width and height according to `source`.
        stated_split: The split that the dataset's own files put the frame in.
        embedded: The picture's bytes, where `source` holds them and no file does.
    """

    image_path: Path
    source: Path
    shapes: tuple[Shape, ...] | None = None
    video: str = ""
    flags: frozenset[str] = frozenset()
    stated_size: tuple[int, int] | None = None
    stated_split: str | None = None
    embedded: bytes | None = field(default=None, repr=False)

    @property
    def name(self) -> str:
        return self.image_path.stem

    def read_bytes(self) -> bytes:
        return self.embedded or self.image_path.read_bytes()

    def read_size(self) -> tuple[int, int]:
        """Width and height as a viewer shows the picture, from its header alone."""
        with self._open() as picture:
            # Asking a PNG for its EXIF decodes all of it.
            turned = "exif" in picture.info and picture.getexif().get(ExifTags.Base.Orientation, 1) >= 5
            return (picture.height, picture.width) if turned else picture.size

    def read_image(self) -> NDArray[np.uint8]:
        """The picture as H x W x 3, RGB."""
        with self._open() as picture:
            try:
                return upright_rgb(picture)
            except UNREADABLE as error:
                raise InputError(self.image_path, f"damaged picture ({error})") from error

    @contextmanager
    def _open(self) -> Iterator[Image.Image]:
        try:
            with Image.open(io.BytesIO(self.embedded) if self.embedded else self.image_path) as picture:
                require_still(picture, self.image_path)
                yield picture
        except FileNotFoundError as error:
            raise InputError(self.source, f"its picture {self.image_path.name} is missing") from error
        except UNREADABLE as error:
            raise InputError(self.image_path, "not a readable picture") from error


@dataclass
class Listing:
    """What one format's reader found in a folder.

    Attributes:
        names: Labels in the order that the dataset declares them, if it does.
        mask_names: The label of each value (or packed colour) in mask pictures.
        problems: Files that could not be read. One is enough to stop training.
    """

    format: str
    frames: list[LabelledFrame] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    mask_names: dict[int, str] = field(default_factory=dict)
    problems: list[InputError] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def _no_boxes() -> NDArray[np.float32]:
    return np.zeros((0, 4), np.float32)


def _no_labels() -> NDArray[np.int64]:
    return np.zeros(0, np.int64)


@dataclass(frozen=True, eq=False)
class Annotation:
    """A frame's labels in source pixels, with classes numbered from 1.

    Attributes:
        mask: H x W classes; `IGNORE` where the class is not known, as inside an object that has only a box.
        instances: H x W; k marks object k - 1, and 0 none.
        boxes: N x 4 as x0, y0, x1, y1, along pixel edges.
        labels: The class of each object.
        lines: Open curves, each K x 2.
        crowd_boxes: Regions in which a detection of the class in `crowd_labels` is neither right nor wrong.
    """

    mask: NDArray[np.uint8]
    instances: NDArray[np.uint8]
    boxes: NDArray[np.float32] = field(default_factory=_no_boxes)
    labels: NDArray[np.int64] = field(default_factory=_no_labels)
    lines: list[NDArray[np.float64]] = field(default_factory=list)
    flags: frozenset[str] = frozenset()
    crowd_boxes: NDArray[np.float32] = field(default_factory=_no_boxes)
    crowd_labels: NDArray[np.int64] = field(default_factory=_no_labels)
