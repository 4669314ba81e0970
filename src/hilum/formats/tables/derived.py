"""Tables that every run writes anew, without losing one that a person has changed."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from hilum.formats.atomic import atomic_file, locked, write_text
from hilum.formats.folders import file_sha256
from hilum.formats.tables.table import write_csv

WRITTEN = ".tables.json"
FORMAT_VERSION = 1


def write_derived_tables(
    folder: Path, tables: Mapping[str, tuple[Sequence[str], Iterable[Mapping[str, Any]]]]
) -> list[str]:
    """Writes each file from its columns and rows. Returns a sentence for each edited one that was renamed for that."""
    notes: list[str] = []
    with locked(folder / WRITTEN):
        hashes: dict[str, str] = {}
        with suppress(OSError, ValueError, LookupError, TypeError):
            hashes = dict(json.loads((folder / WRITTEN).read_bytes())["sha256"])
        for name, (columns, rows) in tables.items():
            with atomic_file(path := folder / name) as draft:
                write_csv(draft, rows, columns)
                earlier, hashes[name] = hashes.get(name), file_sha256(draft)
                if path.exists() and file_sha256(path) not in (earlier, hashes[name]):
                    names = (path.with_stem(f"{path.stem}-edited-{number}") for number in count(1))
                    kept = path.rename(next(name for name in names if not name.exists()))
                    notes.append(f"Your {name} is kept as {kept.name}.")
        write_text(folder / WRITTEN, json.dumps({"format_version": FORMAT_VERSION, "sha256": hashes}))
    return notes
