"""Writes the measurements of a SEG's segments as a TID 1500 report."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydicom import Dataset, uid

import hilum
from hilum.core.scan import CtScan
from hilum.core.specs import Code, Label
from hilum.formats.atomic import atomic_file
from hilum.formats.dicom import derived
from hilum.formats.dicom.derived import coded, decimals, item
from hilum.formats.dicom.segmentation import SIDES, TISSUE, Segmentation

_ENGLISH = Code("en", "English", "RFC5646")
_MILLIMETRE = Code("mm", "millimeter", "UCUM")
QUANTITIES = {
    "volume_ml": (Code("118565006", "Volume"), Code("ml", "milliliter", "UCUM")),
    "mean_hu": (Code("112031", "Attenuation Coefficient", "DCM"), Code("[hnsf'U]", "Hounsfield unit", "UCUM")),
    "below_950_percent": (Code("LAA950", "Share of volume below -950 HU", "99HILUM"), Code("%", "percent", "UCUM")),
    "long_axis_mm": (Code("103339001", "Long Axis"), _MILLIMETRE),
    "diameter_mm": (Code("81827009", "Diameter"), _MILLIMETRE),
}
"""What can be reported of a segment: the concept and its unit."""


def write_measurements(
    scan: CtScan,
    segmentation: Segmentation,
    measurements: Mapping[str, Mapping[str, float | None]],
    path: str | Path,
    *,
    notes: Sequence[str] = (),
) -> None:
    """Writes an unverified, preliminary report with one group for each measured segment.

    Args:
        scan: Read from DICOM.
        segmentation: What `write_segmentation` returned.
        measurements: By label name, then by a key of `QUANTITIES`. None is left out.
        path: The file, which appears whole or not at all.
        notes: Cautions for the reader.
    """
    source = derived.source_of(scan)
    series_uid = derived.source_uid(source, "SeriesInstanceUID")
    dataset = derived.new_instance(source, uid.ComprehensiveSRStorage, "SR", segmentation.revision)
    seg = {"ReferencedSOPClassUID": uid.SegmentationStorage, "ReferencedSOPInstanceUID": segmentation.sop_instance_uid}
    groups = [
        _group(label, item(**seg, ReferencedSegmentNumber=number), series_uid, measurements[label.name])
        for number, label in enumerate(segmentation.labels, start=1)
        if label.name in measurements
    ]
    evidence = [
        item(SeriesInstanceUID=series_uid, ReferencedSOPSequence=derived.instance_references(source)),
        item(SeriesInstanceUID=segmentation.series_uid, ReferencedSOPSequence=[item(**seg)]),
    ]
    if predecessor := segmentation.revision.predecessor:
        notes = ["This report and its segmentation replace Hilum's earlier ones for this study.", *notes]
        report = item(ReferencedSOPClassUID=uid.ComprehensiveSRStorage, ReferencedSOPInstanceUID=predecessor[1])
        series = item(SeriesInstanceUID=predecessor[0], ReferencedSOPSequence=[report])
        dataset.PredecessorDocumentsSequence = [
            item(StudyInstanceUID=dataset.StudyInstanceUID, ReferencedSeriesSequence=[series])
        ]
    comments = [_text("CONTAINS", _dcm("121106", "Comment"), note) for note in notes]
    content = [
        _code("HAS CONCEPT MOD", _dcm("121049", "Language of Content Item and Descendants"), _ENGLISH),
        _code("HAS OBS CONTEXT", _dcm("121005", "Observer Type"), _dcm("121007", "Device")),
        _node("HAS OBS CONTEXT", "UIDREF", _dcm("121012", "Device Observer UID"), UID=derived.IMPLEMENTATION_UID),
        _text("HAS OBS CONTEXT", _dcm("121013", "Device Observer Name"), f"Hilum {hilum.__version__}"),
        _code("HAS CONCEPT MOD", _dcm("121058", "Procedure reported"), Code("24627-2", "CT Chest", "LN")),
        _container(_dcm("126010", "Imaging Measurements"), groups),
        *([_container(Code("C0034375", "Qualitative Evaluations", "UMLS"), comments)] if notes else []),
    ]
    dataset.update(
        item(
            ContentDate=dataset.SeriesDate,
            ContentTime=dataset.SeriesTime,
            ReferencedPerformedProcedureStepSequence=[],
            PerformedProcedureCodeSequence=[],
            CodingSchemeIdentificationSequence=[item(CodingSchemeDesignator="99HILUM", CodingSchemeName="Hilum")],
            PreliminaryFlag="PRELIMINARY",
            CompletionFlag="COMPLETE",
            VerificationFlag="UNVERIFIED",
            CurrentRequestedProcedureEvidenceSequence=[
                item(StudyInstanceUID=dataset.StudyInstanceUID, ReferencedSeriesSequence=evidence)
            ],
            ValueType="CONTAINER",
            ConceptNameCodeSequence=[coded(_dcm("126000", "Imaging Measurement Report"))],
            ContinuityOfContent="SEPARATE",
            ContentTemplateSequence=_template("1500"),
            ContentSequence=content,
        )
    )
    with atomic_file(Path(path)) as draft, draft.open("wb") as stream:
        derived.write_instance(dataset, stream)


def _group(label: Label, segment: Dataset, series_uid: str, values: Mapping[str, float | None]) -> Dataset:
    """TID 1411, the measurements of one volume."""
    site = _code("HAS CONCEPT MOD", Code("363698007", "Finding Site"), label.code or TISSUE)
    if side := SIDES.get(label.properties.get("laterality", "")):
        site.ContentSequence = [_code("HAS CONCEPT MOD", Code("272741003", "Laterality"), side)]
    content = [
        _text("HAS OBS CONTEXT", _dcm("112039", "Tracking Identifier"), label.title),
        _node("HAS OBS CONTEXT", "UIDREF", _dcm("112040", "Tracking Unique Identifier"), UID=derived.new_uid()),
        _node("CONTAINS", "IMAGE", _dcm("121191", "Referenced Segment"), ReferencedSOPSequence=[segment]),
        _node("CONTAINS", "UIDREF", _dcm("121232", "Source series for segmentation"), UID=series_uid),
        site,
        *(_number(key, value) for key, value in values.items() if value is not None and math.isfinite(value)),
    ]
    group = _container(_dcm("125007", "Measurement Group"), content)
    group.ContentTemplateSequence = _template("1411")
    return group


def _number(key: str, value: float) -> Dataset:
    concept, unit = QUANTITIES[key]
    measured = item(NumericValue=decimals([round(value, 3)]), MeasurementUnitsCodeSequence=[coded(unit)])
    node = _node("CONTAINS", "NUM", concept, MeasuredValueSequence=[measured])
    if key.startswith("mean_"):
        node.ContentSequence = [_code("HAS CONCEPT MOD", _dcm("121401", "Derivation"), Code("373098007", "Mean"))]
    return node


def _dcm(value: str, meaning: str) -> Code:
    return Code(value, meaning, "DCM")


def _template(identifier: str) -> list[Dataset]:
    return [item(MappingResource="DCMR", TemplateIdentifier=identifier)]


def _node(relationship: str, kind: str, name: Code, **value: object) -> Dataset:
    return item(RelationshipType=relationship, ValueType=kind, ConceptNameCodeSequence=[coded(name)], **value)


def _code(relationship: str, name: Code, value: Code) -> Dataset:
    return _node(relationship, "CODE", name, ConceptCodeSequence=[coded(value)])


def _text(relationship: str, name: Code, value: str) -> Dataset:
    return _node(relationship, "TEXT", name, TextValue=value)


def _container(name: Code, content: list[Dataset]) -> Dataset:
    node = _node("CONTAINS", "CONTAINER", name, ContinuityOfContent="SEPARATE")
    if content:
        node.ContentSequence = content
    return node
