import json

import pytest

from hilum.core.specs import load_labels
from hilum.formats.dicom.segmentation import write_segmentation
from hilum.formats.identity import describe_source, in_own_folder
from hilum.formats.studies import case_name, find_studies, read_scan

SHARED = {"SeriesInstanceUID": "1.2.3", "SOPInstanceUID": lambda index: f"1.2.3.{index}"}
OTHERS = [{"PatientID": "B"}, {"PatientID": ""}, {"PatientName": "Roe^Ann"}, {"PatientBirthDate": "19990101"}]


def read_facts(folder):
    return json.loads((folder / "report.json").read_text()) if (folder / "report.json").exists() else {}


@pytest.fixture
def run(make, tmp_path):
    """Files an export's studies as the lung job does, and returns their case names."""

    def file_studies(*series, with_likeness=True):
        folder = str(make.count)
        make.save(*series, folder=folder)
        cases = []
        for study in find_studies(make.root / folder):
            cases.append(in_own_folder(study, tmp_path / "out", read_facts).case)
            if study.series:
                facts = {"series_uid": study.series_uid, "scan": {"spacing_mm": [3, 2, 2]}}
                (tmp_path / "out" / cases[-1]).mkdir(parents=True, exist_ok=True)
                facts |= describe_source(study) if with_likeness else {}
                (tmp_path / "out" / cases[-1] / "report.json").write_text(json.dumps(facts))
        return cases

    return file_studies


@pytest.mark.parametrize("uids", [{}, SHARED])
@pytest.mark.parametrize("other", OTHERS)
@pytest.mark.parametrize("together_first", [True, False])
def test_two_patients_keep_their_folders_whether_they_come_apart_or_together(make, run, uids, other, together_first):
    first, second = make.series(**uids), make.series(**uids, **other, offset=200)
    cases = sorted(run(first, second) if together_first else run(first) + run(second))
    assert len(set(cases)) == 2
    assert sorted(run(second, first)) == sorted(run(second) + run(first)) == cases


@pytest.mark.parametrize("other", OTHERS)
def test_two_patients_that_share_every_uid_are_not_mixed(make, other):
    make.save(make.series(**SHARED), make.series(range(0, 30, 2), **SHARED, **other, offset=200))
    assert sorted(make.error(read_scan(study).volume) for study in find_studies(make.root)) == [0, 200]


def test_the_same_images_under_two_patients_in_one_export_are_two_cases(make, run):
    both = make.series(**SHARED), make.series(**SHARED, PatientID="B")
    assert len(set(cases := run(*both))) == 2
    assert sorted(run(*both[::-1])) == sorted(cases)


def test_a_name_spelt_or_left_out_by_one_series_makes_no_second_patient(make):
    make.save(make.series(), make.series(PatientName="QUIMBY^ZELDA^^"), make.series(PatientBirthDate=""))
    assert len(make.study_of().verdicts) == 3


def test_a_study_stays_one_case_however_it_is_exported_again(make, run):
    (case,) = run(make.series(**SHARED))
    assert run(make.series(**SHARED, offset=3)[:-3]) == [case]
    assert run(make.series(**SHARED, PatientID="corrected")) == [case]
    assert run(make.series(range(40), PatientID="corrected")) == [case]


def test_a_refused_patient_does_not_take_anothers_row(make, run):
    assert run(make.series()) != run(make.series(range(3), PatientID="B"))


def test_the_likeness_cannot_confirm_a_guess_at_the_patient(make):
    make.save(make.series(StudyInstanceUID="1.1"), make.series(StudyInstanceUID="1.2", FrameOfReferenceUID="1.9"))
    assert len({describe_source(study)["likeness"]["check"] for study in find_studies(make.root)}) == 2


def test_a_folder_without_a_likeness_is_known_by_its_series(make, run):
    usual = [case_name(make.study["StudyInstanceUID"])]
    assert run(make.series(**SHARED), with_likeness=False) == usual
    assert run(make.series(PatientID="B")) != usual
    assert run(make.series(**SHARED, PatientID="C", spacing=(1, 1))) != usual
    assert run(make.series(**SHARED)) == usual


def test_a_folder_without_a_likeness_is_known_by_the_patient_in_its_segmentation(make, run, tmp_path):
    (case,) = run(make.series(**SHARED), with_likeness=False)
    scan = make.scan_of()
    lungs = scan.volume.with_array((scan.volume.array > 0).astype("u1"))
    write_segmentation(scan, [(lungs, load_labels("lungs"))], tmp_path / "out" / case / "segmentation.dcm")
    assert run(make.series(**SHARED, PatientID="B", offset=200)) != [case]
    assert run(make.series(range(40))) == [case]
