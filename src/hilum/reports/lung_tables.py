"""From chest CTs' report.json to their tables: rows of summary.csv, structures.csv, and dictionary.csv for both."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from hilum.core.chest.opacities import BOTH_LUNGS, Extent
from hilum.core.specs import load_labels, load_spec
from hilum.formats.tables.derived import write_derived_tables
from hilum.reports.summary import SUMMARY, Row

STRUCTURES, DICTIONARY = "structures.csv", "dictionary.csv"
FIGURES = {
    "total_ml": "Lungs, ml",
    "mean_hu": "Mean HU",
    "opacity_percent": "Opacity, %",
    "severity_score": "Severity score",
    "below_950_percent": "Below -950 HU, %",
    "percentile_15_hu": "Perc15, HU",
    "pi10_mm": "Pi10, mm",
    "fissure_seen_percent": "Least fissure, % seen",
    "noise_hu": "Noise, HU",
    "axis_agreement": "Agreement of the axes",
}
"""The columns of summary.csv that cohort.html shows, and their titles."""

_LOBES = load_labels("lobes")
_WORDS = {True: "yes", False: "no", None: "unknown"}
_NOT_FROM_THE_REPORT = ("case", "status", "reason", "study_uid", "series_uid", "path", "decision", "newer_results")
Report = Mapping[str, Any]


def lobe_column(lobe: str, ending: str) -> str:
    return f"{lobe.replace(' ', '_')}_{ending}"


def dictionary(table: str) -> dict[str, tuple[str, str]]:
    """The unit and the meaning of each column, in their order."""
    return {
        column.replace("<lobe>_", lobe_column(lobe, "")): (unit, meaning.replace("<lobe>", lobe))
        for column, (unit, meaning) in load_spec("tables/lung")[table].items()
        for lobe in ([lobe.name for lobe in _LOBES] if "<lobe>" in column else [""])
    }


COLUMNS = tuple(column for column in dictionary(SUMMARY) if column not in _NOT_FROM_THE_REPORT)
"""Every row of summary.csv has them all, whatever the scan and the options."""


def summary_row(report: Report) -> Row:
    scan, anatomy = report["scan"], report.get("anatomy")
    structures = {row["structure"]: row for row in structure_rows(report)}
    row = structures[BOTH_LUNGS] | {
        "total_ml": structures[BOTH_LUNGS]["volume_ml"],
        "axis_agreement": min(report["agreement"].values(), default=None),
        **{key: scan.get(key) for key in ("kernel", "slice_step_mm", "noise_hu")},
        "contrast": _WORDS[scan["contrast"]],
        "weights_sha256": report["weights"]["sha256"],
        "pi10_mm": structures.get("airways", {}).get("pi10_mm"),
    }
    for name, one in structures.items():
        row |= {lobe_column(name, key.removeprefix("volume_")): value for key, value in one.items()}
    if anatomy:
        nodules, left_out = anatomy["nodules"], anatomy["left_out"].items()
        largest: Row = max(nodules, key=lambda nodule: nodule["diameter_mm"], default={})
        for kind, one in (("nodule", largest), ("candidate", structures.get("candidate 1", {}))):
            row |= {f"{kind}_{key}": value for key, value in one.items()}
        row |= {
            "fissure_seen_percent": min((fissure["seen_percent"] for fissure in anatomy["fissures"]), default=None),
            "segments_found": len(anatomy["segments"]),
            "segments_estimated": sum(segment.get("known") == "estimated" for segment in anatomy["segments"]),
            "nodules_measured": len(nodules) or None,
            "largest_nodule_mm": largest.get("diameter_mm"),
            "diffuse_marks": _WORDS[anatomy["search"]["diffuse"]] if anatomy.get("search") else None,
            "candidates": len(anatomy["candidates"]) if anatomy.get("search") else None,
            "left_out": " ".join(
                f"{name.capitalize()}: {reason}." for name, reason in left_out if name not in ("nodules", "opacities")
            ),
        }
    return {"series_uid": report["series_uid"]} | {column: row.get(column) for column in COLUMNS}


def structure_rows(report: Report) -> Iterator[Row]:
    """One for each structure, with all that the report says of it. A report of 0.2.0 says less."""
    anatomy = report.get("anatomy", {})
    shared = {
        "coverage": "whole" if report["coverage"]["whole"] else "partial",
        "below_950_comparable": _WORDS[report["emphysema_index"]["comparable"]],
    }
    for name, kind, figures in _structures(report):
        row = shared | dict(figures) | {"structure": name, "kind": kind}
        if "emphysema_percent" in row:
            row["below_950_percent"] = row["emphysema_percent"]
        if extent := anatomy.get("opacities", {}).get(name):
            points = {"lungs": anatomy.get("severity_score"), "lobe": Extent(**extent).score}.get(kind)
            row |= extent | {"opacity_percent": extent["percent"], "severity_score": points}
        yield row


def write_lung_tables(folder: Path, reports: Iterable[tuple[str, Report]]) -> list[str]:
    """Writes structures.csv from the reports, by case, and dictionary.csv. Returns what the user should hear."""
    rows = [row | {"case": case} for case, report in reports if "lungs" in report for row in structure_rows(report)]
    entries = [
        {"table": table, "column": column, "unit": unit, "meaning": meaning}
        for table in (SUMMARY, STRUCTURES)
        for column, (unit, meaning) in dictionary(table).items()
    ]
    return write_derived_tables(
        folder, {STRUCTURES: (list(dictionary(STRUCTURES)), rows), DICTIONARY: (list(entries[0]), entries)}
    )


def _structures(report: Report) -> Iterator[tuple[str, str, Mapping[str, Any]]]:
    for side, lung in sorted(report["lungs"].items(), key=lambda item: item[0] != "both"):
        figures = lung | {"below_950_percent": lung["band_percent"]["below -950 HU"]}
        yield (BOTH_LUNGS, "lungs", figures) if side == "both" else (f"{side} lung", "lung", figures)
    if not (anatomy := report.get("anatomy")):
        return
    for lobe in anatomy["lobes"]:
        yield lobe["name"], "lobe", lobe | {"within": f"{_LOBES[lobe['name']].properties['laterality']} lung"}
    for key, kind in (("segments", "segment"), ("segment_groups", "segment group"), ("fissures", "fissure")):
        yield from ((one["name"], kind, one | {"within": one.get("lobe")}) for one in anatomy.get(key, ()))
    if anatomy["airway_branches"]:
        walls = anatomy.get("airway_walls", {})
        figures = {"branches": anatomy["airway_branches"], "length_mm": anatomy["airway_length_mm"]}
        yield "airways", "airways", figures | {key if key == "pi10_mm" else f"wall_{key}": walls[key] for key in walls}
    for kind, volume_ml in anatomy["vessel_ml"].items():
        yield load_labels("vessels").structure.kinds[kind].lower(), "vessels", {"volume_ml": volume_ml}
    for key, kind in (("nodules", "nodule"), ("candidates", "candidate")):
        for count, one in enumerate(anatomy.get(key, ()), start=1):
            place = dict(zip(("x_mm", "y_mm", "z_mm"), one["centre"], strict=True))
            within = one["segment"] or one["lobe"] or one["lung"]
            yield one.get("name", f"{kind} {count}"), kind, one | place | {"within": within}
