import csv
import json

import numpy as np
import pytest

from hilum.core.errors import UsageError
from hilum.core.specs import load_labels
from hilum.formats.volumes import read_volume
from hilum.reports.lung_tables import structure_rows, write_lung_tables
from hilum.workflows.comparing import compare_tables


def rows_of(path):
    with path.open() as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def case(demo_folder):
    return next(demo_folder.glob("lung/*/report.json")).parent


@pytest.fixture(scope="module")
def report(case):
    return json.loads((case / "report.json").read_text())


def test_the_dictionary_explains_every_column_and_gives_each_figure_a_unit(case):
    entries = {(row["table"], row["column"]): row for row in rows_of(case.parent / "dictionary.csv")}
    for table in ("summary.csv", "structures.csv"):
        for column, cell in (item for row in rows_of(case.parent / table) for item in row.items()):
            assert entries[table, column]["meaning"]
            assert entries[table, column]["unit"] or not cell.lstrip("-").replace(".", "", 1).isdigit(), column


def test_every_figure_of_a_structure_has_a_column(case, report):
    figures = {key for row in structure_rows(report) for key, value in row.items() if type(value) in (int, float)}
    under_other_names = {"emphysema_percent", "percent", "value"}
    of_the_plan = {"margin_mm", "bronchus_diameter_mm", "artery_diameter_mm", "vein_diameter_mm"}
    assert figures - under_other_names - of_the_plan <= set(rows_of(case.parent / "structures.csv")[0])


def test_densities_equal_plain_numpy_on_the_written_maps(phantom, case):
    ct = phantom.ct
    rows, (summary,) = rows_of(case.parent / "structures.csv"), rows_of(case.parent / "summary.csv")
    by_name = {row["structure"]: row for row in rows}
    assert len(by_name) == len(rows)
    lobes = read_volume(case / "lobes.nii.gz").oriented_like(ct.geometry).array
    for lobe in load_labels("lobes"):
        values, row = ct.array[lobes == lobe.value], by_name[lobe.name]
        assert int(row["percentile_15_hu"]) == np.percentile(values, 15, method="inverted_cdf")
        assert float(row["below_950_percent"]) == pytest.approx(100 * np.mean(values < -950), abs=0.005)
        assert summary[f"{lobe.name.replace(' ', '_')}_percentile_15_hu"] == row["percentile_15_hu"]


def test_an_edited_table_is_kept_and_is_compared_one_structure_at_a_time(tmp_path, report):
    assert write_lung_tables(tmp_path, [("a", report)]) == []
    assert write_lung_tables(tmp_path, [(name, report) for name in "abcd"]) == []
    header, *lines = (tmp_path / "structures.csv").read_text().splitlines()
    (tmp_path / "structures.csv").write_text("\n".join([f"{header},group", *(f"{one},{one < 'c'}" for one in lines)]))
    assert "structures-edited-1.csv" in write_lung_tables(tmp_path, [("a", report)])[0]
    with pytest.raises(UsageError, match="--structure"):
        compare_tables(tmp_path / "structures-edited-1.csv")
    (row,) = compare_tables(tmp_path / "structures-edited-1.csv", structure="Left_Lower_Lobe", measures=["volume_ml"])
    assert (row.first_n, row.second_n) == (2, 2)
