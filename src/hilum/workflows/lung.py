"""The lung job: each study of an export to its folder of masks, DICOM objects, meshes and report."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import hilum
from hilum.chest.densitometry import blood_is_enhanced, emphysema_comparability, measure_lungs
from hilum.core.anatomy import Anatomy
from hilum.core.errors import InputError, RefusedError, UsageError
from hilum.core.lung_mask import LungMask
from hilum.core.outcome import CaseResult, Outcome
from hilum.core.scan import CtScan
from hilum.core.specs import read_json
from hilum.formats.atomic import atomic_folder
from hilum.formats.studies import Study, read_scan
from hilum.formats.volumes import write_nifti
from hilum.reports.cohort import Row, number
from hilum.reports.page import plain, write_json
from hilum.runtime.weights import read_card
from hilum.workflows.cohort import CohortJob
from hilum.workflows.console import describe_error, progress_bar, wants_tracebacks
from hilum.workflows.lung_hints import Hints, Named
from hilum.workflows.lung_segmenter import LungSegmenter

FORMAT_VERSION = 1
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
)


class LungJob(CohortJob[Study]):
    """Segments every study, and skips those that an earlier run finished with the same input, weights and options.

    Args:
        analysis: Finds the anatomy inside the lungs; without it, only the lungs are written.
        hints: The user's nodules and lobes.
        weights: The file that `segmenter` was loaded from.
        mask_only: Writes lungs.nii.gz and report.json alone.
        rtstruct: Also writes a DICOM RT Structure Set.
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
        dataset: Sequence[Study],
        output_dir: str | Path,
        segmenter: LungSegmenter,
        weights: str | Path,
        analysis: Callable[..., Anatomy] | None = None,
        hints: Hints | None = None,
        mask_only: bool = False,
        rtstruct: bool = False,
        workers: int = 1,
        scheduler: str | None = None,
    ) -> None:
        super().__init__(dataset, output_dir, workers, scheduler)
        self.segmenter = segmenter
        self.card = read_card(weights)
        self.analysis = None if mask_only else analysis
        self.hints = hints or Hints()
        if self.hints and self.analysis is None:
            raise UsageError("nodule and lobes need the whole job, not mask_only")
        self.mask_only = mask_only
        self.rtstruct = rtstruct

    def identify(self, item: Study) -> dict[str, Any]:
        return {"case": item.case, "study_uid": item.study_uid, "series_uid": item.series_uid, "path": item.path}

    def run(self) -> Outcome:
        self.hints.check(self.dataset)
        return super().run()

    def doubt(self, row: Row) -> float:
        return 1 - number(row, "axis_agreement")

    def process(self, item: Study) -> CaseResult:
        folder = self.output_dir / item.case
        fingerprint = self._fingerprint(item)
        earlier = _earlier_facts(folder)
        if earlier.get("fingerprint") == fingerprint and all((folder / name).exists() for name in earlier["files"]):
            return _result(earlier, folder, skipped=True)
        with progress_bar("Segmenting", total=None) as bar:
            study, scan, mask = self._segment(item)
            facts = self._facts(study, scan, mask)
            bar.update(description="Finding the anatomy")
            anatomy = self._analyse(item, scan, mask, facts)
            bar.update(description="Writing")
            with atomic_folder(folder, replacing=earlier.get("files", ())) as draft:
                write_nifti(mask.labels, draft / "lungs.nii.gz")
                if not self.mask_only:
                    from hilum.workflows.lung_outputs import write_outputs  # Its libraries are slow to import.

                    write_outputs(draft, facts, scan, mask, anatomy, earlier=folder, rtstruct=self.rtstruct)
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

    def _fingerprint(self, study: Study) -> str:
        options = self.recipe.fingerprint(ignoring=_KEYS_OUTSIDE_A_RESULT) if self.recipe else ""
        parts: tuple[object, ...] = (
            hilum.__version__,
            study.fingerprint,
            self.card.sha256,
            options,
            self.mask_only,
            self.rtstruct,
        )
        parts += (self.hints.fingerprint(study),)
        return hashlib.sha256(repr(parts).encode()).hexdigest()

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
    lungs, scan, anatomy = facts["lungs"], facts["scan"], facts.get("anatomy", {})
    words = {True: "yes", False: "no", None: "unknown"}
    row = {
        "series_uid": facts["series_uid"],
        "coverage": "whole" if facts["coverage"]["whole"] else "partial",
        "right_lung_ml": lungs.get("right", {}).get("volume_ml"),
        "left_lung_ml": lungs.get("left", {}).get("volume_ml"),
        "total_ml": lungs["both"]["volume_ml"],
        **{f"{lobe['name'].replace(' ', '_')}_ml": lobe["volume_ml"] for lobe in anatomy.get("lobes", ())},
        **({"segments_found": len(anatomy["segments"])} if anatomy else {}),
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
