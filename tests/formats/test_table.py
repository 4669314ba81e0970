import csv
import tracemalloc

import numpy as np
import openpyxl
import pytest

from hilum.core.errors import InputError
from hilum.formats.tables.table import read_table, write_csv


def table_of(tmp_path, text, **options):
    (tmp_path / "table.csv").write_bytes(text.encode())
    return read_table(tmp_path / "table.csv", **options)


@pytest.mark.parametrize(
    "text",
    [
        "time,force\n0.5,1\n1.5,-2.25\n",
        "\ufeffTime (s);FORCE [N]\r\n0,5;1\r\n1,5;-2,25\r\n",
        "Run of 2 May, bench 3\n\ntime\tforce\n\n0.5\t1\n\t\n1.5\t\N{MINUS SIGN}2.25\n",
        'Title,,\n,"time", "force"\n,"0,5",1\n,"1,5","-2,25"\n',
        "sep=;\nrate;100\ntime;force\n0.5;1\n1.5;-225e-2\n",
        "time   force\n 0.5   1\n 1.5  -2.25",
        "force,time\r1,0.5\rforce,time\r-2.25,1.5\r",
    ],
)
@pytest.mark.parametrize("header_has", [(), ("time",)])
def test_tables_as_people_save_them_give_the_same_numbers(tmp_path, text, header_has):
    table = table_of(tmp_path, text, header_has=header_has)
    assert table.numbers(table.column("time")).tolist() == [0.5, 1.5]
    assert table.numbers(table.column("force")).tolist() == [1, -2.25]


def test_a_table_may_have_no_header_and_gaps(tmp_path):
    table = table_of(tmp_path, "0,\n1,5\n2,6\n3,7\n")
    assert table.header is None
    np.testing.assert_equal(table.numbers(1), [np.nan, 5, 6, 7])


@pytest.mark.parametrize("first_row", ["0,NaN", "0,#DIV/0!", "about 0,4"])
def test_a_flawed_first_row_is_still_data(tmp_path, first_row):
    table = table_of(tmp_path, f"time,force (mN)\n{first_row}\n1,5\n2,6\n3,7\n")
    assert (table.header, len(table.rows)) == (["time", "force (mN)"], 4)


def test_workbook(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [["Results"], [], [None, "group", "score"], [None, "a", 1.5], [None, "b", 2]]:
        workbook.active.append(row)
    workbook.save(tmp_path / "table.xlsx")
    table = read_table(tmp_path / "table.xlsx")
    assert (table.header, [*table.texts(0)], table.numbers(1).tolist()) == (["group", "score"], ["a", "b"], [1.5, 2])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;b\n1;1,234\n2;5\n", r"line 2 \(b\): '1,234' could be decimals or thousands"),
        *((f"a{s}b\n1{s}950\n2{s}1.200\n", "line 3.*'1.200' could be decimals or thousands") for s in ",;\t"),
        ("a;b\n1;1.234\n2;1.357\n", "line 2.*could be decimals or thousands"),
        ("a,b\n0.5,12\n2,1.200\n", "line 3.*could be decimals or thousands"),
        ('a,b\n1,950\n2,"1,200"\n', "line 3.*could be decimals or thousands"),
        ("a,b\n1,950\n2,1,200\n3,870\n", "line 3 has more cells than the header"),
        ("a;b\n1;1,5\n2;2.5\n", "line 3.*'2.5' has a decimal point"),
        ("a;b\n1;1,5\n2;1.234\n", "line 3.*'1.234' could be"),
        ("a,b\n1,2\n2,high\n3,4\n4,5\n", "line 3.*'high' is not a plain number"),
        ("\n\n", "holds no rows"),
    ],
)
def test_ambiguous_or_bad_cells_are_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        table_of(tmp_path, text).numbers(1)


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("a;b\n0,5;1.200\n1;950\n", [1200, 950]),
        ('a,b\n0.5,"1,200"\n1,950\n', [1200, 950]),
        ("a;b\n1;1.200,5\n2;1.300\n", [1200.5, 1300]),
        ('a,b\n1,"1,234,567"\n2,"2,000"\n', [1234567, 2000]),
        ("a;b\n1;1\N{NO-BREAK SPACE}200\n2;1'300\n", [1200, 1300]),
        ("a;b\n0,5;1,200\n1;1,250\n", [1.2, 1.25]),
        ("a,b\n1,1.200\n2,3.125\n", [1.2, 3.125]),
        ("a,b\n1,-98.125\n2,-105\n", [-98.125, -105]),
        ('a,b\n"1,2",2.345\n"3,4",3.125\n', [2.345, 3.125]),
    ],
)
def test_a_mark_before_three_digits_is_settled_by_the_rest(tmp_path, text, numbers):
    assert table_of(tmp_path, text, header_has=("a",)).numbers(1).tolist() == numbers


def test_a_workbooks_numbers_are_never_in_doubt(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [["id", "score"], [1, 1.234], [2, 950]]:
        workbook.active.append(row)
    workbook.save(tmp_path / "table.xlsx")
    assert read_table(tmp_path / "table.xlsx").numbers(1).tolist() == [1.234, 950]


def test_rows_that_sum_up_the_others_are_left_out(tmp_path):
    table = table_of(tmp_path, "time,force\n0,1\n1,2\n2,3\n3,4\n4,5\n5,6\n\nMean,3.5\nMax (N),6\n")
    assert (table.numbers(1).tolist(), table.statistics) == ([1, 2, 3, 4, 5, 6], [9, 10])


def test_a_long_table_is_not_held_as_python_objects(tmp_path):
    text = "time,force\n" + "".join(f"{n},{n % 7}.5\n" for n in range(100_000))
    table_of(tmp_path, "a,b\n1,2\n")
    tracemalloc.start()
    try:
        table = table_of(tmp_path, text)
        assert tracemalloc.get_traced_memory()[1] < 8 * len(text)
    finally:
        tracemalloc.stop()
    assert (table.lines[-1], table.numbers(1)[-1]) == (100_001, 4.5)


def test_one_wide_row_cannot_blow_up_a_long_table(tmp_path):
    with pytest.raises(InputError, match="limit"):
        table_of(tmp_path, "a,b\n" + 60_000 * "1,2\n" + 900 * "1,")


def test_written_text_is_no_formula(tmp_path):
    write_csv(tmp_path / "out.csv", [{"a": "=cmd|' /C calc'!A0", "b": -3.5, "c": "-850"}, {"d": "@SUM(1)"}])
    with (tmp_path / "out.csv").open() as file:
        assert list(csv.reader(file))[1:] == [["'=cmd|' /C calc'!A0", "-3.5", "-850", ""], ["", "", "", "'@SUM(1)"]]
