"""The lung job: each study of an export to its folder of masks, DICOM objects, meshes and report."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar
from uuid import uuid4

import numpy as np

import hilum
from hilum.chest.reversed_anatomy import analyse
from hilum.core.anatomy import Anatomy
from hilum.core.errors import HilumError, InputError, RefusedError, UsageError
from hilum.core.outcome import CaseResult, Outcome, Status
from hilum.core.scan import LungMask
from hilum.core.specs import ct_structures
from hilum.core.volume import Volume
from hilum.formats.identity import is_from
from hilum.formats.studies import Study, digest
from hilum.formats.volumes import is_nifti, read_volume, write_nifti
from hilum.reports.cohort import number
from hilum.reports.page import write_json
from hilum.reports.summary import Row
from hilum.runtime.weights import read_card
from hilum.transforms.lungs import volume_to_tensor
from hilum.workflows.cohort.case_folder import REPORT, CaseFolder, file_names
from hilum.workflows.cohort.handlers import Output
from hilum.workflows.cohort.loop import CohortJob
from hilum.workflows.console import describe_error, progress_bar, wants_tracebacks
from hilum.workflows.ct.cases import Case, on_disk, segment_best_series, with_unique_case_name
from hilum.workflows.ct.dicom import DicomOptions, result_files
from hilum.workflows.ct.hints import Hints
from hilum.workflows.ct.result import COLUMNS, StudyResult, case_result, stored_report
from hilum.workflows.ct.segmenter import LungSegmenter

# These say where and on what a run works, not how; the study's and the weights' own hashes stand for them.
_KEYS_OUTSIDE_A_RESULT = (
    "dataset_dir",
    "output_dir",
    "bundle_root",
    "weights",
    "anatomy_weights",
    "dataset",
    "series",
    "reversed",
    "nodule",
    "lobes",
    "workers",
    "scheduler",
    "device",
    "store",
    "dicom_structures",
    "mask_only",
    "rtstruct",
    "writers",
)
_ANATOMY_KEYS = ("analysis", "margin_mm", "hints", "nodule_frame", "lobes_convention")
_MASK_FILES = ("lungs.nii.gz", REPORT)
Writer = Callable[[StudyResult, Path], object]


class LungJob(CohortJob[Case]):
    """Segments every study, and skips those that an earlier run finished with the same input, weights and options.

    Args:
        analysis: Finds the anatomy inside the lungs; without it, only the lungs are written.
        hints: The user's nodules and lobes.
        weights: The file that `segmenter` was loaded from.
        anatomy_weights: The same for the network of `analysis`.
        mask_only: Writes lungs.nii.gz and report.json alone.
        rtstruct: Also writes a DICOM RT Structure Set.
        store: Stores the DICOM results in the DICOMweb archive that the studies come from.
        dicom_structures: The label maps in the DICOM results; by default `all`, or `scored` if they are stored.
        writers: Each is called with the `StudyResult` and a folder to fill, two at a time. None gives the bundle's.
    """

    columns = COLUMNS
    figures: ClassVar[dict[str, str]] = {
        "total_ml": "Lung volume, ml",
        "right_lung_ml": "Right, ml",
        "left_lung_ml": "Left, ml",
        "mean_hu": "Mean HU",
        "axis_agreement": "Agreement of the axes",
        "fissure_seen_percent": "Least visible fissure, % seen",
    }

    def __init__(
        self,
        dataset: Sequence[Case],
        output_dir: str | Path | None,
        segmenter: LungSegmenter,
        weights: str | Path,
        analysis: Callable[..., Anatomy] | None = None,
        hints: Hints | None = None,
        mask_only: bool = False,
        rtstruct: bool = False,
        workers: int = 1,
        scheduler: str | None = None,
        store: bool = False,
        dicom_structures: str | Sequence[str] | None = None,
        writers: Sequence[Writer] | None = None,
        val_handlers: Sequence[Any] | None = None,
        anatomy_weights: str | Path | None = None,
    ) -> None:
        super().__init__(dataset, output_dir, workers, scheduler, val_handlers)
        if store and (mask_only or any(isinstance(study, Study) for study in dataset)):
            raise UsageError("--store needs a DICOMweb URL as input, and more than --mask-only writes")
        self.store = store
        self.dicom = DicomOptions(dicom_structures or ("scored" if store else "all"), rtstruct)
        if writers is None and not mask_only:
            from hilum.workflows.ct.writers import WRITERS  # Its libraries are slow to import.

            writers = WRITERS
        self.writers = () if mask_only else writers or ()
        if not isinstance(self.writers, Sequence) or not all(map(callable, self.writers)):
            raise UsageError("writers must be a list of callables")
        self.segmenter, self.network = segmenter, segmenter.network
        self.card = read_card(weights)
        self.analysis = None if mask_only else analysis
        self.anatomy_card = read_card(anatomy_weights) if self.analysis and anatomy_weights else None
        self.hints = hints or Hints()
        if self.hints and self.analysis is None:
            raise UsageError("--nodule and --lobes need the whole job, not --mask-only")
        self.mask_only = mask_only
        self.rtstruct = rtstruct

    def identify(self, item: Case) -> dict[str, Any]:
        case = with_unique_case_name(item, self.output_dir).case
        return {"case": case, "study_uid": item.study_uid, "series_uid": item.series_uid, "path": item.path}

    def run(self) -> Outcome:
        self.dataset = [with_unique_case_name(study, self.output_dir) for study in self.dataset]
        self.hints.check(self.dataset)
        return super().run()

    def take_new_weights(self) -> None:
        self.segmenter.take_new_weights()

    def output(self, result: CaseResult) -> Output:
        """Also the labels of the lungs, as `pred`, if there are any."""
        pred = {"pred": volume_to_tensor(read_volume(result.folder / "lungs.nii.gz"))} if result.folder else {}
        return super().output(result) | pred

    def doubt(self, row: Row) -> float:
        return 1 - number(row, "axis_agreement")

    def process(self, item: Case) -> CaseResult:
        item = with_unique_case_name(item, self.output_dir)
        result = self._bring_up_to_date(item)
        if self.store and result.error is None and not isinstance(item, Study):
            item.store([self.output_dir / item.case / name for name in result_files(rtstruct=self.rtstruct)])
        return result

    def _bring_up_to_date(self, item: Case) -> CaseResult:
        """Leaves a folder alone whose manifest shows that it holds what is asked for, and else fills it."""
        folder = CaseFolder(self.output_dir / item.case, _is_label_map)
        earlier, parts = stored_report(folder.path), self._parts(item)
        if "reversed" in folder.parts and self.recipe:  # The answer shapes only the scans that needed one.
            parts["reversed"] = self.recipe.config.get("reversed") or folder.parts["reversed"]
        if folder.holds(parts, needing=_MASK_FILES if self.mask_only else ()):
            return case_result(earlier, folder, skipped=True)
        with progress_bar("Segmenting", total=None) as bar:
            result = self._segment(item, folder.path, earlier)
            mask = result.mask
            parts |= {"reversed": mask.reversed} if mask.reversed else {}
            has_more = set(earlier.get("files", ())) > set(_MASK_FILES)
            if self.mask_only and has_more and _keeps_mask(folder, mask, parts):  # Asking for less keeps the rest.
                mask.save(item.case)
                return case_result(earlier, folder, skipped=True)
            bar.update(description="Finding the anatomy")
            if crash := self._analyse(item, result):
                parts = {name: made for name, made in parts.items() if not name.startswith(("anatomy", "nodule"))}
            bar.update(description="Writing")
            is_same_scan = all(result.identity.get(key) == earlier.get(key) for key in ("series_uid", "source"))
            done = self._write(result, parts, lambda file: is_same_scan and _is_label_map(file, mask.labels))
        mask.save(item.case)
        return replace(done, status=Status.FAILED, error=crash) if crash else done

    def _segment(self, item: Case, folder: Path, earlier: dict[str, Any]) -> StudyResult:
        with on_disk(item, folder) as local:
            if local is not item and earlier and not is_from(local, earlier, folder):
                raise RefusedError("its folder holds another scan with this study UID: use another output folder")
            study, scan, mask = segment_best_series(local, self.segmenter)
        return StudyResult(study, scan, mask, self.card, folder, self.dicom, [*mask.notes, *scan.notes])

    def _analyse(self, item: Case, result: StudyResult) -> HilumError | None:
        """Adds the anatomy. The lungs stand by themselves, so a fault of ours is returned, not raised."""
        if self.analysis is None:
            return None
        try:
            hints = self.hints.arguments_for(item)
            result.anatomy = analyse(self.analysis, result.scan.volume, result.mask, **hints)
            result.anatomy_card = self.anatomy_card
        except Exception as error:
            if isinstance(error, HilumError) or wants_tracebacks():
                raise
            result.notes.append(f"Only the lungs are given: finding the anatomy failed ({describe_error(error)}).")
            return HilumError(result.notes[-1])
        if (reason := result.anatomy.nodules.reason) and hints.keys() - {"lobes"}:
            result.notes.append(f"Not every nodule is given: {reason}.")
        return None

    def _write(self, result: StudyResult, parts: dict[str, str], is_correction: Callable[[Path], bool]) -> CaseResult:
        if self.rtstruct and not self.mask_only and result.scan.source is None:
            result.notes.append("No RTSTRUCT was written, since the input is not DICOM.")
        report, folder = result.report(), CaseFolder(result.folder, is_correction)
        with folder.writing(parts) as draft:
            write_nifti(result.mask.labels, draft / "lungs.nii.gz")
            with ThreadPoolExecutor(2) as cores:  # The writers' libraries release the interpreter lock.
                list(cores.map(lambda writer: writer(result, draft), self.writers))
            write_json(draft / REPORT, report | {"files": [*file_names(draft), REPORT], "fingerprint": digest(parts)})
        return case_result(report, folder)

    def _parts(self, study: Case) -> dict[str, str]:
        """What this run asks for, each with a hash of all that shapes it. A result with more parts serves as well."""

        def config(*ignoring: str) -> str:
            # A job that a host built by itself cannot tell its options, so it never takes a result for its own.
            return self.recipe.fingerprint((*_KEYS_OUTSIDE_A_RESULT, *ignoring)) if self.recipe else uuid4().hex

        parts = {"lungs": digest(hilum.__version__, study.fingerprint, self.card.sha256, config(*_ANATOMY_KEYS))}
        if not self.mask_only:
            in_dicom = [spec.name for spec in ct_structures() if self.dicom.holds(spec)]
            parts |= {f"{name} in DICOM": digest(self.dicom.wanted) for name in in_dicom}
            parts["writers"] = digest(self.recipe.config.get("writers") if self.recipe else "")
            parts |= {"rtstruct": ""} if self.rtstruct else {}
        if self.analysis is not None:
            hints, nodules = self.hints.fingerprint(study), len(self.hints.points_of(study))
            # An archive must get what was asked for, and no earlier run's nodules.
            weights = self.anatomy_card.sha256 if self.anatomy_card else ""
            parts["anatomy"] = digest(config(), weights, hints if self.store or "lobes" in self.hints.files else "")
            parts |= {f"nodule {number + 1}": digest(hints) for number in range(nodules)}
            parts |= {"nodule mask": digest(hints)} if "nodule_mask" in self.hints.files else {}
        return parts


def _keeps_mask(folder: CaseFolder, mask: LungMask, parts: dict[str, str]) -> bool:
    """Whether the folder's lung mask is this one. If it was, but is lost or damaged, it is written again."""
    file = folder.path / "lungs.nii.gz"
    if folder.parts.get("lungs") == parts["lungs"] and not _is_label_map(file):
        folder.restore(file.name, partial(write_nifti, mask.labels))
    return _is_label_map(file, mask.labels) and np.array_equal(read_volume(file).array, mask.labels.array)


def _is_label_map(file: Path, like: Volume | None = None) -> bool:
    with suppress(InputError):
        return is_nifti(file) and (found := read_volume(file).geometry).matches(like.geometry if like else found)
    return False
