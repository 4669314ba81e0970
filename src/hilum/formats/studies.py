"""From whatever a user points at to studies, by headers alone, and from a study to its scan."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

import numpy as np
from isal import isal_zlib
from toolz import groupby, unique

from hilum.core.errors import HilumError, InputError, RefusedError, UsageError, describe_damage
from hilum.core.scan import AIR_HU, CtScan, describe_gaps
from hilum.core.text import first_few, one_line
from hilum.core.volume import Geometry
from hilum.formats import volumes
from hilum.formats.dicom import choosing
from hilum.formats.dicom.choosing import Verdict
from hilum.formats.dicom.headers import Image, Patient, read_images
from hilum.formats.dicom.privacy import MASK, describe_files, safe_file_name
from hilum.formats.dicom.reading import quiet_pydicom, read_series
from hilum.formats.dicom.series import Series, group_series
from hilum.formats.export import READ_ERRORS, ExportFile, Opener, list_files

_SUBJECT = re.compile(r"(?<![a-z])(sub-[a-z0-9]+|(sub|subj|subject|pat|patient|pt)[-_ ]?\d+)")


@dataclass(frozen=True, eq=False)
class Study:
    """One DICOM study, one volume file, or a folder's unreadable files. It holds no pixels, and can be pickled.

    Attributes:
        case: A name for its results that is the same in every run and holds no patient data.
        series: The chosen series.
        verdicts: Every series of the study, the chosen one first.
        file: The volume file, and `geometry` its grid.
        path: That file's path within the input, less the names of zip files and of a patient's DICOM folders.
        other_cases: The names that the study gets in other exports: alone, or beside a patient with its UID.
        patients_with_uid: The patients who have its UID in this export.
        problem: Why there is nothing to read; `read_scan` raises it.
        unreadable: The files in its folders whose headers cannot be read; `notes` or `problem` tells of them.
    """

    case: str
    study_uid: str = ""
    series: Series | None = field(default=None, repr=False)
    verdicts: tuple[Verdict, ...] = field(default=(), repr=False)
    file: ExportFile | None = field(default=None, repr=False)
    geometry: Geometry | None = field(default=None, repr=False)
    problem: HilumError | None = None
    notes: tuple[str, ...] = ()
    unreadable: tuple[ExportFile, ...] = field(default=(), repr=False)
    path: str = ""
    other_cases: tuple[str, ...] = field(default=(), repr=False)
    patients_with_uid: tuple[Patient, ...] = field(default=(), repr=False)

    @property
    def series_uid(self) -> str:
        return self.series.tags.series_uid if self.series else ""

    @property
    def patient(self) -> str:
        """What the studies of one patient share, as far as the input says. It may be an ID: never store it."""
        if self.series:
            patient = self.series.tags.patient
            return patient.id or (patient.name and patient.name + patient.birth_date) or self.case
        named = _SUBJECT.search(self.file.relative.lower()) if self.file else None
        return named[0] if named else self.case

    @property
    def fingerprint(self) -> str:
        """Changes when another series is chosen, or any of its files changes."""
        if self.file:
            return digest(
                self.file.size,
                self.file.stamp,
                *((data.st_size, data.st_mtime_ns) for data in map(Path.stat, _with_detached_data(self.file))),
            )
        images = self.series.images if self.series else ()
        return digest(*((image.sop_uid, image.frame, image.file.size, image.file.stamp) for image in images))

    @property
    def place_digest(self) -> str:
        """Of where a volume file lies."""
        assert self.file
        return digest(os.path.realpath(self.file.path), self.file.member)

    def content_digest(self) -> str:
        """Of a volume file's bytes, wherever it lies."""
        assert self.file
        if self.file.member:
            return digest(self.file.stamp)
        checksum = 0
        for path in _with_detached_data(self.file) or [Path(self.file.path)]:
            with path.open("rb") as stream:
                while chunk := stream.read(2**22):
                    checksum = isal_zlib.crc32(chunk, checksum)
        return digest(checksum)  # As a zip file keeps it.

    def alternatives(self) -> list[Study]:
        """The study with its next best series that show other parts of the body.

        Headers cannot always tell a chest from an abdomen: try these when the chosen series has no lungs.
        """
        tried = [self.series] if self.series else []
        for series, usable, _ in self.verdicts:
            if usable and not any(choosing.covered_share(other, series) > 0.85 for other in tried):
                tried.append(series)
        note = "The series that the headers favoured did not show the lungs, so another was taken."
        return [replace(self, series=series, notes=(*self.notes, note)) for series in tried[1:]]


