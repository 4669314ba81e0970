import json
import os
import pickle
import re
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from pydicom import Dataset, uid
from pydicom.fileset import FileSet

from hilum.core.errors import InputError, RefusedError
from hilum.formats import export
from hilum.formats.dicom import headers
from hilum.formats.studies import find_studies, read_only_scan, read_scan
from hilum.formats.volumes import write_nifti

PATIENT = ("Quimby", "Zelda", "MRN7731", "19540312", "1954-03-12")


def zipped(folder, path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in folder.rglob("*"):
            archive.write(file, file.relative_to(folder))
    return path


def test_clutter_changes_nothing(make):
    paths = make.save(make.series(), folder="Quimby Zelda/胸部 CT/$1 [a]")
    folder = paths[0].parent
    clean = find_studies(make.root)[0]
    (folder / f"._{paths[0].name}.dcm").write_bytes(b"\0\5\26\7")
    (folder / "report.pdf").write_bytes(b"%PDF-1.4")
    (folder / "viewer.exe").write_bytes(b"\x08\0" + np.random.default_rng(0).bytes(5000))
    (folder / "empty").touch()
    (folder / "loop").symlink_to(make.root)
    os.mkfifo(folder / "pipe")
    capture = {"SOPClassUID": uid.SecondaryCaptureImageStorage, "ImagePositionPatient": None}
    dose = make.series([0], SOPClassUID=uid.XRayRadiationDoseSRStorage, Modality="SR", Rows=None)
    del dose[0].PixelData
    study = make.study_of(make.series([0], **capture), dose)
    assert (study.case, study.fingerprint, study.notes) == (clean.case, clean.fingerprint, ())
    assert make.error(read_scan(pickle.loads(pickle.dumps(study))).volume) == 0


@pytest.mark.parametrize("implicit", [True, False])
def test_files_without_preamble_or_meta(make, implicit):
    make.root.mkdir()
    for index, dataset in enumerate(make.series()):
        Dataset(dict(dataset.items())).save_as(make.root / str(index), implicit_vr=implicit, little_endian=True)
    assert make.error(make.scan_of().volume) == 0


def test_dicomdir(make):
    file_set = FileSet()
    for dataset in make.series(StudyDate="20200101", StudyTime="1200", StudyID="1", SeriesNumber=1):
        file_set.add(dataset)
    file_set.write(make.root)
    assert make.error(read_only_scan(make.root / "DICOMDIR").volume) == 0
    assert len(find_studies(make.root)) == 1


def test_zip_files_are_read_in_place(make, tmp_path):
    slices = make.series(shape=(8, 9))
    case = make.study_of(slices).case
    write_nifti(make.scan_of().volume, make.root / "ct.nii.gz")
    path = zipped(make.root, tmp_path / "Export.ZIP")
    shutil.rmtree(make.root)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("../escaped.nii", b"nothing")
    dicom, escaped, volume = find_studies(tmp_path)
    assert dicom.case == case
    assert make.error(read_scan(dicom).volume) == make.error(read_scan(volume).volume) == 0
    assert str(escaped.problem).endswith(".nii: is truncated or corrupt")
    assert list(tmp_path.iterdir()) == [path]


def test_a_changed_byte_in_a_zip_member_is_noticed(make, tmp_path):
    slices = make.series(shape=(80, 90))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for path in make.save(slices):
            archive.write(path, path.name)
    data = (tmp_path / "a.zip").read_bytes()
    (tmp_path / "a.zip").write_bytes(data.replace(slices[3].PixelData, slices[4].PixelData))
    with pytest.raises(InputError, match="corrupt"):
        read_only_scan(tmp_path / "a.zip")


def test_bad_zip_files_are_named(make, tmp_path, monkeypatch):
    make.save(make.series())
    path = zipped(make.root, tmp_path / "export.zip")
    (tmp_path / "export2.zip").write_bytes(path.read_bytes()[:2000])
    assert "export2.zip is truncated or corrupt" in str(find_studies(tmp_path / "export2.zip")[0].problem)
    monkeypatch.setattr(export, "MAX_UNZIPPED_BYTES", 1000)
    assert "export.zip unzips to more than" in str(find_studies(path)[0].problem)


def test_limits(make, monkeypatch):
    slices = make.series([0], shape=(500, 500))
    slices[0].file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    make.save(slices, make.series(range(3)))
    monkeypatch.setattr(headers, "MAX_MEMBER_BYTES", 100_000)
    assert any("inflates to more than" in str(study.problem) for study in find_studies(make.root))
    monkeypatch.setattr(export, "MAX_FILES", 3)
    with pytest.raises(InputError, match="more than the limit of 3 files"):
        find_studies(make.root)


def test_many_patients_in_one_folder(make):
    make.save(make.series(), make.series(PatientID="OTHER", offset=9), make.series(StudyInstanceUID="1.2.9", offset=5))
    make.save(make.series(StudyInstanceUID="1.2.8", Modality="MR", SOPClassUID=uid.MRImageStorage))
    studies = find_studies(make.root)
    assert len({study.case for study in studies}) == 4
    assert sorted(make.error(read_scan(study).volume) for study in studies if study.series) == [0, 5, 9]
    with pytest.raises(RefusedError, match="no usable CT series: MR, not CT"):
        read_scan(next(study for study in studies if not study.series))


@pytest.mark.parametrize("kept", [0, 140, 400, 520, 640])
def test_a_file_cut_within_its_header_is_named(make, kept):
    path = make.save(make.series())[5]
    path.with_suffix(".dcm").write_bytes(path.read_bytes()[:kept])
    path.unlink()
    scan = make.scan_of()
    assert path.name in scan.notes[0]
    assert len(scan.gaps) == 1


def test_damaged_headers_never_crash(make):
    path = make.save(make.series())[5]
    intact, random = path.read_bytes(), np.random.default_rng(0)
    for _ in range(60):
        data = np.frombuffer(intact, np.uint8).copy()
        data[random.integers(132, len(data) - 108, 3)] = random.integers(0, 256, 3)
        path.write_bytes(data.tobytes())
        outcomes = []
        for study in find_studies(make.root):
            try:
                outcomes.append(read_scan(study))
            except (InputError, RefusedError) as error:
                outcomes.append(error)
        assert outcomes


def test_an_intact_copy_replaces_a_truncated_one(make):
    slices = make.series()
    (path,) = make.save(slices[3:4], folder="a")
    path.write_bytes(path.read_bytes()[:-20])
    assert make.error(make.scan_of(slices).volume) == 0


def test_results_inside_the_input_are_not_input(make):
    volume = make.scan_of(make.series()).volume
    write_nifti(volume, make.root / "out/anything.nii")
    write_nifti(volume, make.root / "earlier/case-1/lungs.nii.gz")
    (make.root / "earlier/case-1/report.json").write_text("{}")
    assert len(find_studies(make.root, exclude=make.root / "out")) == 1
    assert len(find_studies(make.root, exclude=make.root)) == 2


def test_fingerprint_follows_the_files_and_case_does_not(make, tmp_path):
    slices = make.series()
    before = make.study_of(slices[:-1])
    assert before.fingerprint == find_studies(make.root)[0].fingerprint
    assert make.study_of(slices[-1:]).fingerprint != before.fingerprint
    assert find_studies(make.root.rename(tmp_path / "moved"))[0].case == before.case


def test_nothing_to_read(tmp_path):
    with pytest.raises(InputError, match="no DICOM, NIfTI"):
        find_studies(tmp_path)
    with pytest.raises(InputError, match="no such file"):
        find_studies(tmp_path / "absent")


@pytest.mark.parametrize("options", [(), ("--json",)])
def test_inspect_prints_no_patient_data(make, hilum, options):
    description = "QUIMBY zelda MRN7731 1954-03-12 \x1b[2J thin"
    folder = make.save(make.series(SeriesDescription=description), make.series([0]), folder="Quimby_Zelda")[0].parent
    (folder / "Zelda_Quimby_17.dcm").write_bytes(b"junk")
    (make.root / "MRN7731.dcm").write_bytes(b"junk")
    status, output = hilum("inspect", make.root, *options)
    assert status == 0
    assert not any(word.lower() in output.lower() for word in (*PATIENT, "\x1b"))
    for expected in ("***.dcm is not a DICOM file", "the only usable CT series", "a single slice", "thin"):
        assert expected in output
    assert "Quimby_Zelda/Zelda_Quimby_17.dcm" in hilum("inspect", make.root, "--paths", *options)[1]


@pytest.mark.parametrize(
    "stem", ["NUNEZ_JOSE_4", "nunez", "Nunjez.Jose", "NG004", "нуньес", "19540312", "4711", "CT7731"]
)
def test_no_spelling_of_a_patient_in_a_file_name_is_shown(make, hilum, stem):
    paths = make.save(make.series(PatientName="Núñez^José", PatientID="7731"), folder=stem)
    cut = paths[4].rename(paths[4].with_name(f"{stem}.dcm"))
    cut.write_bytes(cut.read_bytes()[:-20])
    for bad in (cut.with_suffix(".ima"), cut.with_suffix(".nii"), make.root / f"{stem}.zip"):
        bad.write_bytes(b"torn")
    studies = find_studies(make.root)
    with pytest.raises(InputError, match=r"\*\*\*.dcm \(image 5\) is truncated; `hilum inspect --paths`") as raised:
        read_scan(studies[0])
    told = repr([(study.path, study.notes, str(study.problem)) for study in studies]) + str(raised.value)
    assert stem not in re.sub(r"case-\w+|1\.2\.826[\d.]+", "", told + hilum("inspect", make.root)[1])
    listed = json.loads(hilum("inspect", make.root, "--paths", "--json")[1])["studies"]
    assert [study["usable"] for study in listed] == [False, False, False]
    assert listed[0]["unreadable"] == [f"{stem}/{stem}.ima", f"{stem}/{stem}.dcm"]
    assert (listed[1]["unreadable"], listed[2]["path"]) == ([f"{stem}.zip"], f"{stem}/{stem}.nii")


def test_a_volume_file_keeps_its_own_path_but_not_that_of_a_zip_file(make, tmp_path):
    write_nifti(make.scan_of(make.series()).volume, tmp_path / "in/site 1/a.nii")
    zipped(tmp_path / "in/site 1", tmp_path / "in/Quimby.zip")
    assert [study.path for study in find_studies(tmp_path / "in")] == ["***.zip/a.nii", "site 1/a.nii"]


def test_header_text_loses_the_name_as_a_keyboard_spells_it(make):
    tags = {"PatientName": "O'Müller^José-Łukasz", "SeriesDescription": "OMUELLER omuller JOSE Lukasz thin"}
    assert make.study_of(make.series(**tags)).series.tags.description == "*** *** *** *** thin"


def test_a_cause_is_given_once_however_many_files_have_it(make):
    for path in make.save(make.series()):
        path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match=r": IM\d+ is truncated \(also IM\d+, IM\d+, and 9 more\)$"):
        make.scan_of()


def test_inspect_loads_nothing_slow(make):
    make.save(make.series(SeriesNumber=3))
    command = [sys.executable, "-X", "importtime", "-m", "hilum", "inspect", make.root, "--json"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    (series,) = json.loads(result.stdout)["studies"][0]["series"]
    assert (series["number"], series["chosen"], series["images"], series["slice_step_mm"]) == (3, True, 12, 2)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert not imported & {"torch", "monai", "highdicom", "SimpleITK", "itk", "scipy.signal"}
