import json

import numpy as np
import pydicom
import pytest

from hilum.core.errors import InputError, UsageError
from hilum.core.outcome import CaseResult, Outcome
from hilum.core.volume import Geometry, Volume
from hilum.formats.dicom.ct_series import write_ct_series
from hilum.formats.identity import describe_source
from hilum.formats.volumes import write_nifti
from hilum.reports.summary import add_to_summary
from hilum.workflows.ct.cases import find_cases

PLACES = {"A 01/2020/ct": "0071", "B:2/2020/ct": "0072", "B:2/2021/ct": "0072"}


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    folder, grid = tmp_path_factory.mktemp("export"), Geometry.axial((10, 8, 8), (2, 1, 1))
    for number, (place, patient) in enumerate(PLACES.items()):
        volume = Volume(np.full(grid.shape, -100 * number, np.int16), grid)
        write_ct_series(volume, folder / place, PatientID=patient, StudyInstanceUID=f"1.2.{number}")
    write_nifti(volume, folder / "c.nii.gz")
    return folder


def named(export, table=None, output=None):
    cases = {study.study_uid: study.case for study in find_cases(export, output, case_names=table)}
    return [cases[uid] for uid in ("1.2.0", "1.2.1", "1.2.2", "")]


def table(tmp_path, text):
    (tmp_path / "ids.csv").write_text(text)
    return tmp_path / "ids.csv"


def test_names_come_from_folders_only_on_request(export):
    assert all(name.startswith("case-") for name in named(export))
    assert named(export, "folders") == ["A 01", "B_2_2020", "B_2_2021", "c"]


def test_each_row_names_a_study_by_whichever_key_it_has(export, tmp_path, capsys):
    series = pydicom.dcmread(next((export / "B:2/2020/ct").iterdir())).SeriesInstanceUID
    text = "Our cohort\nName;Study ID;Patient ID;Series UID;Folder\n"
    text += f"Dupont;S1;71;;\nX;S2;72;{series};\n\nX;S3;;;b:2\\2021\\\n"
    assert named(export, table(tmp_path, text)) == ["S1", "S2", "S3", named(export)[3]]
    assert "does not list 1 of the 4" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("study_id,patient_id\nS,0072", "line 2: S would name several"),
        ("study_id,study_uid\nS,1.2.0\ns,1.2.1", "would name several"),
        ("study_id,study_uid\nS,1.2.0\nT,1.2.0", "lines 2 and 3"),
        ("study_id,study_uid\n../up,1.2.0", "line 2: an id"),
        ("study_id,study_uid\nsummary.csv,1.2.0", "line 2: an id"),
        ("study_id,study_uid\nS,9.9", "lists none"),
        ("study_id,age\nS,71", "needs a column"),
    ],
)
def test_a_table_that_could_misname_is_refused(export, tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        named(export, table(tmp_path, text))


def test_a_scan_keeps_its_one_folder(export, tmp_path):
    out = tmp_path / "out"
    (study,) = find_cases(export / "A 01", None)
    (out / "S1").mkdir(parents=True)
    (out / "S1" / "report.json").write_text(json.dumps({"series_uid": study.series_uid} | describe_source(study)))
    add_to_summary(out, Outcome([CaseResult("S1", facts={"study_uid": "1.2.0", "path": ""})]))
    assert named(export, None, out)[0] == named(export, "folders", out)[0] == "S1"
    with pytest.raises(UsageError, match="under the name S1"):
        named(export, table(tmp_path, "study_id,study_uid\nS9,1.2.0"), out)
    with pytest.raises(UsageError, match="another scan's results"):
        named(export, table(tmp_path, "study_id,study_uid\nS1,1.2.1"), out)