def find_studies(
    source: str | Path,
    *,
    series: str | int | Sequence[str | int] | None = None,
    exclude: str | Path | None = None,
    track: Callable[[Sequence[ExportFile]], Iterable[ExportFile]] = iter,
) -> list[Study]:
    """Every study in a folder, a zip file, a DICOMDIR or a single file, each with its best chest CT series.

    Args:
        source: The export.
        series: Overrides the choice: series UIDs, which select their studies too, or series numbers.
        exclude: A folder that is not input, such as the output folder.
        track: Wraps the loop over files, for a progress bar.

    Raises:
        InputError: There is no such input, or it holds nothing that could be a scan.
        UsageError: No series is the one asked for.
    """
    images: list[Image] = []
    unreadable: list[ExportFile] = []
    volume_files = []
    with Opener() as opener, quiet_pydicom():
        for file in track(list_files(Path(source), Path(exclude) if exclude else None)):
            if file.problem:
                unreadable.append(file)
            elif volumes.is_volume_file(file.name):
                volume_files.append(file)
            else:
                try:
                    images += read_images(file, opener)
                except InputError as error:
                    unreadable.append(file._replace(problem=error.cause))
        studies = _dicom_studies(images, unreadable, opener)
    private = _patients_folders(images if volume_files else [])
    for file in sorted(volume_files, key=lambda file: file.relative):
        studies.append(_volume_study(file, _shown_path(file, private)))
    if not studies:
        raise InputError(source, "no DICOM, NIfTI, NRRD or MetaImage file found")
    return _with_series(studies, wanted) if (wanted := series_names(series)) else studies


def series_names(series: str | int | Sequence[str | int] | None) -> list[str]:
    """The `series` option as a list."""
    return [str(series)] if isinstance(series, str | int | float) else [str(name) for name in series or ()]


def read_scan(study: Study) -> CtScan:
    """Reads a study's pixels.

    Raises:
        RefusedError: It has no usable CT series.
        InputError: A file is damaged.
    """
    if study.problem:
        raise study.problem.with_traceback(None)
    if study.series:
        return read_series(study.series, study.notes)
    assert study.file
    with _on_disk(study.file, study.path) as path:
        volume = volumes.read_volume(path)
    highest = np.iinfo(np.int16).max
    array = np.empty(volume.array.shape, np.int16)
    for out, plane in zip(array, volume.array, strict=True):
        if plane.dtype != np.int16:
            plane = np.rint(np.nan_to_num(plane.astype(np.float32), nan=AIR_HU))
        out[:] = plane.clip(AIR_HU, highest)
    return CtScan(volume.with_array(array), slice_step_mm=round(float(volume.geometry.spacing.max()), 4))


def read_only_scan(source: str | Path, *, series: str | int | None = None) -> CtScan:
    """The scan of an input that holds one study."""
    studies = find_studies(source, series=series)
    readable = [study for study in studies if not study.problem]
    if len(readable) > 1:
        raise InputError(source, f"expected one study, found {len(readable)}")
    return read_scan((readable or studies)[0])


def digest(*parts: object) -> str:
    """A short hash of plain values."""
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()[:16]


def case_name(*parts: object) -> str:
    """The name of a result folder; a DICOM study's comes from its UID."""
    return f"case-{digest(*parts)[:12]}"


