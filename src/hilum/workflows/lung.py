"""The lung job: each study of an export to its folder of masks, DICOM objects, meshes and report."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import hilum
from hilum.core.anatomy import Anatomy
from hilum.core.errors import UsageError
from hilum.core.lung_mask import LungMask
from hilum.core.outcome import CaseResult, Outcome
from hilum.core.scan import CtScan
from hilum.formats.atomic import atomic_folder
from hilum.formats.studies import Study
from hilum.formats.volumes import write_nifti
from hilum.reports.cohort import number
from hilum.reports.page import plain, write_json
from hilum.reports.summary import Row
from hilum.runtime.weights import read_card
from hilum.workflows.cohort import CohortJob
from hilum.workflows.console import describe_error, progress_bar, wants_tracebacks
from hilum.workflows.lung_cases import Case, on_disk, segment_best_series
from hilum.workflows.lung_dicom import choose_structures, result_files
from hilum.workflows.lung_facts import case_result, describe_lungs, earlier_facts
from hilum.workflows.lung_hints import Hints, Named
from hilum.workflows.lung_segmenter import LungSegmenter

# These say where and on what a run works, not how; the study's and the weights' own hashes stand for them.
_KEYS_OUTSIDE_A_RESULT = (
    "dataset_dir",
    "output_dir",
    "bundle_root",
    "weights",
    "dataset",
    "series",
    "nodule",
    "lobes",
    "workers",
    "scheduler",
    "device",
    "store",
    "dicom_structures",
)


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

    figures: ClassVar[dict[str, str]] = {
        "total_ml": "Lung volume, ml",
        "right_lung_ml": "Right, ml",
        "left_lung_ml": "Left, ml",
        "mean_hu": "Mean HU",
        "axis_agreement": "Agreement of the axes",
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
            raise UsageError("store needs a DICOMweb URL as input, and more than mask_only writes")
        self.store = store
        self.in_dicom = choose_structures(dicom_structures or ("scored" if store else "all"))
        self.segmenter = segmenter
        self.card = read_card(weights)
        self.analysis = None if mask_only else analysis
        self.hints = hints or Hints()
        if self.hints and self.analysis is None:
            raise UsageError("nodule and lobes need the whole job, not mask_only")
        self.mask_only = mask_only
        self.rtstruct = rtstruct

    def identify(self, item: Case) -> dict[str, Any]:
        return {"case": item.case, "study_uid": item.study_uid, "series_uid": item.series_uid, "path": item.path}

    def run(self) -> Outcome:
        self.hints.check(self.dataset)
        return super().run()

    def doubt(self, row: Row) -> float:
        return 1 - number(row, "axis_agreement")

    def process(self, item: Case) -> CaseResult:
        result = self._write(item)
        if self.store and not isinstance(item, Study):
            item.store([self.output_dir / item.case / name for name in result_files(rtstruct=self.rtstruct)])
        return result

    def _write(self, item: Case) -> CaseResult:
        folder = self.output_dir / item.case
        fingerprint = self._fingerprint(item)
        earlier = earlier_facts(folder)
        if earlier.get("fingerprint") == fingerprint and all((folder / name).exists() for name in earlier["files"]):
            return case_result(earlier, folder, skipped=True)
        with progress_bar("Segmenting", total=None) as bar:
            with on_disk(item, folder) as local:
                study, scan, mask = segment_best_series(local, self.segmenter)
            facts = describe_lungs(study, scan, mask, self.card)
            bar.update(description="Finding the anatomy")
            anatomy = self._analyse(item, scan, mask, facts)
            bar.update(description="Writing")
            with atomic_folder(folder, replacing=earlier.get("files", ())) as draft:
                write_nifti(mask.labels, draft / "lungs.nii.gz")
                if not self.mask_only:
                    from hilum.workflows.lung_outputs import write_outputs  # Its libraries are slow to import.

                    write_outputs(
                        draft,
                        facts,
                        scan,
                        mask,
                        anatomy,
                        earlier=folder,
                        rtstruct=self.rtstruct,
                        in_dicom=self.in_dicom,
                    )
                files = sorted(path.relative_to(draft).as_posix() for path in draft.rglob("*") if path.is_file())
                facts |= {"files": [*files, "report.json"], "fingerprint": fingerprint}
                write_json(draft / "report.json", facts)
        return case_result(facts, folder)

    def _analyse(self, study: Named, scan: CtScan, mask: LungMask, facts: dict[str, Any]) -> Anatomy | None:
        """Also adds the findings to `facts`."""
        if self.analysis is None:
            return None
        hints = self.hints.arguments_for(study)
        try:
            anatomy = self.analysis(scan.volume, mask.labels, **hints)
        except Exception as error:
            if hints or wants_tracebacks():
                raise
            # The lungs stand by themselves, so an unforeseen chest should not cost the user those too.
            facts["notes"].append(f"Only the lungs are given: finding the anatomy failed ({describe_error(error)}).")
            return None
        left_out = {name: found.reason for name, found in anatomy.maps.items() if found.reason}
        if "nodules" in left_out and hints.keys() - {"lobes"}:
            facts["notes"].append(f"Not every nodule is given: {left_out['nodules']}.")
        facts["anatomy"] = plain(anatomy.findings) | {"left_out": left_out}
        return anatomy

    def _fingerprint(self, study: Case) -> str:
        config = self.recipe.fingerprint(ignoring=_KEYS_OUTSIDE_A_RESULT) if self.recipe else ""
        options = (config, self.mask_only, self.rtstruct, self.in_dicom)
        parts = (hilum.__version__, study.fingerprint, self.hints.fingerprint(study), self.card.sha256, options)
        return hashlib.sha256(repr(parts).encode()).hexdigest()
