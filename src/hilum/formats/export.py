"""The files of an export: folders walked, and zip files read in place, so that nothing is ever unpacked beside them."""

from __future__ import annotations

import io
import os
import threading
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from hilum.core.errors import InputError, describe_damage
from hilum.formats.folders import is_hidden, walk

MAX_FILES = 1_000_000
MAX_UNZIPPED_BYTES = 200 * 2**30
MAX_MEMBER_BYTES = 4 * 2**30

READ_ERRORS = (OSError, EOFError, zipfile.BadZipFile, zlib.error, NotImplementedError)
"""What reading a damaged file or zip member raises."""
_RESULT_FILES = ("report.json", "lungs.nii.gz")


class ExportFile(NamedTuple):
    """A file on disk, or a member of a zip file.

    Attributes:
        relative: Its path within the input. File and folder names often spell the patient: never store it.
        stamp: Changes with the content: the time of the last change, or a zip member's checksum.
        problem: Why it cannot be opened, if that is known already.
    """

    path: str
    member: str | None
    relative: str
    size: int
    stamp: int
    problem: str = ""

    @property
    def name(self) -> str:
        return self.relative.rpartition("/")[2]

    @property
    def folder(self) -> str:
        return self.relative.rpartition("/")[0]


class Opener:
    """Opens `ExportFile`s from any thread, reading each zip file's table of contents once."""

    def __init__(self) -> None:
        self._archives: dict[str, zipfile.ZipFile] = {}
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for archive in self._archives.values():
            archive.close()

    @contextmanager
    def open(self, file: ExportFile) -> Iterator[BinaryIO]:
        if file.member is None:
            with open(file.path, "rb") as stream:
                yield stream
            return
        with self._lock:
            if file.path not in self._archives:
                if len(self._archives) >= 32:  # an export of many zip files must not use up the file handles
                    self._archives.pop(next(iter(self._archives))).close()
                self._archives[file.path] = zipfile.ZipFile(file.path)
            member = self._archives[file.path].open(file.member)
        with io.BufferedReader(member) as stream:  # type: ignore[type-var]
            yield stream


def list_files(source: Path, exclude: Path | None = None) -> list[ExportFile]:
    """Every file in a folder, a zip file or the folder of a DICOMDIR; or the one file given.

    Hidden files, the folder `exclude` and Hilum's own result folders are passed over.
    """
    if not source.exists():
        raise InputError(source, "no such file or folder")
    source = source.absolute()
    if source.is_file() and source.name.upper() == "DICOMDIR":
        source = source.parent
    found = _walk(source, exclude) if source.is_dir() else _expand(str(source), source.name)
    files = []
    for file in found:
        files.append(file)
        if len(files) > MAX_FILES:
            raise InputError(source, f"holds more than the limit of {MAX_FILES:,} files: run it in parts")
    return files


def _walk(root: Path, exclude: Path | None) -> Iterator[ExportFile]:
    def prefix_of(folder: Path) -> str:
        return "".join(f"{part}/" for part in folder.relative_to(root).parts)

    errors: list[OSError] = []
    for folder, names in walk(root, exclude=exclude, marks_of_results=_RESULT_FILES, on_error=errors.append):
        prefix = prefix_of(folder)
        for name in names:
            yield from _expand(os.path.join(folder, name), prefix + name)
    for error in errors:
        if not (prefix := prefix_of(Path(error.filename))):
            raise InputError(root, describe_damage(error))
        yield ExportFile(error.filename, None, f"{prefix}folder", 0, 0, describe_damage(error))


def _expand(path: str, relative: str) -> Iterator[ExportFile]:
    stamp = 0
    try:
        status = os.stat(path)
        stamp = status.st_mtime_ns
        if not os.path.isfile(path):  # opening a pipe would wait for ever
            return
        if path.lower().endswith(".zip"):
            yield from _list_members(path, relative, stamp)
        else:
            yield ExportFile(path, None, relative, status.st_size, stamp)
    except READ_ERRORS as error:
        yield ExportFile(path, None, relative, 0, stamp, describe_damage(error))


def _list_members(path: str, relative: str, stamp: int) -> Iterator[ExportFile]:
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
    sizes = [member.file_size for member in members]
    problem = ""
    if sum(sizes) > MAX_UNZIPPED_BYTES or max(sizes, default=0) > MAX_MEMBER_BYTES:
        problem = f"unzips to more than {MAX_UNZIPPED_BYTES >> 30} GiB, or {MAX_MEMBER_BYTES >> 30} GiB in one file"
    elif any(member.flag_bits & 1 for member in members):
        problem = "is protected by a password: unzip it first"
    if problem:
        yield ExportFile(path, None, relative, 0, stamp, problem)
        return
    for member in members:
        name = member.filename.replace("\\", "/")
        if not any(map(is_hidden, name.split("/"))):
            problem = "is a zip file within a zip file: unzip the outer one" if name.lower().endswith(".zip") else ""
            yield ExportFile(path, member.filename, f"{relative}/{name}", member.file_size, member.CRC, problem)
