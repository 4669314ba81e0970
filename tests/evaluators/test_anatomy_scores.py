"""Figures that can be worked out by hand, on slabs and rods."""

import csv
from types import SimpleNamespace

import numpy as np
import pytest

from hilum.core.volume import Geometry, Volume
from hilum.evaluators.anatomy import score_anatomy
from hilum.formats.annotations.label_maps import UNNAMED, UNSURE
from hilum.formats.volumes import write_nifti

GRID = Geometry.axial((40, 12, 12), (2, 1, 1))
Z, Y, X = np.indices(GRID.shape)
RODS = [(abs(Y - 3) < 2) & (abs(X - x) < 2) for x in (3, 8)]


def scored(structure, found, truth):
    found, truth = (None if one is None else Volume(one.astype(np.uint8), GRID) for one in (found, truth))
    anatomy = SimpleNamespace(maps={structure: SimpleNamespace(source=found)})
    return score_anatomy(anatomy, {structure: truth}, np.ones(GRID.shape, bool))


def test_a_fissure_that_is_four_slices_off():
    scores = scored("lobes", np.where(Z < 24, 5, 4), np.where(Z < 20, 5, 4))
    assert scores.figures == pytest.approx({"lobes_dice": (32 / 36 + 40 / 44) / 2, "lobes_border_mm": 8})


def test_withheld_and_invented_lobes_score_nothing_and_unlabelled_ones_do_not_count():
    found, truth = np.select([Z < 10, Z < 20], [3, 2], 4), np.select([Z < 20, Z == 39], [3, 1])
    parts = {one.part: one.dice for one in scored("lobes", found, truth).parts}
    assert parts == pytest.approx({"right upper lobe": 0, "right middle lobe": 0, "right lower lobe": 2 / 3})
    assert scored("lobes", None, truth).figures == {"lobes_dice": 0}


def test_a_missed_bronchus_and_a_swapped_vessel():
    figures = scored("airways", 11 * RODS[0], 11 * RODS[0] + 12 * RODS[1]).figures
    assert list(figures.values()) == pytest.approx([2 / 3, 0.5, 1, 0.5])
    assert "airways_names_right" not in scored("airways", 11 * RODS[0], UNNAMED * RODS[0]).figures
    assert scored("vessels", 11 * RODS[0] + 2 * RODS[1], 2 * RODS[0] + 3 * RODS[1]).figures["vessels_kind_right"] == 0.5


def test_lesions_of_no_stated_kind_with_unsure_voxels():
    scores = scored(
        "opacities", np.select([Z < 4, Z < 8, Z > 30], [1, 2, 2]), np.select([Z < 4, Z > 30], [UNNAMED, UNSURE])
    )
    assert scores.figures == pytest.approx({"opacities_dice": 2 / 3, "opacities_error_percent": 10})
    assert not scores.parts


def test_the_command_scores_totalsegmentators_lobes_one_by_one(phantom, tmp_path, hilum):
    write_nifti(phantom.ct, tmp_path / "in" / "a" / "ct.nii")
    total = phantom.lobes.with_array(np.array([0, 12, 13, 14, 10, 11], np.uint8)[phantom.lobes.array])
    write_nifti(total, tmp_path / "in" / "a" / "segmentations.nii")
    write_nifti(phantom.vessels.with_array(phantom.vessels.array > 0), tmp_path / "in" / "a" / "lung_vessels.nii")
    assert hilum("evaluate", "lung", tmp_path / "in", "-o", tmp_path / "out")[0] == 0
    (row,), parts = (list(csv.DictReader((tmp_path / "out" / name).open())) for name in ("scores.csv", "parts.csv"))
    assert len(parts) == 5
    assert min(float(one["dice"]) for one in (row, *parts)) > 0.85
    assert float(row["vessels_length_true"]) > 0.8
    assert "Right middle lobe: Dice" in (tmp_path / "out" / "report.html").read_text()
