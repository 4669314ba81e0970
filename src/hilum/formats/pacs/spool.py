"""Received images on disk, with what has been done about them: all that a restarted receiver needs to carry on."""

from __future__ import annotations

import errno
import hashlib
import json
import os
import re
import shutil
import threading
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from hilum.core.specs import read_json, refuse_newer
from hilum.formats.atomic import atomic_file

FORMAT_VERSION = 1


@dataclass
class Record:
    """What has been done about one study.

    Attributes:
        handled: The `Spool.contents` that were last dealt with, whatever the outcome.
        starts: How often work on newer contents began without ending.
        case: The folder of its result, if it has one.
        sources: A digest of the instances that the result could have been made from.
        series: The UID of the result's series, and `images` how many images that had.
        patient: A digest of whom that series was filed under, and `geometry` one of where its pixels lay and what
            they meant. Release 0.2.0 left both empty.
        unsent: The archive has yet to take the result.
    """

    handled: str = ""
    starts: int = 0
    case: str = ""
    sources: str = ""
    series: str = ""
    images: int = 0
    patient: str = ""
    geometry: str = ""
    unsent: bool = False
    format_version: int = FORMAT_VERSION


def uid_as_name(uid: str) -> str:
    """The UID, if it is one, and else a hash of it: a sender's text never reaches a path unchecked."""
    if re.fullmatch(r"[0-9]+(\.[0-9]+)*", uid) and len(uid) <= 64:
        return uid
    return hashlib.sha256(uid.encode(errors="backslashreplace")).hexdigest()[:32]


def flush(path: Path) -> None:
    """Returns once a file's content, or a folder's list of files, would survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Spool:
    """`images/<study>/<instance>.dcm` and `records/<study>.json` in one folder. Any thread may call it.

    Args:
        limit_bytes: For the images. To stay below it, those of finished studies go, the oldest first.
    """

    def __init__(self, folder: Path, limit_bytes: int) -> None:
        self.limit_bytes = limit_bytes
        self._images, self._records = folder / "images", folder / "records"
        self._lock = threading.RLock()
        self._sizes: dict[str, int] = {}
        self._finished: dict[str, float] = {}  # to when the last image came
        for part in (self._images, self._records):
            part.mkdir(mode=0o700, parents=True, exist_ok=True)
        for leftover in (*self._records.glob(".*"), *self._images.glob("*/.*"), *self._images.glob(".*")):
            if leftover.is_dir():
                shutil.rmtree(leftover)
            else:
                leftover.unlink()
        flush(folder)
        for study in sorted(self._images.iterdir()):
            self._sizes[study.name] = sum(file.stat().st_size for file in study.iterdir())
            self.finish(study.name)

    def folder(self, study: str) -> Path:
        return self._images / study

    def unfinished(self) -> list[str]:
        """The studies with images that have not been dealt with, or with a result still to send."""
        with self._lock:
            return [study for study in self._sizes if study not in self._finished]

    def store(self, study: str, instance_uid: str, content: bytes) -> None:
        """Returns once the image is safely on disk.

        Raises:
            OSError: The spool or the disk is full.
        """
        path = self.folder(study) / f"{uid_as_name(instance_uid)}.dcm"
        with self._lock:
            self._finished.pop(study, None)
            earlier = path.read_bytes() if path.exists() else b""
            if earlier == content:  # sent again, as after a lost reply: not news
                if (record := self.record(study)).handled and not record.case:
                    path.touch()  # unless it had no result, and so is to be tried again
                flush(path.parent)
                return
            self._make_room(len(content) - len(earlier))
            if study not in self._sizes:
                path.parent.mkdir(exist_ok=True)
                flush(self._images)
                self._sizes[study] = 0
            _write_durably(path, content)
            self._sizes[study] += len(content) - len(earlier)

    def contents(self, study: str) -> str:
        """A digest that changes when an image is added or replaced."""
        with self._lock:
            files = [(file.name, file.stat().st_mtime_ns) for file in os.scandir(self.folder(study))]
        return hashlib.sha256(repr(sorted(files)).encode()).hexdigest()

    def record(self, study: str) -> Record:
        path = self._records / f"{study}.json"
        if not path.exists():
            return Record()
        stored = read_json(path)
        refuse_newer(path, stored["format_version"], FORMAT_VERSION)
        return Record(**{one.name: stored[one.name] for one in fields(Record) if one.name in stored})

    def save(self, study: str, record: Record) -> None:
        _write_durably(self._records / f"{study}.json", json.dumps(asdict(record)).encode())

    def finish(self, study: str) -> None:
        """Counts a study as finished, if its record says so of the images that it has now."""
        with self._lock:
            record = self.record(study)
            if record.handled == self.contents(study) and not record.unsent:
                self._finished[study] = self.folder(study).stat().st_mtime

    def drop_finished(self, before: float) -> None:
        """Deletes the images of finished studies whose last one came before a time. Their records stay."""
        with self._lock:
            for study in [study for study, came in self._finished.items() if came < before]:
                self._drop(study)

    def _make_room(self, needed: int) -> None:
        while sum(self._sizes.values()) + needed > self.limit_bytes:
            oldest = min(self._finished, key=self._finished.__getitem__, default=None)
            if oldest is None or needed > self.limit_bytes:
                raise OSError(errno.ENOSPC, "the spool is full")
            self._drop(oldest)

    def _drop(self, study: str) -> None:
        # Renamed first, since half a study left by a crash would look like a changed one.
        gone = self.folder(study).rename(self._images / f".{study}")
        del self._sizes[study], self._finished[study]
        shutil.rmtree(gone)


def _write_durably(path: Path, content: bytes) -> None:
    with atomic_file(path) as draft:
        draft.write_bytes(content)
        flush(draft)
    flush(path.parent)
