"""The lung job: each study of an export to its folder of masks, DICOM objects, meshes and report."""

from collections.abc import Callable, Sequence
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
from hilum.core.scan import CtScan, LungMask
from hilum.core.volume import Volume
from hilum.formats.identity import is_from
from hilum.formats.studies import Study, digest
from hilum.formats.volumes import is_nifti, read_volume, write_nifti
from hilum.reports.cohort import number
from hilum.reports.page import plain, write_json
from hilum.reports.summary import Row
from hilum.runtime.weights import read_card
from hilum.workflows.cohort.case_folder import REPORT, CaseFolder, file_names
from hilum.workflows.cohort.loop import CohortJob
from hilum.workflows.console import describe_error, progress_bar, wants_tracebacks
from hilum.workflows.ct.cases import Case, on_disk, segment_best_series, with_unique_case_name
from hilum.workflows.ct.dicom import choose_structures, result_files
from hilum.workflows.ct.facts import COLUMNS, case_result, describe_lungs, earlier_facts
from hilum.workflows.ct.hints import Hints, Named
from hilum.workflows.ct.segmenter import LungSegmenter

# These say where and on what a run works, not how; the study's and the weights' own hashes stand for them.
_KEYS_OUTSIDE_A_RESULT = (
    "dataset_dir",
    "output_dir",
    "bundle_root",
    "weights",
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
)
_ANATOMY_KEYS = ("analysis", "margin_mm", "hints", "nodule_frame", "lobes_convention")
_MASK_FILES = ("lungs.nii.gz", REPORT)


