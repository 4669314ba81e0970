"""What is known about a finished study: its report.json and its row of summary.csv."""

from pathlib import Path
from typing import Any

import hilum
from hilum.chest.densitometry import emphysema_comparability, measure_lungs
from hilum.core.errors import InputError
from hilum.core.lung_mask import LungMask
from hilum.core.outcome import CaseResult
from hilum.core.scan import CtScan
from hilum.core.specs import read_json
from hilum.formats.studies import Study
from hilum.reports.page import plain
from hilum.runtime.weights import Card

FORMAT_VERSION = 1


def describe_lungs(study: Study, scan: CtScan, mask: LungMask, card: Card) -> dict[str, Any]:
    """The content of report.json, as far as the lungs go."""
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
        "weights": {"sha256": card.sha256, "terms": card.terms},
    }
    return dict(plain(facts))


def earlier_facts(folder: Path) -> dict[str, Any]:
    """The report.json that an earlier run left; empty if there is none."""
    try:
        facts = read_json(folder / "report.json")
    except InputError:
        return {}
    return facts if isinstance(facts, dict) else {}


def case_result(facts: dict[str, Any], folder: Path, *, skipped: bool = False) -> CaseResult:
    """A finished study, with its row of summary.csv."""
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
        "axis_agreement": min(facts["agreement"].values(), default=None),
        "kernel": scan["kernel"],
        "slice_step_mm": scan["slice_step_mm"],
        "contrast": words[scan["contrast"]],
        "weights_sha256": facts["weights"]["sha256"],
    }
    return CaseResult(facts["case"], reason=" ".join(facts["notes"]), folder=folder, facts=row, skipped=skipped)
