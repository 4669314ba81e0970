"""Tells whose results a case folder holds, since two patients may share a file name, or every UID.

No ID is stored for this. A scan is known again by what it shows.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

import numpy as np
from toolz import iterate

from hilum.core.errors import InputError
from hilum.formats.dicom.headers import Image, Patient, Tags, read_images
from hilum.formats.dicom.reading import quiet_pydicom, read_slices
from hilum.formats.dicom.series import Series
from hilum.formats.export import Opener, list_files
from hilum.formats.studies import Study, case_name, digest

Facts = dict[str, Any]
"""The content of a report.json."""

_BLOCKS = 4
_SAME_PLACE_MM = 0.1
_SAME_DENSITY_HU = 15  # Lossy compression moves the mean of a block by less.


def describe_source(study: Study) -> Facts:
    """The entry of report.json by which a later run knows the study again."""
    if study.series is None:
        return {"source": {"place": study.place_digest, "content": study.content_digest()}}
    images = study.series.images
    samples = (images[len(images) * quarter // 4] for quarter in (2, 1, 3))
    slices = [{"position": image.position, "mean_hu": _block_means(image)} for image in samples]
    return {"likeness": {"slices": slices, "check": _check(study.series.tags)}}


def in_own_folder(study: Study, output_dir: Path, read_facts: Callable[[Path], Facts]) -> Study:
    """The study under the name of the folder that holds its results, or else under one that holds nobody's."""

    def facts_of(case: str) -> Facts:
        return read_facts(output_dir / case)

    if study.file and not study.problem:
        # A file that was edited where it lies, or that was only moved, is still the same case.
        source = facts_of(study.case).get("source")
        if source and source["place"] != study.place_digest and source["content"] != study.content_digest():
            return replace(study, case=case_name(study.case, study.place_digest))
    if not study.verdicts:
        return study

    earlier = chain([study.case], *(takewhile(facts_of, iterate(case_name, first)) for first in study.other_cases))
    own = (case for case in earlier if (facts := facts_of(case)) and is_from(study, facts, output_dir / case))
    free = (case for case in chain([study.case], iterate(case_name, study.other_cases[0])) if not facts_of(case))
    return replace(study, case=next(chain(own, free)))


def is_from(study: Study, facts: Facts, folder: Path) -> bool:
    """Whether the results in a folder are from this DICOM study."""
    placed = [series for series, _, _ in study.verdicts if series.is_placed]
    same_uid = [series for series in placed if series.tags.series_uid == facts.get("series_uid")]
    if "likeness" not in facts:
        return _is_from_without_likeness(study, same_uid, facts, folder)
    check = facts["likeness"]["check"]
    is_patient = any(_check(series.tags) == check != "" for series in placed)
    shares_uid = any(
        _check(series.tags, other) == check != "" for series in same_uid for other in study.patients_with_uid
    )
    if shares_uid and not is_patient:  # The same images under two patients are two cases, if both are here.
        return False
    for sample in facts["likeness"]["slices"]:
        there = (image for series in same_uid for image in series.images if _lies_at(image, sample["position"]))
        if means := [found for image in there if (found := _block_means(image))]:
            return any(np.allclose(found, sample["mean_hu"], rtol=0, atol=_SAME_DENSITY_HU) for found in means)
    return is_patient


def _is_from_without_likeness(study: Study, same_uid: list[Series], facts: Facts, folder: Path) -> bool:
    """Results of 0.2.0 have only their series UID and pixel size, and the patient in their SEG if there is one."""
    spacing = facts.get("scan", {}).get("spacing_mm", [0, 0])[1::-1]
    is_alike = any(np.allclose(series.tags.pixel_spacing, spacing, atol=1e-3) for series in same_uid)
    with suppress(InputError, ValueError), Opener() as opener, quiet_pydicom():
        (segmentation,) = read_images(list_files(folder / "segmentation.dcm")[0], opener)
        patient = segmentation.tags.patient[:2]
        is_named = any(series.tags.patient[:2] == patient for series, _, _ in study.verdicts)
        return is_named and (is_alike if same_uid else any(patient))
    return is_alike


def _lies_at(image: Image, position: list[float]) -> bool:
    return all(abs(own - other) <= _SAME_PLACE_MM for own, other in zip(image.position, position, strict=True))


def _block_means(image: Image) -> list[int]:
    """Empty if the image cannot be read."""
    with suppress(InputError), Opener() as opener:
        (plane,) = read_slices([image], opener)
        bands = np.array_split(plane, _BLOCKS)
        return [round(block.sum() / max(block.size, 1)) for band in bands for block in np.array_split(band, _BLOCKS, 1)]
    return []


def _check(tags: Tags, patient: Patient | None = None) -> str:
    """Knows another series of the same examination. No guess at the patient can be tested against it.

    The frame of reference is its key, and is in DICOM results alone; and it is too short to single anybody out.
    """
    return digest(tags.frame_of_reference_uid, patient or tags.patient)[:6] if tags.frame_of_reference_uid else ""
