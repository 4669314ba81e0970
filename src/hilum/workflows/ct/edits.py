"""The user's edits to a case: label maps that were changed in its folder, and corrections.json."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hilum.chest.planning.request import Request
from hilum.core.chest.corrections import EditedMap
from hilum.core.errors import InputError, RefusedError, UsageError
from hilum.core.specs import LabelSet, ct_structures, load_labels, read_json, refuse_newer, validate
from hilum.core.volume import Geometry, Volume, resample
from hilum.formats.slicer import SUFFIX, read_seg_nrrd
from hilum.formats.volumes import read_volume
from hilum.workflows.cohort.case_folder import CaseFolder

CORRECTIONS = "corrections.json"
SLICER = "slicer"
FORMAT_VERSION = 1
NO_CORRECTIONS: dict[str, Any] = {"series_uid": None, "branches": (), "nodules": (), "resections": ()}
_LEAST_SHARE_IN_SCAN = 0.8


def read_corrections(path: Path) -> dict[str, Any]:
    """The content of a corrections.json, with all its lists. Raises InputError if it is not one."""
    content = read_json(path)
    if isinstance(content, dict) and isinstance(version := content.get("format_version"), int):
        refuse_newer(path, version, FORMAT_VERSION)
    validate(content, "corrections", source=path)
    content = NO_CORRECTIONS | content
    try:
        for entry in (*content["branches"], *content["nodules"]):
            if not math.isfinite(sum(entry["point"]) + (entry.get("diameter_mm") or 0)):
                raise UsageError("a point or diameter is not a number")
            if "name" in entry:
                load_labels(entry["structure"])[entry["name"]]
        for text in content["resections"]:
            Request.parse(text)
    except (KeyError, UsageError) as error:
        raise InputError(path, error.args[0]) from None
    return dict(content)


@dataclass(frozen=True)
class EditedFiles:
    """The label maps of a case folder that a person changed or added: each one's hash, and its structure."""

    folder: Path
    hashes: dict[str, str]
    specs: dict[str, LabelSet]

    @classmethod
    def of(cls, folder: CaseFolder) -> EditedFiles:
        """A NIfTI file that cannot be read is damaged, not edited, and is written again."""
        patterns = "{}.nii.gz", f"{SLICER}/{{}}{SUFFIX}", *(f"{{}}{stem}{SUFFIX}" for stem in ("", ".nii", ".nii.gz"))
        specs = {pattern.format(spec.name): spec for spec in ct_structures() for pattern in patterns}
        changed, path = folder.changed(specs), folder.path
        hashes = {name: sha for name, sha in changed.items() if name.endswith(SUFFIX) or read_if_sound(path / name)}
        return cls(path, hashes, {name: specs[name] for name in hashes})

    def of_lungs(self) -> EditedFiles:
        specs = {name: spec for name, spec in self.specs.items() if spec.name == "lungs"}
        return EditedFiles(self.folder, {name: self.hashes[name] for name in specs}, specs)

    def read(self, scan: Geometry) -> dict[str, EditedMap]:
        """By structure, on the scan's grid.

        Raises:
            RefusedError: If one does not fit the scan, or two files say different things of one structure.
        """
        maps: dict[str, EditedMap] = {}
        for name, spec in self.specs.items():
            try:
                path = self.folder / name
                labels = _on_scan(read_seg_nrrd(path, spec) if name.endswith(SUFFIX) else read_volume(path), spec, scan)
            except (InputError, RefusedError) as error:
                cause = getattr(error, "cause", error)
                raise RefusedError(f"your {name} cannot be used: {cause}. Mend it, or move it away") from None
            first = maps.setdefault(spec.name, EditedMap(name, labels))
            if not np.array_equal(first.labels.array, labels.array):
                raise RefusedError(f"you edited both {first.file} and {name}: move one of them away")
        return maps


def read_if_sound(file: Path) -> Volume | None:
    with suppress(InputError):
        return read_volume(file)
    return None


def _on_scan(edited: Volume, spec: LabelSet, scan: Geometry) -> Volume:
    values = np.unique(edited.array[edited.array != 0]).tolist()
    if unknown := [value for value in values if value not in {label.value for label in spec}]:
        raise RefusedError(f"it holds the value {unknown[0]:g}, which is none of the {spec.name}")
    labels = resample(edited.with_array(edited.array.astype(np.uint8)), scan)
    before, after = (np.count_nonzero(one.array) * one.geometry.voxel_ml for one in (edited, labels))
    if after < _LEAST_SHARE_IN_SCAN * before:
        raise RefusedError("it reaches beyond this scan")
    return labels.with_array(np.ascontiguousarray(labels.array))
