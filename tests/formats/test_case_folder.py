import json
import random

import pytest

from hilum.workflows.cohort.case_folder import MANIFEST, CaseFolder, file_names


def write(path, files, parts=None):
    folder = CaseFolder(path, lambda file: file.suffix == ".map")
    with folder.writing(parts) as draft:
        put(draft, files)
    return folder


def put(path, files):
    for name, text in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_text(text)


def contents(path):
    return {name: (path / name).read_text() for name in file_names(path) if name != MANIFEST}


@pytest.fixture
def case(tmp_path):
    write(tmp_path / "case", {"a.map": "1", "report.json": "1", "meshes/a.stl": "1"}, {"mask": "x", "meshes": "x"})
    return tmp_path / "case"


def test_a_rerun_replaces_its_own_files_and_leaves_the_users(case):
    put(case, {"notes/mine.txt": "mine"})
    folder = write(case, {"a.map": "2", "report.json": "2"}, {"mask": "y", "meshes": "y"})
    assert contents(case) == {"a.map": "2", "report.json": "2", "notes/mine.txt": "mine"}
    assert not folder.notes
    assert not (case / "meshes").exists()


def test_an_edited_map_keeps_its_name_and_other_edits_are_moved(case):
    put(case, {"a.map": "edited", "meshes/a.stl": "smoothed"})
    for run in "23":
        write(case, dict.fromkeys(("a.map", "report.json", "meshes/a.stl"), run), {"mask": run, "meshes": run})
    ours = dict.fromkeys(("uncorrected/a.map", "report.json", "meshes/a.stl"), "3")
    assert contents(case) == ours | {"a.map": "edited", "earlier/1/meshes/a.stl": "smoothed"}


def test_a_different_result_with_fewer_parts_keeps_the_whole_earlier_one(case):
    before = contents(case)
    assert CaseFolder(case).holds({"mask": "x"})
    assert not CaseFolder(case).holds({"mask": "y"})
    assert "earlier/1" in write(case, {"a.map": "2", "report.json": "2"}, {"mask": "y"}).notes[0]
    assert contents(case / "earlier" / "1") == before


def test_without_a_manifest_only_identical_files_are_replaced(tmp_path):
    report = json.dumps({"hilum_version": "0.2.0", "files": ["a.map", "b.map", "../outside"]})
    put(tmp_path, {"case/a.map": "same", "case/b.map": "edited?", "case/report.json": report, "outside": "mine"})
    write(tmp_path / "case", {"a.map": "same", "b.map": "new", "report.json": "new"})
    assert contents(tmp_path / "case" / "earlier" / "1") == {"b.map": "edited?", "report.json": report}
    assert (tmp_path / "outside").exists()


def test_a_failed_run_changes_nothing(case):
    before = contents(case.parent)
    with pytest.raises(OSError, match="full"), CaseFolder(case).writing() as draft:  # noqa: PT012
        put(draft, {"a.map": "half"})
        raise OSError("full")
    assert contents(case.parent) == before


@pytest.mark.parametrize("seed", range(20))
def test_no_order_of_runs_and_edits_loses_what_a_person_wrote(tmp_path, seed):
    choose, typed = random.Random(seed), {}
    names = ["a.map", "b.map", "report.json", "meshes/a.stl", "uncorrected/a.map", "earlier/1/a.map", MANIFEST]
    for step in range(15):
        if choose.random() < 0.5:
            name = choose.choice(names)
            if (tmp_path / name).exists():
                typed.pop((tmp_path / name).read_text(), None)  # They overwrote it themselves.
            put(tmp_path, {name: f"typed {step}"})
            typed |= {f"typed {step}": name} if name != MANIFEST else {}
        else:
            files = dict.fromkeys(choose.sample(names[:4], choose.randint(1, 4)), f"run {step}")
            folder = write(tmp_path, files, dict.fromkeys(choose.sample("abc", 2), str(step)))
            assert CaseFolder(tmp_path, lambda file: file.suffix == ".map").holds(folder.parts)
        assert typed.keys() <= set(contents(tmp_path).values())
