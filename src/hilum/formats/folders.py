"""Walking a user's folders."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from hilum.core.text import natural_key


def is_hidden(name: str) -> bool:
    """Whether a file manager would hide it, or an archiver left it behind."""
    return (name.startswith(".") and name not in (".", "..")) or name == "__MACOSX"


def walk(
    root: Path,
    *,
    exclude: Path | None = None,
    marks_of_results: Iterable[str] = (),
    on_error: Callable[[OSError], None] | None = None,
) -> Iterator[tuple[Path, list[str]]]:
    """Each visible folder and the names of its visible files, in natural order. Links are followed, but only once.

    Args:
        exclude: A folder below `root` to pass over.
        marks_of_results: A folder below `root` that holds all of these files is an earlier run's, and is passed over.
        on_error: Told of each folder that cannot be listed. Without it, the error is raised.
    """
    visited = {os.path.realpath(exclude)} - {os.path.realpath(root)} if exclude else set()
    marks = set(marks_of_results)
    for folder, folders, names in os.walk(root, onerror=on_error or _fail, followlinks=True):
        real = os.path.realpath(folder)
        if real in visited or (marks and folder != str(root) and marks.issubset(names)):
            folders.clear()
            continue
        visited.add(real)
        folders[:] = _visible(folders)
        yield Path(folder), _visible(names)


def _visible(names: Iterable[str]) -> list[str]:
    shown = (name for name in names if not is_hidden(name))
    return sorted(shown, key=lambda name: (natural_key(os.path.splitext(name)[0]), name))


def _fail(error: OSError) -> None:
    raise error


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
