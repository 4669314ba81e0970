"""A folder of results that is the user's: a run replaces only what Hilum wrote there and nobody has changed."""

import hashlib
import json
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path, PurePosixPath

from hilum.core.text import first_few
from hilum.formats.atomic import locked, scratch_folder, write_text
from hilum.formats.folders import file_sha256

FORMAT_VERSION = 1
MANIFEST = ".hilum.json"
REPORT = "report.json"
EARLIER, UNCORRECTED = "earlier", "uncorrected"
_EMPTY = hashlib.sha256().hexdigest()


class CaseFolder:
    """One result, with the hash of each file as it was written.

    Args:
        is_label_map: Whether a file is a sound label map of this input. An edited one is a correction, and stays.

    Attributes:
        parts: Each part of the stored result that was asked for, with text that stands for how it was made.
        hashes: Of the stored result's files, by name. Empty for a folder that 0.2.0 wrote.
    """

    def __init__(self, path: Path, is_label_map: Callable[[Path], bool] = lambda _: False) -> None:
        self.path, self._is_label_map = path, is_label_map
        self.parts: dict[str, str] = {}
        self.hashes: dict[str, str] = {}
        self._corrections: set[str] = set()
        self._set_aside: Path | None = None
        # Without a manifest that can be read, every file counts as the user's.
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            stored = json.loads((path / MANIFEST).read_bytes())
            hashes = {name: digest for name, digest in stored["sha256"].items() if _is_inside(name)}
            self.parts, self.hashes = dict(stored["parts"]), hashes

    def holds(self, parts: Mapping[str, str], needing: Collection[str] = ()) -> bool:
        """Whether a run could add nothing: the stored result has these parts, and its files are sound.

        Args:
            needing: The files that matter to this run, if not all.
        """
        if not self.hashes or not parts.items() <= self.parts.items():
            return False
        changed = {name for name in needing or self.hashes if _sha256(self.path / name) != self.hashes.get(name)}
        self._corrections = set(filter(self._is_correction, changed))
        return changed == self._corrections

    def changed(self, names: Iterable[str]) -> dict[str, str]:
        """The hash of each of these files that a person has edited or added. Without a manifest, nobody can tell."""
        found = {name: _sha256(self.path / name) for name in names if self.hashes and (self.path / name).is_file()}
        return {name: sha for name, sha in found.items() if sha not in (self.hashes.get(name), _EMPTY)}

    def is_as_written(self, name: str) -> bool:
        return _sha256(self.path / name) == self.hashes.get(name)

    @contextmanager
    def writing(self, parts: Mapping[str, str] | None = None, followed: Collection[str] = ()) -> Iterator[Path]:
        """Yields a folder to fill, whose files become the result if the block ends without an error.

        A correction keeps its name, and Hilum's own map goes to uncorrected/. Any other file in the way that a person
        made or changed moves to earlier/N/, as does the whole stored result if it has a part that this one lacks.

        Args:
            followed: The user's files that this result rests on. They stay, and stand for any of their names.
        """
        parts, is_new = dict(parts or {}), not self.path.exists()
        with ExitStack() as stack:
            if not is_new:
                stack.enter_context(locked(self.path / "draft"))
            draft = stack.enter_context(scratch_folder(self.path if is_new else self.path / "draft")) / "new"
            draft.mkdir()
            yield draft
            for name in followed:
                (draft / name).unlink(missing_ok=True)
                self.hashes.pop(name, None)
            hashes = {name: _sha256(draft / name) for name in file_names(draft)}
            self._clear_for(hashes, keeping_all=not self.parts.keys() <= parts.keys())
            for name in self._corrections:
                _move(draft / name, draft / UNCORRECTED / name)
            self.parts, self.hashes = parts, hashes
            manifest = {"format_version": FORMAT_VERSION, "parts": parts, "sha256": hashes}
            write_text((draft if is_new else self.path) / MANIFEST, json.dumps(manifest, indent=1))
            if is_new:
                draft.rename(self.path)
            # The report leaves first and comes last, so a folder that has one is whole, even after a kill.
            for name in sorted(file_names(draft), key=REPORT.__eq__):
                _move(draft / name, self.path / name)

    @property
    def notes(self) -> list[str]:
        """What the user should hear about their files, after `holds` or `writing`."""
        notes = []
        if names := first_few(sorted(self._corrections), 3, ", "):
            notes.append(f"Your edits to {names} are kept; the figures and the other files do not follow them.")
        if self._set_aside:
            notes.append(f"Files that must not be lost were moved to {EARLIER}/{self._set_aside.name}.")
        return notes

    def _clear_for(self, hashes: dict[str, str], keeping_all: bool) -> None:
        """Takes the stored result out of the way of files with these `hashes`, to which it adds uncorrected ones."""
        stored = set(self.hashes) or self._listed_in_report()
        keeping_all |= not self.hashes and not stored <= hashes.keys()
        found = {name: _sha256(self.path / name) for name in stored | hashes.keys()}
        ours = {name for name in found if found[name] in (self.hashes.get(name), hashes.get(name), _EMPTY)}
        self._corrections, self._set_aside = set(filter(self._is_correction, hashes.keys() - ours)), None
        hashes |= {f"{UNCORRECTED}/{name}": hashes[name] for name in self._corrections}
        folders = {parent.as_posix() for name in stored | hashes.keys() for parent in PurePosixPath(name).parents[:-1]}
        in_the_way = stored | hashes.keys() | {name for name in folders if (self.path / name).is_file()}
        for name in sorted(in_the_way - self._corrections, key=REPORT.__ne__):
            if name in ours and not keeping_all:
                (self.path / name).unlink()
            else:
                self.move_aside(name)
        for name in folders:
            with suppress(OSError):
                (self.path / name).rmdir()  # Only if it is empty.

    def move_aside(self, name: str) -> None:
        """To earlier/N/, if there is such a file and it is not empty."""
        if (self.path / name).exists() and _sha256(self.path / name) != _EMPTY:
            free = (folder for number in count(1) if not (folder := self.path / EARLIER / str(number)).exists())
            self._set_aside = self._set_aside or next(free)
            _move(self.path / name, self._set_aside / name)

    def _listed_in_report(self) -> set[str]:
        """The files of a result that has no manifest."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            if "hilum_version" in (report := json.loads((self.path / REPORT).read_bytes())):
                return set(filter(_is_inside, report["files"]))
        return set()

    def _is_correction(self, name: str) -> bool:
        return name in self.hashes and (self.path / name).is_file() and self._is_label_map(self.path / name)


def file_names(folder: Path) -> list[str]:
    """Those of every file under `folder`, relative to it."""
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def _sha256(path: Path) -> str:
    return file_sha256(path) if path.is_file() else "not a file"


def _is_inside(name: str) -> bool:
    return not Path(name).anchor and ".." not in Path(name).parts


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(source, target)
