"""Loads data_specs/: the one source of label names, colours, codes, dataset layouts and output schemas."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from hilum.core.errors import InputError, UsageError

_PACKAGE = Path(__file__).resolve().parents[1]


def shipped_folder(name: str) -> Path:
    """`data_specs` or `monai_bundles`: inside the package when installed from a wheel, else in the checkout."""
    installed = _PACKAGE / name
    return installed if installed.is_dir() else _PACKAGE.parents[1] / name


@dataclass(frozen=True)
class Code:
    """A coded concept, as DICOM writes one."""

    value: str
    meaning: str
    scheme: str = "SCT"


@dataclass(frozen=True)
class Label:
    """One value of a mask.

    Attributes:
        value: The number in the mask.
        name: What outputs call it.
        colour: Red, green and blue, 0 to 255.
        properties: The spec's other keys, such as `title`, `lobe` or `protected`.
    """

    value: int
    name: str
    colour: tuple[int, int, int]
    code: Code | None
    properties: dict[str, Any]

    @classmethod
    def from_spec(cls, entry: dict[str, Any]) -> Label:
        red, green, blue = bytes.fromhex(entry["colour"].removeprefix("#"))
        code = Code(**entry["code"]) if "code" in entry else None
        others = {key: value for key, value in entry.items() if key not in ("value", "name", "colour", "code")}
        return cls(entry["value"], entry["name"], (red, green, blue), code, others)

    @property
    def title(self) -> str:
        """The name in full, for people."""
        return str(self.properties.get("title", self.name))

    @property
    def hex_colour(self) -> str:
        return "#" + bytes(self.colour).hex()


@dataclass(frozen=True)
class Structure:
    """How the lung job's outputs treat one label map; data_specs/schemas/labels.json explains each field."""

    title: str = ""
    order: float = 100
    scored: bool = False
    dicom: bool = True
    divides_lungs: bool = False
    opacity: float = 1.0
    kinds: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class LabelSet:
    """The labels of one mask; index it by value or by name."""

    name: str
    labels: tuple[Label, ...]
    structure: Structure = field(default_factory=Structure)

    def __iter__(self) -> Iterator[Label]:
        return iter(self.labels)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, key: int | str) -> Label:
        for label in self.labels:
            if key == (label.name if isinstance(key, str) else label.value):
                return label
        raise KeyError(f"{self.name} has no label {key!r}")


def spec_names(folder: str) -> list[str]:
    """The names of the specs in one folder of data_specs/."""
    return sorted(path.stem for path in (shipped_folder("data_specs") / folder).glob("*.json"))


@cache
def load_spec(name: str) -> Any:
    """A shipped spec, such as `labels/lungs`. The value is shared: do not change it."""
    folder, _, stem = name.rpartition("/")
    if stem not in spec_names(folder):
        raise UsageError(f"there is no {stem!r} among the {folder}; choose from {', '.join(spec_names(folder))}")
    return read_json(shipped_folder("data_specs") / f"{name}.json")


def read_json(path: Path) -> Any:
    """Reads a JSON file, or raises InputError with the cause."""
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(path, error.strerror or str(error)) from error
    except (ValueError, RecursionError) as error:
        raise InputError(path, f"not valid JSON: {error}") from error


def load_labels(name: str | Path) -> LabelSet:
    """A shipped label set by name, or a site's own from a `.json` file of the same form."""
    if Path(name).suffix.lower() == ".json":
        spec = read_json(Path(name))
        validate(spec, "labels", source=name)
        return _label_set(name, spec)
    return _shipped_labels(name)


@cache
def _shipped_labels(name: str | Path) -> LabelSet:
    return _label_set(name, load_spec(f"labels/{name}"))


def _label_set(name: str | Path, spec: Any) -> LabelSet:
    structure = Structure(**{"title": Path(name).stem.capitalize(), **spec.get("structure", {})})
    return LabelSet(Path(name).stem, tuple(Label.from_spec(entry) for entry in spec["labels"]), structure)


@cache
def ct_structures() -> tuple[LabelSet, ...]:
    """The shipped label sets that the lung job gives, lungs first."""
    declared = (load_labels(name) for name in spec_names("labels") if "structure" in load_spec(f"labels/{name}"))
    return tuple(sorted(declared, key=lambda labels: labels.structure.order))


def shipped_label_sets() -> list[LabelSet]:
    return [load_labels(name) for name in spec_names("labels")]


def refuse_newer(path: Path | str, stored_version: int, known_version: int) -> None:
    """Stored formats only ever gain versions, so only a later one cannot be opened."""
    if stored_version > known_version:
        raise InputError(path, "written by a newer Hilum; upgrade to read it")


def validate(value: Any, schema: str, source: str | Path | None = None) -> None:
    """Checks `value` against data_specs/schemas/`schema`.json, or raises InputError naming `source`."""
    import jsonschema  # Slow to import, and most runs never need it.

    validator = jsonschema.Draft202012Validator(load_spec(f"schemas/{schema}"))
    if error := jsonschema.exceptions.best_match(validator.iter_errors(value)):
        raise InputError(source or schema, f"at {error.json_path}: {error.message[:200]}")
