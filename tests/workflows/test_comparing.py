import json

import pytest
from scipy import stats

from hilum.core.errors import InputError
from hilum.workflows.comparing import compare_tables

TAUGHT, CONTROL = [88, 91.5, 79, 85, 90, 93], [70, 64, 75.5, 81, 60]


def written(folder, name, lines):
    (folder / name).write_text("\n".join(lines))
    return folder / name


@pytest.fixture
def residents(tmp_path):
    rows = [f"{n},3D,{score},{'Yes' if n else 'no'}" for n, score in enumerate(TAUGHT)]
    rows += [f"{n},CT,{score},{'y' if n < 2 else 'N'}" for n, score in enumerate(CONTROL)]
    return written(tmp_path, "residents.csv", ["id,Group,total,satisfied", *rows])


def test_scores_and_answers_match_scipy(residents):
    score, answer = compare_tables(residents)
    assert score.p == pytest.approx(stats.ttest_ind(TAUGHT, CONTROL).pvalue)
    assert score.other_p == pytest.approx(stats.ttest_ind(TAUGHT, CONTROL, equal_var=False).pvalue)
    assert answer.p == pytest.approx(stats.chi2_contingency([[5, 1], [2, 3]], correction=False).pvalue)
    assert "unreliable" in answer.note


def test_a_table_for_each_group(tmp_path):
    first = written(tmp_path, "a.csv", ["score", *map(str, TAUGHT)])
    second = written(tmp_path, "b.csv", ["name;Score", *(f"x;{score}".replace(".", ",") for score in CONTROL)])
    (row,) = compare_tables(first, second)
    assert row.statistic == pytest.approx(stats.ttest_ind(TAUGHT, CONTROL).statistic)


def test_a_model_against_readers_is_joined_on_the_case(tmp_path):
    model = written(tmp_path, "answers.csv", ["case,truth,model", *(f"v/{n},1,{int(n > 1)}" for n in range(12))])
    readers = written(tmp_path, "readers.csv", ["case,junior", *(f"v/{n},{int(n > 6)}" for n in range(9, -1, -1))])
    (row,) = compare_tables(model, readers)
    assert (row.first, row.second) == ("no: 2, yes: 8", "no: 7, yes: 3")
    assert row.other_p == pytest.approx(2 * 0.5**5)


@pytest.mark.parametrize(
    ("rows", "message"),
    [(["a,1", "b,2", "c,3"], "two groups, found 3"), (["a,5", "a,7", "b,8O", "b,9"], "line 4: '8O' is not")],
)
def test_what_cannot_be_tested_is_named(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        compare_tables(written(tmp_path, "table.csv", ["group,score", *rows]))


def test_a_runs_own_summary_can_be_compared(tmp_path):
    rows = [f"c{n},done,{n} slices are missing; bridged,9a8c,{1000 * ml},COPD" for n, ml in enumerate(TAUGHT)]
    rows += [f"d{n},done,cut; check,9a8c,{1000 * ml},Control" for n, ml in enumerate(CONTROL)]
    table = written(
        tmp_path, "summary.csv", ["case,status,reason,weights_sha256,total_ml,group", *rows, "e,refused,,,,"]
    )
    (row,) = compare_tables(table)
    assert (row.measure, row.first_group, row.first) == ("total_ml", "COPD", "87750 ± 5120")
    interval = stats.ttest_ind(TAUGHT, CONTROL).confidence_interval()
    assert (row.difference_low / 1000, row.difference_high / 1000) == pytest.approx(tuple(interval))


def test_only_the_chosen_measures_are_tested(residents):
    assert [row.measure for row in compare_tables(residents, measures=["Satisfied"])] == ["satisfied"]


def test_the_command_prints_and_writes(hilum, residents, tmp_path):
    status, output = hilum("compare", residents, "-o", tmp_path / "out")
    assert status == 0
    assert "t(9) = " in output
    assert len(json.loads((tmp_path / "out" / "report.json").read_text())["comparisons"]) == 2
