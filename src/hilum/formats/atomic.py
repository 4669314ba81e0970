"""Files and folders that appear whole or not at all."""

import glob
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryFile

from filelock import FileLock, Timeout

from hilum.core.errors import InputError

UNFINISHED_PREFIX = ".unfinished-"


def _draft_of(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    # The name stays last, because writers choose a format by the suffix.
    return path.with_name(f"{UNFINISHED_PREFIX}{token_hex(4)}-{path.name}")


def make_output_folder(folder: Path) -> None:
    """Raises InputError now if nothing could be written there later."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else str(error.strerror).lower()
        raise InputError(folder, f"cannot be the output folder: {cause}") from error


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which takes `path`'s place if the block ends without an error."""
    draft = _draft_of(path)
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yields a folder to fill, which takes `path`'s place if the block ends without an error."""
    with scratch_folder(path) as scratch:
        (scratch / "new").mkdir()
        yield scratch / "new"
        if path.exists():
            path.rename(scratch / "old")
        (scratch / "new").rename(path)


@contextmanager
def scratch_folder(path: Path) -> Iterator[Path]:
    """Yields a private folder for work on `path`. The next `locked(path)` removes it, if the run is killed."""
    scratch = _draft_of(path)
    scratch.mkdir(mode=0o700)
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def locked(path: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Has `path` to itself among Hilum's processes, and clears away what a killed one left unfinished of it."""
    file = path.with_name(f".lock-{path.name}")
    lock = FileLock(file)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        on_wait()
        lock.acquire()
    try:
        for draft in path.parent.glob(f"{UNFINISHED_PREFIX}????????-{glob.escape(path.name)}"):
            shutil.rmtree(draft, ignore_errors=True)
        yield
    finally:
        with suppress(OSError):
            file.unlink()  # A waiting process sees that its file is gone, and makes another.
        lock.release()


def write_bytes(path: Path, content: bytes) -> None:
    """Writes a whole file, or none."""
    with atomic_file(path) as draft:
        draft.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """Writes a whole UTF-8 file, or none."""
    write_bytes(path, text.encode(errors="backslashreplace"))
