import numpy as np
import openpyxl
import pytest

from hilum.core.errors import InputError, UsageError
from hilum.formats.tables.force import read_force

TIME = np.arange(20) / 50
FORCE = np.round(np.linspace(0, 1.9, 20) ** 2, 4)
DEPTH = np.arange(20) / 4


def rows(*columns, separator=","):
    return "".join(separator.join(f"{value:.10g}" for value in row) + "\n" for row in zip(*columns, strict=True))


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, columns=None, **options):
        (tmp_path / "force.csv").write_text(text, encoding="utf-8")
        return read_force(tmp_path / "force.csv", columns, **options)

    return write_and_read


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("time,force\n" + rows(TIME, FORCE), None),
        (rows(TIME, FORCE), None),
        ("Force [mN]\tTime (ms)\n" + rows(1000 * FORCE, 1000 * TIME, separator="\t"), None),
        ("Run 3\n\nZeit/s;Kraft in N\n" + rows(TIME, FORCE, separator=";").replace(".", ","), None),
        ("T_MS,FORCE_N\n" + rows(1000 * TIME, FORCE), None),
        ("Time,Load\nms,kN\n" + rows(1000 * TIME, FORCE / 1000), None),
        ("Time (µs),Sensor 1 (N)\n" + rows(1e6 * TIME, FORCE), None),
        ("time,force\n" + rows(TIME[::-1], FORCE[::-1]), None),
        ("timestamp,force\n" + "".join(f"{1.7e9 + t:.2f},{f}\n" for t, f in zip(TIME, FORCE, strict=True)), None),
        (
            "Time,Force\n" + "".join(f"2026-03-01 10:15:{7 + t:06.3f},{f}\n" for t, f in zip(TIME, FORCE, strict=True)),
            None,
        ),
        ("t,Fx,Fz\n" + rows(TIME, DEPTH, -FORCE), "time,force=Fz:-N"),
        (rows(FORCE, 1000 * TIME), "force:N,time:ms"),
        (rows(DEPTH, TIME, FORCE), ("time=2", "force=3")),
    ],
)
def test_every_spelling_gives_the_same_recording(read, text, columns):
    recording = read(text, columns)
    assert recording.time_s == pytest.approx(TIME, abs=1e-6)
    assert recording.force_n == pytest.approx(FORCE)


def test_reads_a_workbook(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (
        ["Needle 18 G"],
        [],
        ["Time (s)", "Force (N)", "Depth (cm)"],
        *zip(TIME, FORCE, DEPTH / 10, strict=True),
    ):
        workbook.active.append(row)
    workbook.save(tmp_path / "force.xlsx")
    assert read_force(tmp_path / "force.xlsx").depth_mm == pytest.approx(DEPTH)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("t,Fx,Fy,Fz\n" + rows(TIME, FORCE, FORCE, FORCE), "force could be any of 'Fx', 'Fy', 'Fz'"),
        (rows(TIME, FORCE, DEPTH), "3 columns and no header"),
        (rows(np.roll(DEPTH, 3), FORCE), "may not be time"),
        ("time,force\n" + rows(1000 * TIME, FORCE), "unless time has another unit"),
        ("time,force\n" + rows(TIME, 1000 * FORCE), "too much for a needle"),
        ("time,force\n" + rows(TIME, -FORCE), "force:-N"),
        ("time,force (V)\n" + rows(TIME, FORCE), "no known unit of force"),
        ("time,force,depth\n" + rows(TIME, FORCE, DEPTH), "depth has no unit"),
        ("time,force\n" + 2 * rows(TIME, FORCE), "line 22: time goes back"),
        ("time,force\n" + rows(TIME[:3], FORCE[:3]), "fewer than 10"),
        ("time,force\n", "fewer than 10"),
        ("time,pressure\n" + rows(TIME, FORCE), "no column is known to hold force"),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_cause(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_nameless_columns_are_not_guessed_when_advice_rests_on_them(read):
    assert "no header" in read(rows(TIME, FORCE)).notes[0]
    with pytest.raises(InputError, match="--force-columns"):
        read(rows(TIME, FORCE), guess=False)


@pytest.mark.parametrize("columns", ["time,torque", "time:s,force:psi", "time=1,force=1", "time,time"])
def test_a_wrong_request_is_a_usage_error(read, columns):
    with pytest.raises(UsageError, match="--force-columns"):
        read(rows(TIME, FORCE), columns)


def test_a_loop_against_depth_keeps_the_way_in(read):
    recording = read("depth (mm),force (N)\n" + rows([*DEPTH, *DEPTH[-2::-1]], [*FORCE, *-FORCE[-2::-1]]))
    assert not recording.timed
    assert recording.force_n == pytest.approx(FORCE)


def test_depth_from_a_second_file_is_put_on_the_clock_of_force(read, tmp_path):
    (tmp_path / "depth.csv").write_text("time (s),position (mm)\n" + rows(TIME * 0.6, DEPTH * 0.6))
    depth_mm = read(rows(TIME, FORCE), depth_path=tmp_path / "depth.csv").depth_mm
    assert depth_mm[:11] == pytest.approx(DEPTH[:11])
    assert np.isnan(depth_mm[12:]).all()
