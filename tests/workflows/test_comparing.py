import json

import pytest
from scipy import stats

from hilum.core.errors import InputError, UsageError
from hilum.workflows.cohort.case_folder import CaseFolder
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
    [(["a,1", "b,2", "c,3"], "two groups, found 3"), (["a,5", "a,7", "b,8O", "b,9"], "line 4.*'8O' is not")],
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


NUMBERED = "id,group,total 1,a,80 2,a,85 3,a,96 {} 4,b,60 5,b,65 6,b,70"
NAMED = "name,group,total Ann,a,80 Max,a,96 Eve,a,85 {} Bob,b,60 Min,b,65 Uwe,b,70"


def rows_of(folder, text):
    return written(folder, "table.csv", [row.replace("_", " ") for row in text.split()])


@pytest.mark.parametrize(
    "text",
    [
        NUMBERED.format("Mean,a,87 SD,a,8.2 n,a,3"),
        NUMBERED.format("Group_a_mean,,87_±_8.2") + " Total,,456",
        NUMBERED.format(",Average,87 ,SD,8.2"),
        "group,id,total a,1,80 a,2,85 a,3,96 a,Mittelwert,87 a,Max,96 b,1,60 b,2,65 b,3,70",
        "group,total a,80 a,85 a,96 Mean_a,87 b,60 b,65 b,70 Mean_b,65",
        "name,group,total Ann,a,80 Max,a,85 Eve,a,96 Mean,a,87 SD,a,8.19 Bob,b,65 Min,b,60 Uwe,b,70",
        "id,name,group,total 1,Ann,a,80 2,SD,a,85 3,Eve,a,96 4,Bob,b,60 5,Max,b,65 6,Uwe,b,70",
        "group,total total,80 total,85 total,96 partial,60 partial,65 partial,70",
        "id,group,total 1,a,80 2,a,85 ,a,96 4,b,60 5,b,65 6,b,70",
    ],
)
def test_only_people_are_counted(tmp_path, text):
    (row,) = compare_tables(rows_of(tmp_path, text))
    assert (row.first_n, row.first, row.second_n, row.second) == (3, "87 ± 8.19", 3, "65 ± 5")


@pytest.mark.parametrize(
    "text",
    [
        NUMBERED.format(",a,87"),
        NUMBERED.format("Gemiddelde,a,87"),
        "group,Proband,total a,P1,80 a,P2,85 a,P3,96 a,Mean,87 b,P4,60 b,P5,65 b,P6,70",
        "group,total,note a,80, a,85, a,96, a,87,mean b,60, b,65, b,70,",
        NAMED.replace("Min", "Tim").replace("Max", "Joe").format("Max,a,96"),
    ],
)
def test_a_row_that_could_be_a_person_or_a_statistic_is_named(tmp_path, text):
    with pytest.raises(InputError, match="line 5 could be a person"):
        compare_tables(rows_of(tmp_path, text))


def test_answers_that_sound_like_statistics_are_answers(tmp_path):
    (row,) = compare_tables(rows_of(tmp_path, "group,response a,SD a,PR a,average b,SD b,PR b,PR"))
    assert (row.first_n, row.second_n) == (3, 3)


def test_thousands_are_judged_over_both_groups(tmp_path):
    first, second = (
        written(tmp_path, "a.csv", ["ml", "1.200", "1.100"]),
        written(tmp_path, "b.csv", ["ml", "950", "870"]),
    )
    for tables in [(first, second), (rows_of(tmp_path, "group,ml a,1.200 a,1.100 b,950 b,870"),)]:
        with pytest.raises(InputError, match=r"line 2.*could be decimals or thousands"):
            compare_tables(*tables)


def test_a_summarys_failed_cases_and_added_rows_are_left_out(tmp_path):
    rows = "case,status,ml,group a,done,1,x b,done,3,x c,failed,9,x d,done,5,y e,done,7,y Mean,,5,y"
    (row,) = compare_tables(rows_of(tmp_path, rows))
    assert (row.first_n, row.second_n, row.difference) == (2, 2, pytest.approx(-4))


def test_neither_an_edited_result_nor_a_cases_is_overwritten(residents, tmp_path):
    compare_tables(residents, output_dir=tmp_path / "out")
    (tmp_path / "out/comparison.csv").write_text("mine")
    compare_tables(residents, output_dir=tmp_path / "out")
    assert (tmp_path / "out/earlier/1/comparison.csv").read_text() == "mine"
    with CaseFolder(tmp_path / "case").writing({"lungs": ""}) as draft:
        (draft / "report.json").write_text("{}")
    with pytest.raises(UsageError, match="holds a case's results"):
        compare_tables(residents, output_dir=tmp_path / "case")
