"""The files of a dataset folder, and the ways in which labels point at their pictures."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hilum.core.errors import InputError
from hilum.formats.folders import walk
from hilum.formats.pictures import PICTURE_SUFFIXES

PICTURE_FOLDERS = frozenset({"images", "image", "img", "imgs", "img_dir", "jpegimages", "frames", "data"})
MASK_FOLDERS = frozenset({"masks", "mask", "labels", "annotations", "ann_dir", "segmentationclass", "gt"})
MAX_COORDINATE = 1e6


class DatasetFiles:
    """Every file under a folder, but for hidden ones and those that archivers leave behind.

    Attributes:
        pictures: Those that are not masks.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = Path(os.path.abspath(folder))
        self.paths = sorted(parent / name for parent, names in walk(self.folder) for name in names)
        images = self.with_suffix(*PICTURE_SUFFIXES)
        self.pictures = [path for path in images if MASK_FOLDERS.isdisjoint(self.folders_of(path))]
        # Pictures by stem, under each folder that they are in and under "" for any.
        self._index: dict[str, dict[str, set[Path]]] = defaultdict(lambda: defaultdict(set))
        for path in self.pictures:
            for name in ("", *self.folders_of(path)):
                self._index[name][path.stem.casefold()].add(path)

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [path for path in self.paths if path.suffix.lower() in suffixes]

    def named(self, *names: str) -> Path | None:
        """The shallowest file with one of these names."""
        found = [path for path in self.paths if path.name.lower() in names]
        return min(found, key=lambda path: len(path.parts), default=None)

    def folders_of(self, path: Path) -> list[str]:
        return [part.casefold() for part in path.parts[len(self.folder.parts) : -1]]

    def unlabelled_beside(self, labelled: set[Path]) -> list[Path]:
        """The other pictures in the folders of these."""
        folders = {path.parent for path in labelled}
        return [path for path in self.pictures if path not in labelled and path.parent in folders]

    def find_picture(self, source: Path, stated: str) -> Path:
        """The picture that a label file means, wherever the folder has since been moved.

        Labelling tools record paths of the computer that they ran on, so the name is looked up in the dataset.
        Among files of one name, the one whose folders best agree with the stated path and the label file's own wins.

        Raises:
            InputError: There is no such picture, or several fit equally well.
        """
        wanted = PureWindowsPath(stated)  # takes both kinds of slash
        beside = Path(os.path.normpath(source.parent.joinpath(*wanted.parts)))
        if wanted.suffix.lower() in PICTURE_SUFFIXES and beside != source and os.path.isfile(beside):
            return beside
        # Videos share frame names, so labels kept under a video's name belong to that video's pictures only.
        homes = [name for name in self.folders_of(source) if name in self._index and name not in PICTURE_FOLDERS]
        found = set.intersection(
            *sorted((self._index[name][wanted.stem.casefold()] for name in homes or [""]), key=len)
        )
        same_name = [path for path in sorted(found) if path.name == wanted.name] or sorted(found)
        if not same_name:
            raise InputError(source, f"its picture {wanted.name} is missing")
        hints = {part.casefold() for part in wanted.parts} | set(self.folders_of(source))
        hints |= set(re.split(r"[_.]", source.stem.casefold()))

        def disagreement(path: Path) -> tuple[int, int]:
            folders = set(self.folders_of(path))
            return -len(folders & hints), len(folders - hints)

        best, *others = sorted(same_name, key=disagreement)
        if others and disagreement(others[0]) == disagreement(best):
            first, second = (path.relative_to(self.folder) for path in (best, others[0]))
            raise InputError(source, f"its picture could be {first} or {second}")
        return best


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(path, "not UTF-8 text; save it as UTF-8") from error


def read_names(path: Path) -> list[str]:
    """A list of classes, one to a line."""
    return [" ".join(line.split()) for line in read_text(path).splitlines() if line.strip()]


def as_points(numbers: Any) -> NDArray[np.float64]:
    """Coordinates as K x 2."""
    points = np.asarray(numbers, dtype=np.float64).reshape(-1, 2)
    if not (np.abs(points) < MAX_COORDINATE).all():
        raise ValueError("a coordinate is not a number of pixels")
    return points


@contextmanager
def collecting(problems: list[InputError], path: Path, where: str = "") -> Iterator[None]:
    """Record what is wrong with one file or entry and carry on, so that the check can name every fault at once."""
    try:
        yield
    except InputError as error:
        problems.append(error)
    except KeyError as error:
        problems.append(InputError(path, f"{where}{error} is missing"))
    except (ValueError, TypeError, AttributeError, IndexError, OverflowError, OSError, SyntaxError) as error:
        problems.append(InputError(path, f"{where}{error}"))
