"""Reads a site's labels of lobes, segments, airways, vessels, opacities and nodules, into Hilum's own numbers."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

import nibabel as nib
import numpy as np

from hilum.core.chest.lobe_numbering import fitting_conventions, renumbered
from hilum.core.errors import InputError, as_input_error
from hilum.core.scan import CtScan
from hilum.core.specs import load_labels, load_spec, spec_names
from hilum.core.volume import Geometry, Volume, resample
from hilum.formats.dicom.structures import read_structures, structure_names
from hilum.formats.volumes import is_nifti, is_volume_file, read_volume

UNSURE = 255
"""In any label map: these voxels are neither learnt from nor scored."""
UNNAMED = 254
"""A part of the structure, from a mask that does not say which."""
MIN_SHARE_ON_SCAN = 0.9
"""Of a label file's volume; with less, it belongs to another scan."""
FEWEST_LOBES = 4
"""In a file whose name does not say that it holds lobes: three values may be two lungs and something else."""

Meaning = tuple[str, int | None]
"""A structure, and one of its values or `UNNAMED`; None for a map that has Hilum's own values."""


def meaning_of(name: str) -> Meaning | None:
    """What a file's or a structure's name says that it holds."""
    return _meanings().get(_words(name))


def read_label_maps(files: Mapping[Path, str], scan: CtScan) -> dict[str, Volume]:
    """By structure, on the scan's grid. `files` are volumes, SEG or RTSTRUCT, each with what its name calls it."""
    maps: dict[str, np.ndarray] = {}
    for path, name in files.items():
        for structure, labels in _volume_parts(path, name) if is_volume_file(path) else _dicom_parts(path, scan):
            values = labels_on_scan(labels, scan.volume.geometry, path)
            earlier = maps.get(structure, values)
            maps[structure] = np.where((earlier == 0) | (values > 0) & (values != UNNAMED), values, earlier)
    return {structure: scan.volume.with_array(values) for structure, values in maps.items()}


def labels_on_scan(labels: Volume, scan: Geometry, path: Path) -> np.ndarray:
    """Refuses labels that lie mostly outside the scan."""
    moved = resample(labels, scan)
    inside_ml, all_ml = (np.count_nonzero(one.array) * one.geometry.voxel_ml for one in (moved, labels))
    if inside_ml < MIN_SHARE_ON_SCAN * all_ml:
        share = inside_ml / all_ml
        raise InputError(path.name, f"only {share:.0%} of its labels lie inside the scan: it is another scan's")
    return moved.array


def lobes_in(path: Path, labels: Volume) -> Volume | None:
    """The lobes of a volume that may hold anything, by the names in its header or else by where its values lie."""
    if names := _names_in_header(path):
        return dict(_named_parts(labels, names)).get("lobes")
    return next((renumbered(labels, name) for name in fitting_conventions(labels, FEWEST_LOBES)), None)


def _volume_parts(path: Path, name: str) -> Iterator[tuple[str, Volume]]:
    labels, meaning = read_volume(path), meaning_of(name)
    if names := _names_in_header(path):
        yield from _named_parts(labels, names)
    elif meaning:
        yield meaning[0], _as_called(path, labels, *meaning)
    elif lobes := lobes_in(path, labels):
        yield "lobes", lobes


def _as_called(path: Path, labels: Volume, structure: str, value: int | None) -> Volume:
    present = np.unique(labels.array[labels.array != 0]).tolist()
    if structure == "nodules" or (len(present) == 1 and value is None and structure in _spec()["trees"]):
        value = UNNAMED
    unsure = (labels.array == UNSURE) & (len(present) > 1)
    drawn = [one for one in present if one != UNSURE]
    if value is not None:
        if len(drawn) > 1 and structure != "nodules":
            raise InputError(path.name, f"holds the values {drawn[0]:g} and {drawn[1]:g}, but is named like one mask")
        values = (labels.array != 0) * np.uint8(value)
    elif structure == "lobes":
        if not (fitting := fitting_conventions(labels)):
            raise InputError(path.name, "its values are not lobes by Hilum's, lungmask's or TotalSegmentator's numbers")
        values = renumbered(labels, fitting[0]).array
    elif unknown := [one for one in drawn if one not in _values_of(structure)]:
        raise InputError(path.name, f"holds the value {unknown[0]:g}, which is none of Hilum's {structure}")
    else:
        values = labels.array.astype(np.uint8)
    return labels.with_array(np.where(unsure, np.uint8(UNSURE), values))


def _named_parts(labels: Volume, names: Mapping[int, str]) -> Iterator[tuple[str, Volume]]:
    parts: dict[str, np.ndarray] = {}
    for key, name in names.items():
        if meaning := meaning_of(name):
            own = parts.setdefault(meaning[0], np.zeros(labels.array.shape, np.uint8))
            own[labels.array == key] = meaning[1] or UNNAMED
    return ((structure, labels.with_array(values)) for structure, values in parts.items())


def _dicom_parts(path: Path, scan: CtScan) -> Iterator[tuple[str, Volume]]:
    """No trees: for radiotherapy, only the central airways and the great vessels are drawn."""
    for name in structure_names(path):  # One at a time, since each is a mask of the whole scan.
        if (meaning := meaning_of(name)) and meaning[0] not in _spec()["trees"]:
            mask = read_structures(path, scan, [name])[name]
            yield meaning[0], mask.with_array(mask.array * np.uint8(meaning[1] or UNNAMED))


def _names_in_header(path: Path) -> dict[int, str]:
    """The table of labels that TotalSegmentator and Connectome Workbench put in a NIfTI file."""
    if not is_nifti(path):
        return {}
    with as_input_error(path):
        extensions = nib.load(path).header.extensions  # type: ignore[attr-defined]
    text = "".join(str(extension.get_content()) for extension in extensions)
    return {int(key): name for key, name in re.findall(r'<Label Key="(\d+)"[^>]*><!\[CDATA\[(.*?)]]>', text)}


def _values_of(structure: str) -> set[int]:
    return {label.value for label in load_labels(structure)}


def _spec() -> dict:
    return load_spec("anatomy/label_names")


def _words(name: str) -> frozenset[str]:
    return frozenset(re.findall(r"[a-z\d+]+", name.lower())) - set(_spec()["ignored"])


@cache
def _meanings() -> dict[frozenset[str], Meaning]:
    spec, meanings = _spec(), dict[str, Meaning]()
    for structure in spec["structures"]:
        own = load_labels(structure) if structure in spec_names("labels") and structure not in spec["trees"] else ()
        meanings |= {label.name: (structure, label.value) for label in own}
        meanings |= {name: (structure, value or UNNAMED) for name, value in spec["names"].get(structure, {}).items()}
        meanings[structure] = structure, None
    return {_words(name): meaning for name, meaning in meanings.items()}