def _dicom_studies(images: list[Image], unreadable: list[ExportFile], opener: Opener) -> list[Study]:
    by_folder = groupby(lambda file: file.folder, unreadable)
    patterns = {
        folder: {pattern for tags in {image.tags for image in own} for pattern in tags.patient_patterns}
        for folder, own in groupby(lambda image: image.file.folder, images if unreadable else ()).items()
    }
    everyone = set[str]().union(*patterns.values())

    def name_of(file: ExportFile) -> str:
        """A slice is its neighbours' patient's. A zip file, or a file that lies alone, may be anybody's."""
        is_slice = file.folder in patterns and not file.name.lower().endswith(".zip")
        return safe_file_name(file.name, patterns[file.folder] if is_slice else everyone, is_slice=is_slice)

    def describe(files: list[ExportFile]) -> str:
        return describe_files((name_of(file), file.problem) for file in files)

    claimed = set()
    studies: dict[str, Study] = {}
    for key, members in groupby(_study_key, images).items():
        patients = _by_patient(members)
        patients_with_uid = tuple(own[0].tags.patient for own in patients)
        for own in patients:
            names = case_name(key), case_name(key, min(image.sop_uid for image in own))
            case = names[len(patients) > 1 or key == own[0].file.folder]  # A folder's hash alone could be guessed.
            while case in studies:
                case = case_name(case)
            folders = {image.file.folder for image in own} & by_folder.keys()
            strays = [file for folder in sorted(folders) for file in by_folder[folder]]
            study = _choose(case, own[0].tags.study_uid, group_series(own, opener), describe(strays))
            studies[case] = replace(
                study, unreadable=tuple(strays), other_cases=names, patients_with_uid=patients_with_uid
            )
            if study.series:
                claimed |= {image.file.folder for image in study.series.images}
    for folder in sorted(by_folder.keys() - claimed):
        strays = by_folder[folder]
        # With the stamps in it, the hash cannot be used to test a guess at the names.
        case = case_name(*sorted((file.relative, file.stamp) for file in strays))
        studies[case] = Study(case, problem=InputError("unreadable", describe(strays)), unreadable=tuple(strays))
    return list(studies.values())


def _by_patient(images: list[Image], marks: Sequence[str] = Patient._fields) -> list[list[Image]]:
    """Keeps apart the patients to whom an anonymiser gave one study UID, and perhaps one ID as well.

    A stray value on a few images is no patient, and nor is a name, birth date or sex that one series leaves out.
    """
    if not marks:
        return [images]
    values = [getattr(image.tags.patient, marks[0]) for image in images]
    counts = Counter(value for value, image in zip(values, images, strict=True) if image.tags.modality in ("CT", ""))
    told = {value for value, count in counts.items() if count >= choosing.MIN_SLICES and (value or marks[0] == "id")}
    groups: dict[str | None, list[Image]] = {}
    for value, image in zip(values, images, strict=True):
        groups.setdefault(value if len(told) > 1 and value in told else None, []).append(image)
    return [own for group in groups.values() for own in _by_patient(group, marks[1:])]


def _study_key(image: Image) -> str:
    return image.tags.study_uid or image.tags.series_uid or image.file.folder


def _choose(case: str, study_uid: str, found: list[Series], strays: str) -> Study:
    verdicts = tuple(choosing.judge(found))
    notes = [f"Left out, as unreadable: {strays}."] if strays else []
    best = verdicts[0]
    if not best.usable:
        damaged = Series(tuple(image for one in found if one.tags.modality == "CT" for image in one.images)).damaged
        kinds = unique((verdict.reason for verdict in verdicts), key=lambda reason: re.sub(r"[\d.]+", "", reason))
        refusal = RefusedError(f"no usable CT series: {first_few(tuple(kinds))}")
        return Study(case, study_uid, None, verdicts, problem=InputError("unreadable", damaged) if damaged else refusal)
    incomplete = []
    for series, _, reason in verdicts[1:]:
        if series.tags.modality == "CT" and series.positions >= choosing.MIN_SLICES and choosing.is_incomplete(series):
            details = series.damaged or describe_gaps(series.layout.gaps if series.layout else ())
            incomplete.append(f"Series {series.name} was passed over ({reason}): {details}")
        elif not series.is_placed and series.tags.series_uid == best.series.tags.series_uid:
            notes.append(f"Left out: {describe_files((image.file_name, f'has {reason}') for image in series.images)}.")
    if incomplete:
        notes.append(f"{first_few(incomplete, 1)}{' series' if incomplete[1:] else ''}.")
    if not choosing.is_axial(best.series):
        notes.append("The study has no usable axial series, so one in another plane was taken.")
    if best.series.part:
        notes.append(f"The series holds several acquisitions or kinds of image; {best.series.name} was taken.")
    return Study(case, study_uid, best.series, verdicts, notes=tuple(notes))


