import csv
from concurrent.futures import ThreadPoolExecutor

import pytest

from hilum.core.errors import UsageError
from hilum.core.outcome import CaseResult, Outcome, Status
from hilum.reports.summary import add_to_summary


@pytest.fixture
def summary(tmp_path):
    return tmp_path / "summary.csv"


def add(summary, case="a", status=Status.DONE, skipped=False, **facts):
    """The rows of the file after a run."""
    add_to_summary(summary.parent, Outcome([CaseResult(case, status, facts=facts, skipped=skipped)]))
    with summary.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def save(summary, rows, separator=","):
    with summary.open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=separator).writerows(rows)


@pytest.mark.parametrize("separator", ",;\t")
def test_a_users_cells_stay_as_typed(summary, separator):
    typed = [
        "1,2",
        "007",
        " x ",
        "=D3*2",
        "'-1",
        "two\nlines",
        "\N{MINUS SIGN}1.200",
        'e\N{COMBINING ACUTE ACCENT}; 5"',
    ]
    header, row = add(summary, ml=1.5)
    rows = [
        ["Our cohort"],
        [*header, "S", "S", "", "a", "b", "c", "d", "e"],
        row + typed,
        12 * [""],
        ["Mean", *11 * ["x"]],
    ]
    save(summary, rows, separator)
    assert add(summary, ml=1.5) == add(summary, ml=1.5) == rows


def test_a_corrected_cell_stays_and_a_newer_result_stands_beside_it(summary):
    header, _ = add(summary, ml=1.5, kernel="B30", hu=-800)
    save(summary, [header, corrected := ["a", "done", "checked", "2,25", "B31", "-800"]], ";")
    assert add(summary, ml=1.5, kernel="B30", hu=-800) == [header, corrected]
    expected = [[*header, "newer_results"], [*corrected[:-1], "-810", "ml: 1.75"]]
    assert add(summary, ml=1.75, kernel="B30", hu=-810) == add(summary, ml=1.75, kernel="B30", hu=-810) == expected
    save(summary, [expected[0], ["a", "done", "", "", "B31", "-810", "ml: 1.75"]])
    assert add(summary, ml=1.75, kernel="B30", hu=-810)[1] == ["a", "done", "", "1.75", "B31", "-810", ""]


def test_what_a_spreadsheet_rewrites_is_no_edit(summary):
    add(summary, "007", ml=1.5, hu=-800.0)
    header, *_ = add(summary, "=b", ml=2.54, hu=-700.25)
    save(summary, [header, ["7", "done", "", "1,5", "-800"], ["=b", "done", "", "2,5", "-700,25"]], ";")
    assert add(summary, "=b", ml=3.21, hu=-600.5)[1:] == [
        ["007", "done", "", "1.5", "-800.0"],
        ["'=b", "done", "", "3.21", "-600.5"],
    ]


def test_a_copy_that_was_open_during_a_run_is_no_edit(summary):
    before = add(summary, ml=1.5)
    after = add(summary, status=Status.FAILED, ml=None)
    save(summary, before)
    assert add(summary, status=Status.FAILED, ml=None) == after


@pytest.mark.parametrize(("skipped", "cells"), [(True, ["2.5", "new", "ml: 1.5"]), (False, ["1.5", "new"])])
def test_a_summary_without_a_record_keeps_figures_that_were_not_worked_out_again(summary, skipped, cells):
    summary.write_text("case;status;reason;ml;path\na;done;;2.5;Dupont\nb;done;;7,5;\n")
    rows = add(summary, skipped=skipped, ml=1.5, path="new")
    assert (rows[1][3:], rows[2][3]) == (cells, "7.5")
    assert not any("Dupont" in path.read_text() for path in summary.parent.iterdir())


def test_text_that_is_not_utf8_stops_the_run_and_stays(summary):
    summary.write_bytes(content := "case,status,remark\na,done,größer\n".encode("cp1252"))
    with pytest.raises(UsageError, match="not UTF-8"):
        add(summary)
    assert summary.read_bytes() == content


def test_runs_at_once_keep_each_others_rows(summary):
    cases = [f"case{number}" for number in range(16)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda case: add(summary, case), cases))
    assert sorted(row[0] for row in add(summary, cases[0])[1:]) == sorted(cases)
    assert sorted(path.name for path in summary.parent.iterdir()) == [".summary.json", "summary.csv"]
