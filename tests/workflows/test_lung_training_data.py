import numpy as np
import pytest

from hilum.formats.dicom.ct_series import write_ct_series
from hilum.formats.volumes import write_nifti
from hilum.synthetic.ct.phantom import make_phantom
from hilum.workflows.training.ct.lung_data import LungTrainingData, PreparedScan

SPACING_MM = 8.0


@pytest.fixture(scope="module")
def coarse():
    return make_phantom((SPACING_MM,) * 3)


@pytest.mark.parametrize("as_dicom", [True, False])
def test_all_studies_of_a_patient_are_held_out_together(coarse, tmp_path, monkeypatch, as_dicom):
    monkeypatch.setattr(PreparedScan, "survey", lambda scan: scan)
    for patient, visit in np.ndindex(4, 2):
        ct = coarse.ct.with_array(coarse.ct.array.clip(None, 100 + patient))  # The highest value marks the patient.
        folder = tmp_path / "in" / (f"{patient}{visit}" if as_dicom else f"sub-0{patient}_ses-{visit}")
        write_nifti(coarse.lungs, folder / "lungs.nii.gz")
        if as_dicom:
            write_ct_series(ct, folder, PatientID=f"MRN773{patient}")
        else:
            write_nifti(ct, folder / "ct.nii")
    for source in ("in", "cache"):
        data = LungTrainingData(tmp_path / source, tmp_path / "cache", SPACING_MM, validation_share=0.4)
        held_out = [int(batch["image"].max()) for batch in data.validation]
        assert (len(held_out), len(set(held_out)), len(data.chests)) == (4, 2, 4)
        assert {scan.hounsfield.max() for scan in data.chests}.isdisjoint(held_out)
        assert all(scan.patient.startswith("case-") for scan in data.chests)


def test_prepared_scans_that_name_no_patient_are_each_their_own(coarse, tmp_path):
    scan = PreparedScan.from_volume(coarse.ct, coarse.lungs.array > 0, SPACING_MM, by_rule=False)
    stored = {"hounsfield": scan.hounsfield, "lung": scan.lung, "spacing_mm": SPACING_MM, "by_rule": False}
    for number in range(4):
        np.savez(tmp_path / f"case-{number}-0.prepared.npz", format_version=1, **stored)
    data = LungTrainingData(tmp_path, tmp_path / "cache", SPACING_MM)
    assert (len(data.validation), len(data.chests)) == (1, 3)
