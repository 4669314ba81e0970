"""From folders of CT scans and their nodules to what the nodule networks train on."""

import zipfile
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

import hilum
from hilum.chest.anatomy import SPACING_MM
from hilum.chest.geometry.filters import dilate, erode, smooth
from hilum.chest.geometry.grid import WorkingGrid
from hilum.chest.lungs.coarse_grid import check_hounsfield
from hilum.chest.lungs.rules import Corrections, label_lungs
from hilum.core.errors import InputError, RefusedError, UsageError
from hilum.core.text import counted
from hilum.core.volume import Volume
from hilum.formats.annotations import nodules
from hilum.formats.annotations.nodules import MOST_SUBSOLID, NoduleLabels, find_nodule_labels
from hilum.formats.atomic import atomic_file
from hilum.formats.folders import file_sha256
from hilum.formats.studies import digest, read_scan
from hilum.transforms.datasets.nodule_patches import CUBE_MM, FIRST_NODULE, UNSURE, NoduleScan, Section
from hilum.workflows.console import progress_bar, say

CUBE_SLICE_MM = 2.0
"""Cubes were resampled from slices of unknown thickness."""


def read_nodule_scans(
    dataset_dir: str | Path,
    cache_dir: str | Path,
    labels_dir: str | Path | None = None,
    more_dirs: Sequence[str | Path] = (),
    leave_out: Collection[str] = (),
    exclude: str | Path | None = None,
) -> list[NoduleScan]:
    """Whole scans, or cubes around nodules; see `find_nodule_labels`. Each is prepared once, and kept in `cache_dir`.

    Args:
        more_dirs: Further folders, which hold their own masks or XML.
        leave_out: Names of scans to keep for scoring.
    """
    found = find_nodule_labels(dataset_dir, labels_dir, exclude)
    found += [one for folder in more_dirs for one in find_nodule_labels(folder, exclude=exclude)]
    if unknown := [name for name in leave_out if not any(name.lower() in one.names for one in found)]:
        raise UsageError(f"leave_out names {unknown[0]!r}, but no scan has that name")
    found, scans = [one for one in found if not any(name.lower() in one.names for name in leave_out)], []
    with progress_bar("Preparing scans", len(found)) as bar:
        for one in found:
            try:
                scans.append(_prepare(one, Path(cache_dir)))
            except RefusedError as error:
                raise InputError(one.study.path or one.study.case, str(error)) from error
            bar.advance()
    if not any(scan.anchors for scan in scans):
        raise InputError(dataset_dir, "no scan has lung to learn from")
    say(f"{counted(len(scans), 'scan')} with {counted(sum(len(scan.nodules) for scan in scans), 'nodule')}.")
    return scans


def read_sections(path: str | Path | None, leave_out: Collection[int] = ()) -> list[Section]:
    """An .npz file of `hu_by_8`, `mask`, `pixel_mm`, `texture` and `patient`, less the patients of `leave_out`."""
    if path is None:
        return []
    try:
        with np.load(path) as stored:
            rows = zip(*(stored[key] for key in ("hu_by_8", "mask", "pixel_mm", "texture", "patient")), strict=True)
            return [
                Section(picture * np.float32(8), mask > 0, float(pixel_mm), bool(texture <= MOST_SUBSOLID))
                for picture, mask, pixel_mm, texture, patient in rows
                if patient not in leave_out and mask.any()
            ]
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(path, "not a readable file of nodule sections") from error


def _lungs(ct: Volume) -> Volume:
    """By rule; but a cube shows too little for that, and its lung is the air with its notches closed."""
    if not is_cube(ct):
        return label_lungs(ct, Corrections())
    air, notch = smooth(ct.array.astype(np.float32), 1) < -400, round(4 / ct.geometry.spacing.mean())
    return ct.with_array(erode(dilate(air, notch), notch).astype(np.uint8))


def is_cube(ct: Volume) -> bool:
    return bool((ct.geometry.spacing * ct.geometry.shape).max() < CUBE_MM)


def _prepare(scan: NoduleLabels, cache_dir: Path) -> NoduleScan:
    drawn = scan.file and file_sha256(scan.file)
    recipe = digest(hilum.__version__, scan.study.fingerprint, drawn, scan.balls, scan.doubts)
    path = cache_dir / f"{scan.study.case}-{recipe[:8]}.nodules.npz"
    if not path.exists():
        ct = read_scan(scan.study).volume
        if not is_cube(ct):
            check_hounsfield(ct)
        lungs = _lungs(ct)
        if not lungs.array.any():
            raise RefusedError("no lung was found in it")
        grid = WorkingGrid.around(lungs, SPACING_MM)
        labels, kinds = grid.sample_labels(scan.read(ct).labels).array, grid.sample_labels(lungs).array.clip(max=1)
        kinds = np.where(labels == nodules.UNSURE, UNSURE, np.where(labels > 0, labels + (FIRST_NODULE - 1), kinds))
        slice_mm = max(ct.geometry.spacing.max(), CUBE_SLICE_MM * is_cube(ct))
        with atomic_file(path) as draft, draft.open("wb") as file:
            np.savez(file, hounsfield=grid.sample_ct(ct).array, kinds=kinds.astype(np.uint8), slice_mm=slice_mm)
    with np.load(path) as stored:
        return NoduleScan(stored["hounsfield"], stored["kinds"], float(stored["slice_mm"]), scan.file is not None)
