import pytest

from hilum.core.errors import InputError, UsageError
from hilum.formats.tables.nodule_points import parse_point, read_nodule_points


@pytest.mark.parametrize(
    "typed", ["-62.5,40,-118", " -62.5, 40, -118 ", "(-62.5 40 -118)", "-62,5; 40; -118", [-62.5, 40, "-118"]]
)
def test_a_point_however_typed(typed):
    assert parse_point(typed) == (-62.5, 40, -118)


@pytest.mark.parametrize("typed", ["1,2,-3,8.5", "1, 2, -3, 8.5", "(1 2 -3 8.5)", "1; 2; -3; 8,5", [1, 2, -3, 8.5]])
def test_a_fourth_number_is_a_diameter(typed):
    assert parse_point(typed, "ras") == (-1, -2, -3, 8.5)


@pytest.mark.parametrize(("name", "typed"), [("diameter_mm", "8"), ("Diameter (cm)", "0.8"), ("nodule diameter", "8")])
def test_a_table_may_give_some_diameters(tmp_path, name, typed):
    (path := tmp_path / "nodules.csv").write_text(f"x,y,z,{name}\n1,2,3,{typed}\n4,5,6,\n")
    assert read_nodule_points(path) == {"": [(1, 2, 3, 8), (4, 5, 6)]}


def test_ras_turns_x_and_y():
    assert parse_point("1,2,3", "RAS") == (-1, -2, 3)


@pytest.mark.parametrize(
    "typed",
    [
        "1,2",
        "-62,5,40,-118",
        "-62,5 40 118",
        "-62,5, 40, 118",
        "1,2,3,0",
        "1,2,3,4,5",
        "1,2,nan",
        "left lung",
        "1,2,1e999",
        5,
        [[1, 2], [3]],
    ],
)
def test_anything_else_is_wrong_usage(typed):
    with pytest.raises(UsageError, match="three numbers"):
        parse_point(typed)


@pytest.mark.parametrize(
    "text",
    [
        "study,x,y,z\n1.2.10,-62.5,40,-118\n1.2.10,1,2,3\n007,4,5,6\n",
        "Nodules\n\nZ (mm);Study UID;X (mm);Y (mm)\n-118;1.2.10;-62,5;40\n3;1.2.10;1;2\n;none;;\n6;007;4;5\n",
        "seriesuid\tcoordX\tcoordY\tcoordZ\n1.2.10\t-62.5\t40\t-118\n1.2.10\t1\t2\t3\n007\t4\t5\t6\n",
    ],
)
def test_a_table_however_saved(tmp_path, text):
    (path := tmp_path / "nodules.csv").write_text(text)
    assert read_nodule_points(path) == {"1.2.10": [(-62.5, 40, -118), (1, 2, 3)], "007": [(4, 5, 6)]}


def test_a_table_for_one_study_in_centimetres_of_ras(tmp_path):
    (path := tmp_path / "nodules.csv").write_text("x (cm),y (cm),z (cm)\n1,2,3\n")
    assert read_nodule_points(path, "ras") == {"": [(-10, -20, 30)]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,1,2,3\n", "header"),
        ("study,x,y\na,1,2\n", "no column is named 'z'"),
        ("study,x,y,z\na,1,2,3\nb,1,,3\n", "line 3: x, y and z"),
        ("study,x,y,z\na,1,2,3\n,1,2,3\n", "line 3: the study is empty"),
        ("study,x (RAS),y (RAS),z (RAS)\na,1,2,3\n", "says RAS"),
        ("study,x (voxels),y (voxels),z (voxels)\na,1,2,3\n", "millimetres"),
        ("study,x,y,z,diameter\na,1,2,3,-1\n", "line 2: the diameter"),
        ("study,x,y,z\n", "lists no nodule"),
    ],
)
def test_a_doubtful_table_is_refused(tmp_path, text, cause):
    (path := tmp_path / "nodules.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_nodule_points(path)