def _with_series(studies: list[Study], wanted: list[str]) -> list[Study]:
    def names(series: Series) -> set[str]:
        number = str(series.tags.number)
        return {series.name, series.tags.series_uid, number, f"{number}/{series.part}"}

    known = {name for study in studies for verdict in study.verdicts for name in names(verdict.series)}
    if unknown := [name for name in wanted if name not in known]:
        raise UsageError(f"no series has the UID or number {', '.join(unknown)}; `hilum inspect` lists them")
    selected = []
    for study in studies:
        match = next((verdict.series for verdict in study.verdicts if names(verdict.series) & set(wanted)), None)
        if match is None:
            if study.verdicts and not all("." in name for name in wanted):
                problem = RefusedError(f"it has no series {', '.join(wanted)}")
                selected.append(replace(study, series=None, problem=problem))
            continue
        # Marked unusable, the others are never tried as alternatives to the series that was asked for.
        others = [Verdict(other, False, "not asked for") for other, _, _ in study.verdicts if other is not match]
        obstacle = choosing.obstacle(match)
        selected.append(
            replace(
                study,
                series=None if obstacle else match,
                verdicts=(Verdict(match, not obstacle, obstacle or "asked for"), *others),
                problem=RefusedError(f"series {match.name} cannot be used: {obstacle}") if obstacle else None,
                notes=study.notes if match is study.series else (),
            )
        )
    return selected


def _patients_folders(images: list[Image]) -> dict[PurePosixPath, tuple[str, ...]]:
    """The folders within the input that hold, at any depth, one patient's DICOM files alone; with the patterns."""
    patients: dict[PurePosixPath, dict[str, tuple[str, ...]]] = {}
    for folder, tags in {(image.file.folder, image.tags) for image in images}:
        for parent in PurePosixPath(folder, "file").parents[:-1]:
            patients.setdefault(parent, {})[tags.patient.id] = tags.patient_patterns
    return {folder: own.popitem()[1] for folder, own in patients.items() if len(own) == 1}


def _shown_path(file: ExportFile, private: dict[PurePosixPath, tuple[str, ...]]) -> str:
    """The user named a volume file, and needs that to know its results by. But an archive named what it exported."""
    if folder := next(filter(private.__contains__, PurePosixPath(file.relative).parents), None):
        return f"{MASK}/{safe_file_name(file.name, private[folder])}"
    if file.member:
        return safe_file_name(Path(file.path).name) + file.relative[-len(file.member) - 1 :]
    return file.relative


def _volume_study(file: ExportFile, shown: str) -> Study:
    try:
        with _on_disk(file, shown) as path:
            geometry = volumes.read_geometry(path)
    except InputError as error:
        case = case_name(file.relative) if shown == file.relative else case_name(file.relative, file.stamp)
        return Study(case, file=file, path=shown, problem=error)
    # With the grid in it, two patients' `ct.nii.gz` from separate runs do not share a result folder.
    case = case_name(file.relative, geometry.shape, (geometry.affine.round(2) + 0.0).tolist())
    problem = None
    if min(geometry.shape) < choosing.MIN_SLICES:
        problem = RefusedError(choosing.too_few(min(geometry.shape)))
    return Study(case, file=file, path=shown, geometry=geometry, problem=problem)


@contextmanager
def _on_disk(file: ExportFile, shown: str) -> Iterator[Path]:
    """A path to a volume file, unpacked if need be. Errors name it by the end of its `shown` path."""
    name = one_line(PurePosixPath(shown).name)
    try:
        if file.member is None:
            yield Path(file.path)
            return
        suffix = next(suffix for suffix in volumes.VOLUME_SUFFIXES if name.lower().endswith(suffix))
        if suffix in (".mhd", ".nhdr"):
            raise InputError(name, "keeps its voxels in another file: unzip it first")
        with TemporaryDirectory() as folder, Opener() as opener, opener.open(file) as stream:
            path = Path(folder, f"volume{suffix}")
            with path.open("wb") as copy:
                shutil.copyfileobj(stream, copy)
            yield path
    except InputError as error:
        raise InputError(name, error.cause) from None
    except READ_ERRORS as error:
        raise InputError(name, describe_damage(error)) from None


def _with_detached_data(file: ExportFile) -> list[Path]:
    """A `.mhd` or `.nhdr` header and the data file that belongs to it; nothing for any other file."""
    header = Path(file.path)
    if header.suffix.lower() not in (".mhd", ".nhdr"):
        return []
    return sorted(path for path in header.parent.iterdir() if path.name.startswith(f"{header.stem}."))
