"""Writes the measurements of a SEG's segments as a TID 1500 report."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from highdicom import sr
from highdicom.coding_schemes import CodingSchemeIdentificationItem
from pydicom import Dataset, config, uid
from pydicom.sr.coding import Code as Concept

import hilum
from hilum.core.scan import CtScan
from hilum.core.specs import Code, Label
from hilum.formats.atomic import atomic_file
from hilum.formats.dicom import derived
from hilum.formats.dicom.reading import quiet_pydicom
from hilum.formats.dicom.segmentation import SIDES, TISSUE, Segmentation

Group = sr.VolumetricROIMeasurementsAndQualitativeEvaluations

_MILLIMETRE = Concept("mm", "UCUM", "millimeter")
QUANTITIES = {
    "volume_ml": (Concept("118565006", "SCT", "Volume"), Concept("ml", "UCUM", "milliliter")),
    "mean_hu": (Concept("112031", "DCM", "Attenuation Coefficient"), Concept("[hnsf'U]", "UCUM", "Hounsfield unit")),
    "below_950_percent": (
        Concept("LAA950", "99HILUM", "Share of volume below -950 HU"),
        Concept("%", "UCUM", "percent"),
    ),
    "long_axis_mm": (Concept("103339001", "SCT", "Long Axis"), _MILLIMETRE),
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
    own = derived.new_instance(source, uid.ComprehensiveSRStorage, "SR", segmentation.revision)
    series_uid, predecessor = derived.source_uid(source, "SeriesInstanceUID"), segmentation.revision.predecessor
    if predecessor:
        notes = ["This report and its segmentation replace Hilum's earlier ones for this study.", *notes]

    def instance(sop_class: str, series: str, sop_instance: str) -> Dataset:
        names = {"SOPClassUID": sop_class, "SeriesInstanceUID": series, "SOPInstanceUID": sop_instance}
        return derived.item(StudyInstanceUID=own.StudyInstanceUID, **names)

    seg = instance(uid.SegmentationStorage, segmentation.series_uid, segmentation.sop_instance_uid)
    images = [instance(one.sop_class_uid, series_uid, one.sop_instance_uid) for one in source.slices]
    images[0].update(derived.patient_and_study(source.header))
    with config.disable_value_validation(), quiet_pydicom():  # the source's UIDs are referenced as they are
        series = sr.SourceSeriesForSegmentation(series_uid)
        groups = [
            _group(
                label,
                sr.ReferencedSegment(seg.SOPClassUID, seg.SOPInstanceUID, number, source_series=series),
                measurements[label.name],
            )
            for number, label in enumerate(segmentation.labels, start=1)
            if label.name in measurements
        ]
        report = sr.ComprehensiveSR(
            evidence=[*images, seg],
            content=_content(groups[:1], ()),  # it copies and searches this, for a second if given all groups
            series_instance_uid=own.SeriesInstanceUID,
            series_number=own.SeriesNumber,
            sop_instance_uid=own.SOPInstanceUID,
            instance_number=own.InstanceNumber,
            is_complete=True,
            previous_versions=[instance(uid.ComprehensiveSRStorage, *predecessor)] if predecessor else None,
            coding_schemes=[CodingSchemeIdentificationItem("99HILUM", "Hilum")],
        )
        report.update(own)
        report.ContentSequence = _content(groups, notes)[0].ContentSequence
    with atomic_file(Path(path)) as draft, draft.open("wb") as stream:
        derived.write_instance(report, stream)


def _content(groups: Sequence[Group], notes: Sequence[str]) -> sr.MeasurementReport:
    device = sr.DeviceObserverIdentifyingAttributes(derived.IMPLEMENTATION_UID, name=f"Hilum {hilum.__version__}")
    observer = sr.ObserverContext(Concept("121007", "DCM", "Device"), device)
    context = sr.ObservationContext(observer_device_context=observer)
    content = sr.MeasurementReport(context, Concept("24627-2", "LN", "CT Chest"), groups)
    if notes:
        heading, comment = Concept("C0034375", "UMLS", "Qualitative Evaluations"), Concept("121106", "DCM", "Comment")
        container = sr.ContainerContentItem(heading, is_content_continuous=False, relationship_type="CONTAINS")
        container.ContentSequence = [sr.TextContentItem(comment, note, "CONTAINS") for note in notes]
        content[0].ContentSequence.append(container)
    return content


def _group(label: Label, segment: sr.ReferencedSegment, values: Mapping[str, float | None]) -> Group:
    side = SIDES.get(label.properties.get("laterality", ""))
    return Group(
        sr.TrackingIdentifier(derived.new_uid(), label.title),
        referenced_segment=segment,
        finding_sites=[sr.FindingSite(_concept(label.code or TISSUE), _concept(side) if side else None)],
        measurements=[
            _number(key, value) for key, value in values.items() if value is not None and math.isfinite(value)
        ],
    )


def _number(key: str, value: float) -> sr.Measurement:
    name, unit = QUANTITIES[key]
    derivation = Concept("373098007", "SCT", "Mean") if key == "mean_hu" else None
    return sr.Measurement(name, round(float(value), 3), unit, derivation=derivation)


def _concept(code: Code) -> Concept:
    return Concept(code.value, code.scheme, derived.short_text(code.meaning))
