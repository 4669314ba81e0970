"""The lung job: each study of an export to its folder of masks, DICOM objects, meshes and report."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import hilum
from hilum.chest.densitometry import blood_is_enhanced, emphysema_comparability, measure_lungs
from hilum.core.errors import InputError, RefusedError, UsageError
from hilum.core.lung_mask import LungMask
from hilum.core.outcome import CaseResult
from hilum.core.scan import CtScan
from hilum.core.specs import read_json
from hilum.formats.atomic import atomic_folder
from hilum.formats.studies import Study, read_scan
from hilum.formats.volumes import write_nifti
from hilum.reports.cohort import Row, number
from hilum.reports.page import plain, write_json
from hilum.runtime.weights import read_card
from hilum.workflows.cohort import CohortJob
from hilum.workflows.console import progress_bar
from hilum.workflows.lung_cases import on_disk
from hilum.workflows.lung_dicom import choose_structures, result_files
from hilum.workflows.lung_segmenter import LungSegmenter

if TYPE_CHECKING:
    from hilum.formats.pacs.dicomweb import RemoteStudy

FORMAT_VERSION = 1
# These say where and on what a run works, not how; the study's and the weights' own hashes stand for them.
_KEYS_OUTSIDE_A_RESULT = (
    "dataset_dir",
    "output_dir",
    "bundle_root",
    "weights",
    "dataset",
    "series",
    "workers",
    "scheduler",
    "device",
    "store",
    "dicom_structures",
)


class LungJob(CohortJob["Study | RemoteStudy"]):
    """Segments every study, and skips those that an earlier run finished with the same input, weights and options.

    Args:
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
        dataset: Sequence["Study | RemoteStudy"],
        output_dir: str | Path,
        segmenter: LungSegmenter,
        weights: str | Path,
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
        self.dicom_structures = choose_structures(dicom_structures or ("scored" if store else "all"))
        self.segmenter = segmenter
        self.card = read_card(weights)
        self.mask_only = mask_only
        self.rtstruct = rtstruct

    def identify(self, item: "Study | RemoteStudy") -> dict[str, Any]:
        return {"case": item.case, "study_uid": item.study_uid, "series_uid": item.series_uid, "path": item.path}

    def doubt(self, row: Row) -> float:
        return 1 - number(row, "axis_agreement")

    def process(self, item: "Study | RemoteStudy") -> CaseResult:
        result = self._write(item)
        if self.store and not isinstance(item, Study):
            item.store([self.output_dir / item.case / name for name in result_files(rtstruct=self.rtstruct)])
        return result

    def _write(self, item: "Study | RemoteStudy") -> CaseResult:
        folder = self.output_dir / item.case
        fingerprint = self._fingerprint(item)
        earlier = _earlier_facts(folder)
        if earlier.get("fingerprint") == fingerprint and all((folder / name).exists() for name in earlier["files"]):
            return _result(earlier, folder, skipped=True)
        with progress_bar("Segmenting", total=None) as bar:
            with on_disk(item, folder) as local:
                study, scan, mask = self._segment(local)
            facts = self._facts(study, scan, mask)
            bar.update(description="Writing")
            with atomic_folder(folder, replacing=earlier.get("files", ())) as draft:
                write_nifti(mask.labels, draft / "lungs.nii.gz")
                if not self.mask_only:
                    from hilum.workflows.lung_outputs import write_outputs  # Its libraries are slow to import.

                    write_outputs(
                        draft, facts, scan, mask, earlier=folder, rtstruct=self.rtstruct, in_dicom=self.dicom_structures
                    )
                files = sorted(path.relative_to(draft).as_posix() for path in draft.rglob("*") if path.is_file())
                facts |= {"files": [*files, "report.json"], "fingerprint": fingerprint}
                write_json(draft / "report.json", facts)
        return _result(facts, folder)

    def _segment(self, study: Study) -> tuple[Study, CtScan, LungMask]:
        """The best series with whole lungs; failing that, the one that shows most lung."""
        best: tuple[Study, CtScan, LungMask] | None = None
        refusals: list[Exception] = []
        for candidate in (study, *study.alternatives()):
            try:
                scan = read_scan(candidate)
                mask = self.segmenter(scan.volume)
            except (RefusedError, InputError) as error:
                if candidate is study and isinstance(error, InputError):
                    raise
                refusals.append(error.with_traceback(None))
                continue
            if best is None or _lung_ml(mask) > 1.1 * _lung_ml(best[2]):
                best = candidate, scan, mask
            if not {"top", "bottom"} & set(best[2].coverage.cut):
                break
        if best is None:
            raise refusals[0]
        study, scan, mask = best
        scan.refuse_gaps_in(mask.labels)
        if scan.contrast is None:
            scan = replace(scan, contrast=blood_is_enhanced(scan.volume, mask.labels))
        return study, scan, mask

    def _fingerprint(self, study: "Study | RemoteStudy") -> str:
        options = self.recipe.fingerprint(ignoring=_KEYS_OUTSIDE_A_RESULT) if self.recipe else ""
        parts = (hilum.__version__, study.fingerprint, self.card.sha256, options, self.mask_only, self.rtstruct)
        return hashlib.sha256(repr((*parts, self.dicom_structures)).encode()).hexdigest()

    def _facts(self, study: Study, scan: CtScan, mask: LungMask) -> dict[str, Any]:
        geometry = scan.volume.geometry
        facts = {
            "format_version": FORMAT_VERSION,
            "hilum_version": hilum.__version__,
            "case": study.case,
            "study_uid": study.study_uid,
            "series_uid": study.series_uid,
            "scan": {
                "shape": geometry.shape[::-1],
                "spacing_mm": geometry.spacing[::-1].round(4),
                "slice_step_mm": scan.slice_step_mm,
                "slice_thickness_mm": scan.slice_thickness_mm,
                "kernel": scan.kernel,
                "contrast": scan.contrast,
            },
            "coverage": {"whole": mask.coverage.whole, "lungs": mask.coverage.lungs, "cut": mask.coverage.cut},
            "lungs": measure_lungs(scan.volume, mask.labels),
            "emphysema_index": emphysema_comparability(scan),
            "agreement": {axis: round(dice, 4) for axis, dice in mask.agreement.items()},
            "notes": [*mask.notes, *scan.notes],
            "weights": {"sha256": self.card.sha256, "terms": self.card.terms},
        }
        return dict(plain(facts))


