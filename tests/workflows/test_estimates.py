"""No output passes an estimate off as seen. On 5 mm slices, S6 and the groups of segments are estimated."""

import csv
import json

import highdicom as hd
import pydicom

from hilum.core.anatomy import Findings, Lobe, rounded_ml
from hilum.core.specs import validate
from hilum.formats.dicom.ct_series import write_ct_series
from hilum.formats.volumes import write_nifti
from hilum.synthetic.ct.phantom import make_phantom


def test_every_output_says_what_is_estimated_and_what_is_given(tmp_path, hilum):
    phantom = make_phantom((5.0, 2.5, 2.5))
    write_ct_series(phantom.ct, tmp_path / "ct")
    write_nifti(phantom.lobes, tmp_path / "lobes.nii.gz")
    options = "--rtstruct", "--lobes", tmp_path / "lobes.nii.gz", "--dicom-structures", "all"
    status, output = hilum("lung", tmp_path / "ct", "-o", tmp_path / "out", *options)
    assert status == 0, output
    (row,) = csv.DictReader((tmp_path / "out" / "summary.csv").read_text().splitlines())
    folder = tmp_path / "out" / row["case"]
    report = json.loads((folder / "report.json").read_text())
    validate(report, "lung_report")

    anatomy = report["anatomy"]
    assert {(lobe["known"], lobe["border_error_mm"]) for lobe in anatomy["lobes"]} == {("given", None)}
    assert [(one["name"], one["known"], one["bronchus"]) for one in anatomy["segments"]] == [
        (f"{side} S6", "estimated", "not determined") for side in ("right", "left")
    ]
    assert len(anatomy["segment_groups"]) == 4
    assert (row["segments_found"], row["segments_estimated"]) == ("2", "2")
    assert "Estimated: right S6, left S6, right basal segments," in row["reason"]
    assert "Without segments: right upper lobe, right middle lobe." in row["reason"]

    title = "Right S6 (superior), estimated"
    segments = {one.SegmentLabel: one for one in pydicom.dcmread(folder / "segmentation.dcm").SegmentSequence}
    assert segments[title].SegmentDescription == "Estimated from the usual anatomy, not seen"
    assert "SegmentDescription" not in segments["Right lower lobe"]
    names = {one.ROIName for one in pydicom.dcmread(folder / "rtstruct.dcm").StructureSetROISequence}
    assert {"Right S6 est.", "Right basal est.", "L upper div est.", "Lingula est."} < names
    groups = hd.sr.srread(folder / "measurements.dcm").content.get_volumetric_roi_measurement_groups()
    (group,) = (one for one in groups if one.tracking_identifier == title)
    volume_ml = rounded_ml(anatomy["segments"][0]["volume_ml"], anatomy["segments"][0]["border_error_mm"])
    assert group.get_measurements()[0].value == volume_ml
    page = (folder / "report.html").read_text()
    assert (page.count('<tr class="segment estimated">'), page.count('<tr class="lobe given">')) == (6, 5)


def test_absent_withheld_and_estimated_lobes_are_told_apart():
    findings = Findings(
        lobes=(Lobe("right lower lobe", 900, -850, 0, known="estimated"),),
        undetermined=dict.fromkeys(("right upper lobe", "left upper lobe", "left lower lobe"), "why"),
        absent_lobes=("right upper lobe",),
    )
    assert findings.cautions() == [
        "Absent: right upper lobe.",
        "Not given: left upper lobe, left lower lobe.",
        "Estimated: right lower lobe.",
    ]
