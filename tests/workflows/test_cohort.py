import csv
import os
import subprocess
import sys
import threading
from pathlib import Path

import dask
import pytest
from distributed import LocalCluster

from hilum.core.errors import InputError, RefusedError, UsageError
from hilum.formats.atomic import locked, scratch_folder
from hilum.workflows.bundle.recipe import Recipe

# Workers import the job by name, so it lies in a module of its own.
JOB = """
import os
from hilum.core.errors import RefusedError
from hilum.core.outcome import CaseResult
from hilum.workflows.cohort.case_folder import CaseFolder
from hilum.workflows.cohort.loop import CohortJob

class Job(CohortJob):
    figures = {"size": "Size"}

    def identify(self, item):
        return {"case": item}

    def process(self, item):
        if item == "refused":
            raise RefusedError("<b>no lungs</b>")
        if item == "buggy":
            {}["key"]
        if item == "huge":
            import torch
            torch.empty(2**50)
        marker = self.output_dir / "died-once"
        with CaseFolder(self.output_dir / item).writing() as draft:
            if item == "poison" or (item == "unlucky" and not marker.exists()):
                marker.touch()
                os._exit(9)
            (draft / "result").write_text(f"{os.getpid()} {id(self)}")
        return CaseResult(item, folder=self.output_dir / item, facts={"size": len(item)})
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    (tmp_path / "counting.py").write_text(JOB)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    monkeypatch.chdir(tmp_path)
    job = {"_target_": "counting.Job", "output_dir": "out"} | {k: f"@{k}" for k in ("dataset", "workers", "scheduler")}
    config = {"job": job, "workers": 1, "scheduler": None}
    return lambda *items, **options: Recipe(config | {"dataset": list(items)} | options).build_job().run()


def statuses():
    with open("out/summary.csv") as file:
        return [(row["case"], row["status"]) for row in csv.DictReader(file)]


def test_a_bad_input_costs_only_itself_and_comes_first_on_the_page(run):
    outcome = run("first", "refused", "buggy", "last")
    assert statuses() == [("first", "done"), ("refused", "refused"), ("buggy", "failed"), ("last", "done")]
    assert outcome.exit_status == 1
    with pytest.raises(RefusedError):
        outcome.raise_first_error()
    page = Path("out/cohort.html").read_text()
    assert page.index("no lungs") < page.index('"name": "first"')
    assert "<b>no lungs" not in page


def test_a_later_run_keeps_earlier_rows_and_the_users_files_but_no_drafts(run):
    run("a", "b")
    Path("out/a/notes.txt").write_text("mine")
    Path("out/.unfinished-0a0a0a0a-a").mkdir()
    assert run("a", "c").exit_status == 0
    assert statuses() == [("a", "done"), ("b", "done"), ("c", "done")]
    assert Path("out/a/notes.txt").read_text() == "mine"
    assert [path.name for path in Path("out").glob(".*")] == [".summary.json"]


@pytest.mark.parametrize("separator", ",;\t")
def test_rows_outlive_a_spreadsheet(run, separator):
    run("a", "-b", "cafe\N{COMBINING ACUTE ACCENT}")
    with open("out/summary.csv") as file:
        rows = [[cell or "cut; check" for cell in row] for row in csv.reader(file)]
    with open("out/summary.csv", "w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=separator).writerows(rows)
    run("-b", "cafe\N{COMBINING ACUTE ACCENT}", "c")
    assert [case for case, _ in statuses()] == ["a", "'-b", "cafe\N{COMBINING ACUTE ACCENT}", "c"]
    assert "cut; check" in Path("out/summary.csv").read_text()


def test_a_reworded_summary_keeps_its_figures_and_remarks(run):
    Path("out").mkdir()
    Path("out/summary.csv").write_text("Case;Status;Weight;Remark\na;done;71,25;\n;;;first\n;;;second\n")
    run("b")
    with open("out/summary.csv") as file:
        rows = [(row["case"], row["status"], row["Weight"], row["Remark"]) for row in csv.DictReader(file)]
    assert rows == [("a", "done", "71,25", ""), ("", "", "", "first"), ("", "", "", "second"), ("b", "done", "", "")]


def test_decisions_reach_earlier_cases_and_a_mistyped_one_is_named(run, capsys):
    run("a", "b")
    Path("out/decisions.csv").write_text("case,decision\na,reject\nzz,reject\n")
    run("c")
    with open("out/summary.csv") as file:
        assert [row["decision"] for row in csv.DictReader(file)] == ["reject", "", ""]
    assert "not in summary.csv: zz" in capsys.readouterr().err
    Path("out/decisions.csv").write_text("case,decision\na,perhaps\n")
    with pytest.raises(InputError, match="line 2"):
        run("d")
    assert not Path("out/d").exists()


def test_a_users_own_summary_is_never_overwritten(run):
    Path("out").mkdir()
    Path("out/summary.csv").write_text("patient,age\n7,61\n")
    with pytest.raises(UsageError, match=r"summary\.csv: no column is named 'case'"):
        run("a")
    assert [path.read_text() for path in Path("out").iterdir()] == ["patient,age\n7,61\n"]


def test_a_script_with_workers_needs_no_main_guard(run):
    config = {"job": {"_target_": "counting.Job", "output_dir": "out", "dataset": ["a", "b"], "workers": 2}}
    Path("script.py").write_text(
        f"from hilum.workflows.bundle.recipe import Recipe\nRecipe({config}).build_job().run()\n"
    )
    subprocess.run([sys.executable, "script.py"], check=True, timeout=120)
    assert statuses() == [("a", "done"), ("b", "done")]


def test_a_dead_workers_input_is_retried_and_one_that_kills_workers_fails_alone(run):
    others = [f"case{number}" for number in range(12)]
    with dask.config.set({"distributed.scheduler.allowed-failures": 0}):
        outcome = run("unlucky", "poison", "refused", *others, workers=2)
    assert statuses() == [
        ("unlucky", "done"),
        ("poison", "failed"),
        ("refused", "refused"),
        *((n, "done") for n in others),
    ]
    assert "died" in outcome.cases[1].reason
    jobs = {tuple(Path("out", name, "result").read_text().split()) for name in others}
    assert len(jobs) == len(dict(jobs)), "a worker builds its job once"
    assert [path.name for path in Path("out").glob(".*")] == [".summary.json"]


def test_a_running_scheduler_is_used(run):
    options = {"n_workers": 1, "processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster:
        assert run("a", "b", scheduler=cluster.scheduler_address).exit_status == 0
        assert cluster.scheduler.n_tasks == 2


def test_a_wrong_scheduler_address_is_named(run):
    with pytest.raises(InputError, match=r"no dask\.distributed scheduler"):
        run("a", scheduler="nonsense://127.0.0.1")


def test_a_lack_of_memory_is_said_in_words(run):
    assert run("huge").cases[0].reason.startswith("not enough memory")


def test_a_second_run_waits_for_the_first_and_leaves_its_draft(run):
    Path("out").mkdir()
    with locked(Path("out/a")), scratch_folder(Path("out/a")) as draft:
        second = threading.Thread(target=run, args=("b", "a"))
        second.start()
        while not Path("out/b").exists():
            second.join(0.05)
        second.join(0.3)
        assert draft.exists()
        assert not Path("out/a").exists()
    second.join()
    assert statuses() == [("b", "done"), ("a", "done")]
