"""Files and folders that appear whole or not at all."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex

UNFINISHED_PREFIX = ".unfinished-"


def _draft_of(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    # The name stays last, because writers choose a format by the suffix.
    return path.with_name(f"{UNFINISHED_PREFIX}{token_hex(4)}-{path.name}")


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
    draft, replaced = _draft_of(path), _draft_of(path)
    draft.mkdir()
    try:
        yield draft
        if path.exists():
            path.rename(replaced)
        draft.rename(path)
    finally:
        if replaced.exists() and not path.exists():
            replaced.rename(path)
        shutil.rmtree(draft, ignore_errors=True)
        shutil.rmtree(replaced, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    """Writes a whole UTF-8 file, or none."""
    with atomic_file(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