def _lung_ml(mask: LungMask) -> float:
    return float((mask.labels.array > 0).sum() * mask.labels.geometry.voxel_ml)


def _earlier_facts(folder: Path) -> dict[str, Any]:
    try:
        facts = read_json(folder / "report.json")
    except InputError:
        return {}
    return facts if isinstance(facts, dict) else {}


def _result(facts: dict[str, Any], folder: Path, *, skipped: bool = False) -> CaseResult:
    lungs, scan = facts["lungs"], facts["scan"]
    words = {True: "yes", False: "no", None: "unknown"}
    row = {
        "series_uid": facts["series_uid"],
        "coverage": "whole" if facts["coverage"]["whole"] else "partial",
        "right_lung_ml": lungs.get("right", {}).get("volume_ml"),
        "left_lung_ml": lungs.get("left", {}).get("volume_ml"),
        "total_ml": lungs["both"]["volume_ml"],
        "mean_hu": lungs["both"]["mean_hu"],
        "below_950_percent": lungs["both"]["band_percent"]["below -950 HU"],
        "below_950_comparable": words[facts["emphysema_index"]["comparable"]],
        "axis_agreement": min(facts["agreement"].values()),
        "kernel": scan["kernel"],
        "slice_step_mm": scan["slice_step_mm"],
        "contrast": words[scan["contrast"]],
        "weights_sha256": facts["weights"]["sha256"],
    }
    return CaseResult(facts["case"], reason=" ".join(facts["notes"]), folder=folder, facts=row, skipped=skipped)
