"""What is known about a finished study: its report.json and its row of summary.csv."""

from pathlib import Path
from typing import Any

from hilum.chest.lungs.densitometry import emphysema_comparability, measure_lungs
from hilum.core.errors import InputError
from hilum.core.outcome import CaseResult
from hilum.core.scan import SIDES, CtScan, LungMask
from hilum.core.specs import load_labels, read_json
from hilum.formats.identity import describe_source
from hilum.formats.studies import Study
from hilum.reports.page import plain, versions
from hilum.runtime.weights import Card
from hilum.workflows.cohort.case_folder import CaseFolder

FORMAT_VERSION = 1
_LOBE_FIGURES = {"ml": "volume_ml", "mean_hu": "mean_hu", "below_950_percent": "emphysema_percent"}


def _lobe_column(lobe: str, ending: str) -> str:
    return f"{lobe.replace(' ', '_')}_{ending}"


COLUMNS = (
    *("coverage", "right_lung_ml", "left_lung_ml", "total_ml", "mean_hu", "below_950_percent", "below_950_comparable"),
    *("axis_agreement", "kernel", "slice_step_mm", "contrast", "weights_sha256"),
    *(_lobe_column(lobe.name, ending) for ending in _LOBE_FIGURES for lobe in load_labels("lobes")),
    *("fissure_seen_percent", "segments_found", "nodules_measured", "largest_nodule_mm", "left_out"),
)
"""Every row of summary.csv has them all, whatever the scan and the options."""


def describe_lungs(study: Study, scan: CtScan, mask: LungMask, card: Card) -> dict[str, Any]:
    """The content of report.json, as far as the lungs go."""
    geometry = scan.volume.geometry
    facts = {
        **versions(FORMAT_VERSION),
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
        "weights": {"sha256": card.sha256, "terms": card.terms},
    }
    return dict(plain(facts | describe_source(study)))


def earlier_facts(folder: Path) -> dict[str, Any]:
    """The report.json that an earlier run left; empty if there is none."""
    try:
        facts = read_json(folder / "report.json")
    except InputError:
        return {}
    return facts if isinstance(facts, dict) else {}


def case_result(facts: dict[str, Any], folder: CaseFolder, *, skipped: bool = False) -> CaseResult:
    """A finished study, with its row of summary.csv."""
    lungs, scan = facts["lungs"], facts["scan"]
    words = {True: "yes", False: "no", None: "unknown"}
    row = {
        **dict.fromkeys(COLUMNS),
        "series_uid": facts["series_uid"],
        "coverage": "whole" if facts["coverage"]["whole"] else "partial",
        **{f"{side}_lung_ml": lungs[side]["volume_ml"] for side in SIDES if side in lungs},
        "total_ml": lungs["both"]["volume_ml"],
        "mean_hu": lungs["both"]["mean_hu"],
        "below_950_percent": lungs["both"]["band_percent"]["below -950 HU"],
        "below_950_comparable": words[facts["emphysema_index"]["comparable"]],
        "axis_agreement": min(facts["agreement"].values(), default=None),
        "kernel": scan["kernel"],
        "slice_step_mm": scan["slice_step_mm"],
        "contrast": words[scan["contrast"]],
        "weights_sha256": facts["weights"]["sha256"],
        **(_anatomy_columns(facts["anatomy"]) if "anatomy" in facts else {}),
    }
    reason = " ".join([*facts["notes"], *folder.notes])
    return CaseResult(folder.path.name, reason=reason, folder=folder.path, facts=row, skipped=skipped)


def _anatomy_columns(anatomy: dict[str, Any]) -> dict[str, Any]:
    nodules = anatomy["nodules"]
    left_out = {name: reason for name, reason in anatomy["left_out"].items() if name != "nodules"}
    return {
        **{
            _lobe_column(lobe["name"], ending): lobe[key]
            for lobe in anatomy["lobes"]
            for ending, key in _LOBE_FIGURES.items()
        },
        "fissure_seen_percent": min((fissure["seen_percent"] for fissure in anatomy["fissures"]), default=None),
        "segments_found": len(anatomy["segments"]),
        "nodules_measured": len(nodules) or None,
        "largest_nodule_mm": max((nodule["diameter_mm"] for nodule in nodules), default=None),
        "left_out": " ".join(f"{name.capitalize()}: {reason}." for name, reason in left_out.items()),
    }