class LungJob(CohortJob[Case]):
    """Segments every study, and skips those that an earlier run finished with the same input, weights and options.

    Args:
        analysis: Finds the anatomy inside the lungs; without it, only the lungs are written.
        hints: The user's nodules and lobes.
        weights: The file that `segmenter` was loaded from.
        mask_only: Writes lungs.nii.gz and report.json alone.
        rtstruct: Also writes a DICOM RT Structure Set.
        store: Stores the DICOM results in the DICOMweb archive that the studies come from.
        dicom_structures: The label maps in the DICOM results; by default `all`, or `scored` if they are stored.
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
        output_dir: str | Path,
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
    ) -> None:
        super().__init__(dataset, output_dir, workers, scheduler)
        if store and (mask_only or any(isinstance(study, Study) for study in dataset)):
            raise UsageError("--store needs a DICOMweb URL as input, and more than --mask-only writes")
        self.store = store
        self.in_dicom = choose_structures(dicom_structures or ("scored" if store else "all"))
        self.segmenter = segmenter
        self.card = read_card(weights)
        self.analysis = None if mask_only else analysis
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

    def doubt(self, row: Row) -> float:
        return 1 - number(row, "axis_agreement")

    def process(self, item: Case) -> CaseResult:
        item = with_unique_case_name(item, self.output_dir)
        result = self._write(item)
        if self.store and result.error is None and not isinstance(item, Study):
            item.store([self.output_dir / item.case / name for name in result_files(rtstruct=self.rtstruct)])
        return result

    def _write(self, item: Case) -> CaseResult:
        earlier, parts = earlier_facts(self.output_dir / item.case), self._parts(item)
        folder = CaseFolder(self.output_dir / item.case, _is_label_map)
        if "reversed" in folder.parts and self.recipe:  # The answer shapes only the scans that needed one.
            parts["reversed"] = self.recipe.config.get("reversed") or folder.parts["reversed"]
        if folder.holds(parts, needing=_MASK_FILES if self.mask_only else ()):
            return case_result(earlier, folder, skipped=True)
        with progress_bar("Segmenting", total=None) as bar:
            with on_disk(item, folder.path) as local:
                if local is not item and earlier and not is_from(local, earlier, folder.path):
                    raise RefusedError("its folder holds another scan with this study UID: use another output folder")
                study, scan, mask = segment_best_series(local, self.segmenter)
            parts |= {"reversed": mask.reversed} if mask.reversed else {}
            if self.mask_only and "report.html" in earlier.get("files", ()):  # Asking for less keeps the rest.
                file = folder.path / "lungs.nii.gz"
                if folder.parts.get("lungs") == parts["lungs"] and not _is_label_map(file):
                    folder.restore(file.name, partial(write_nifti, mask.labels))
                if _is_label_map(file, mask.labels) and np.array_equal(read_volume(file).array, mask.labels.array):
                    return case_result(earlier, folder, skipped=True)
            facts = describe_lungs(study, scan, mask, self.card)
            is_same_scan = all(facts.get(key) == earlier.get(key) for key in ("series_uid", "source"))
            folder = CaseFolder(folder.path, lambda file: is_same_scan and _is_label_map(file, mask.labels))
            bar.update(description="Finding the anatomy")
            anatomy, crash = None, None
            try:
                anatomy = self._analyse(item, scan, mask, facts)
            except Exception as error:  # The lungs stand by themselves, so a fault of ours must not cost them too.
                if isinstance(error, HilumError) or wants_tracebacks():
                    raise
                crash = HilumError(f"Only the lungs are given: finding the anatomy failed ({describe_error(error)}).")
                facts["notes"].append(str(crash))
                parts = {name: made for name, made in parts.items() if not name.startswith(("anatomy", "nodule"))}
            bar.update(description="Writing")
            with folder.writing(parts) as draft:
                write_nifti(mask.labels, draft / "lungs.nii.gz")
                if not self.mask_only:
                    from hilum.workflows.ct.writers import write_outputs  # Its libraries are slow to import.

                    write_outputs(
                        draft,
                        facts,
                        scan,
                        mask,
                        anatomy,
                        earlier=folder.path,
                        rtstruct=self.rtstruct,
                        in_dicom=self.in_dicom,
                    )
                facts |= {"files": [*file_names(draft), REPORT], "fingerprint": digest(parts)}
                write_json(draft / REPORT, facts)
        result = case_result(facts, folder)
        return replace(result, status=Status.FAILED, error=crash) if crash else result

    def _analyse(self, study: Named, scan: CtScan, mask: LungMask, facts: dict[str, Any]) -> Anatomy | None:
        """Also adds the findings to `facts`."""
        if self.analysis is None:
            return None
        hints = self.hints.arguments_for(study)
        anatomy = analyse(self.analysis, scan.volume, mask, **hints)
        left_out = {name: found.reason for name, found in anatomy.maps.items() if found.reason}
        if "nodules" in left_out and hints.keys() - {"lobes"}:
            facts["notes"].append(f"Not every nodule is given: {left_out['nodules']}.")
        facts["anatomy"] = plain(anatomy.findings) | {"left_out": left_out}
        return anatomy

    def _parts(self, study: Case) -> dict[str, str]:
        """What this run asks for, each with a hash of all that shapes it. A result with more parts serves as well."""

        def config(*ignoring: str) -> str:
            # A job that a host built by itself cannot tell its options, so it never takes a result for its own.
            return self.recipe.fingerprint((*_KEYS_OUTSIDE_A_RESULT, *ignoring)) if self.recipe else uuid4().hex

        parts = {"lungs": digest(hilum.__version__, study.fingerprint, self.card.sha256, config(*_ANATOMY_KEYS))}
        if not self.mask_only:
            parts |= {f"{name} in DICOM": digest(self.in_dicom) for name in self.in_dicom}
            parts |= {"rtstruct": ""} if self.rtstruct else {}
        if self.analysis is not None:
            hints, nodules = self.hints.fingerprint(study), len(self.hints.points_of(study))
            # An archive must get what was asked for, and no earlier run's nodules.
            parts["anatomy"] = digest(config(), hints if self.store or "lobes" in self.hints.files else "")
            parts |= {f"nodule {number + 1}": digest(hints) for number in range(nodules)}
            parts |= {"nodule mask": digest(hints)} if "nodule_mask" in self.hints.files else {}
        return parts


def _is_label_map(file: Path, like: Volume | None = None) -> bool:
    with suppress(InputError):
        return is_nifti(file) and (found := read_volume(file).geometry).matches(like.geometry if like else found)
    return False
