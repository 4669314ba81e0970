"""What `hilum inspect` says about an export."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hilum.core.scan import describe_gaps
from hilum.formats.dicom.choosing import Verdict, has_contrast
from hilum.formats.studies import Study

FORMAT_VERSION = 1


def describe_studies(studies: Sequence[Study], *, with_paths: bool = False) -> dict[str, Any]:
    """Every series with its verdict, as JSON. Files and folders may spell a patient, so they show only if asked for."""
    return {"format_version": FORMAT_VERSION, "studies": [_study(study, with_paths) for study in studies]}


def _study(study: Study, with_paths: bool) -> dict[str, Any]:
    reason = str(study.problem or (study.series.damaged if study.series else ""))
    facts: dict[str, Any] = {
        "case": study.case,
        "study_uid": study.study_uid or None,
        "path": (study.file.relative if with_paths else study.path.rpartition("/")[2]) if study.file else None,
        "usable": not reason,
        "reason": reason,
        "notes": list(study.notes),
        "series": [_series(verdict, verdict.series is study.series, with_paths) for verdict in study.verdicts],
    }
    if study.geometry:
        facts |= {"shape": study.geometry.shape[::-1], "spacing_mm": study.geometry.spacing[::-1].round(4).tolist()}
    if with_paths:
        damaged = (image.file for verdict in study.verdicts for image in verdict.series.images if image.damage)
        facts["unreadable"] = [file.relative for file in dict.fromkeys((*study.unreadable, *damaged))]
    return facts


def _series(verdict: Verdict, chosen: bool, with_paths: bool) -> dict[str, Any]:
    series, tags, layout = verdict.series, verdict.series.tags, verdict.series.layout
    notes = ((*layout.notes, describe_gaps(layout.gaps)) if layout and verdict.usable else ()) + (
        () if chosen else (series.damaged,)
    )
    facts = {
        "series": series.name,
        "series_uid": tags.series_uid,
        "number": tags.number,
        "part": series.part,
        "modality": tags.modality,
        "description": tags.description,
        "images": len(series.images),
        "slice_thickness_mm": tags.thickness,
        "slice_step_mm": layout.step_mm if layout else None,
        "length_mm": round(layout.geometry.shape[0] * layout.geometry.spacing[0], 1) if layout else None,
        "kernel": tags.kernel,
        "contrast": has_contrast(tags),
        "chosen": chosen,
        "reason": verdict.reason,
        "notes": [note for note in notes if note],
    }
    if with_paths:
        facts["folders"] = sorted({image.file.folder or "." for image in series.images})
        facts["image_numbers"] = {image.file.relative: image.instance for image in series.images}
    return facts


def as_table(description: dict[str, Any]) -> list[str]:
    """The same as lines of text: a heading for each study, then a row for each series."""
    lines = []
    for study in description["studies"]:
        size = " x ".join(map(str, study.get("shape", ())))
        lines.append("  ".join(filter(None, [study["case"], study["study_uid"], study["path"], size])))
        if study["series"]:
            header = ["", "No.", "Type", "Images", "Thick", "Step", "Length", "Kernel", "Description", "Verdict", "UID"]
            rows = [header, *map(_row, study["series"])]
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            lines += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        remarks = [f"refused: {study['reason']}"] if study["reason"] else []
        remarks += study["notes"] + [f"unreadable: {path}" for path in study.get("unreadable", ())]
        for series in study["series"]:
            places = [f"in {folder}" for folder in series.get("folders", ())]
            remarks += [f"series {_number(series)}: {remark}" for remark in series["notes"] + places]
        lines += [*(f"   {remark}" for remark in remarks), ""]
    usable = sum(study["usable"] for study in description["studies"])
    return [
        *lines,
        f"{usable} of {len(description['studies'])} can be read, going by the headers. Lengths are in millimetres.",
    ]


def _number(series: dict[str, Any]) -> str:
    return "/".join(str(value) for value in (series["number"], series["part"]) if value is not None)


def _row(series: dict[str, Any]) -> list[str]:
    lengths = (series[key] for key in ("slice_thickness_mm", "slice_step_mm", "length_mm"))
    return [
        "*" if series["chosen"] else "",
        _number(series),
        series["modality"],
        str(series["images"]),
        *("" if length is None else f"{length:.4g}" for length in lengths),
        series["kernel"],
        series["description"],
        f"{'chosen: ' if series['chosen'] else ''}{series['reason']}",
        series["series"],
    ]
