import numpy as np
import pytest
from scipy import ndimage

from hilum.chest.anatomy import ChestAnalysis
from hilum.chest.lungs.baseline import UNIT_HU, USUAL_HU, fit_baseline
from hilum.chest.opacities.stage import OpacityStage
from hilum.core.chest.opacities import Extent, severity_score
from hilum.core.overlap import dice
from hilum.core.volume import Geometry, Volume

GRID = Geometry.axial((48, 112, 144), (2, 1, 1))
Z, Y, X = np.indices(GRID.shape) * GRID.spacing[:, None, None, None]
LUNGS = (np.maximum(abs(Z - 48) / 40, abs(Y - 56) / 48) < 1) * np.select([abs(X - 38) < 28, abs(X - 106) < 28], [1, 2])
VESSELS = (np.hypot(Y % 24 - 12, X % 24 - 12) < 2) & (LUNGS > 0)
GLASS = np.sqrt((Z - 48) ** 2 + (Y - 45) ** 2 + (X - 38) ** 2) < 22
DENSE = (np.sqrt((Z - 48) ** 2 + (Y - 70) ** 2 + (X - 125) ** 2) < 24) & (LUNGS > 0)


def scan(parenchyma, grid=GRID):
    hounsfield = ndimage.gaussian_filter(np.where((LUNGS == 0) | VESSELS, 40.0, parenchyma), (0.3, 0.7, 0.7))
    hounsfield += np.random.default_rng(0).normal(0, 25, GRID.shape)
    return Volume(hounsfield.astype(np.int16), grid), Volume(LUNGS.astype(np.uint8), grid)


def add_lobes(survey):
    survey.add("lobes", Volume(np.select([LUNGS == 1, LUNGS == 2], [1 + Y // 38, 4 + Y // 56]).astype(np.uint8), GRID))


def test_both_kinds_are_found_without_the_vessels_and_counted_by_region():
    anatomy = ChestAnalysis(stages=[add_lobes, OpacityStage()])(*scan(np.select([GLASS, DENSE], [-600, 30], -860)))
    labels, extents = anatomy.opacities.source.array, anatomy.findings.opacities
    assert dice(labels == 1, GLASS & ~VESSELS) > 0.85
    assert dice(labels == 2, DENSE) > 0.85
    assert (labels[GLASS & ndimage.binary_erosion(VESSELS)] > 0).mean() < 0.2
    assert not labels[LUNGS == 0].any()
    lobe = (LUNGS == 2) & (Y >= 56)
    assert extents["left lower lobe"].consolidation_percent == pytest.approx(100 * (labels[lobe] == 2).mean(), abs=0.06)
    assert extents["both lungs"].ground_glass_ml == pytest.approx((labels == 1).sum() * 0.002, abs=0.06)
    assert extents["right lung"].percent == pytest.approx(100 * (labels[LUNGS == 1] > 0).mean(), abs=0.06)
    assert 5 <= anatomy.findings.severity_score <= 9


@pytest.mark.parametrize("front_to_back", [(-820, -660), (-660, -820)])
def test_the_haze_of_a_shallow_breath_is_no_opacity_on_the_back_or_the_belly(front_to_back):
    findings = ChestAnalysis(stages=[OpacityStage()])(*scan(np.interp(Y, (8, 104), front_to_back))).findings
    assert findings.opacities["both lungs"].percent < 0.5
    assert findings.severity_score is None


def test_lungs_that_are_dense_throughout_get_a_note():
    (note,) = ChestAnalysis(stages=[OpacityStage()])(*scan(-600)).findings.notes
    assert "diffuse disease" in note


def test_thick_slices_give_no_figures_and_say_why():
    anatomy = ChestAnalysis(stages=[OpacityStage()])(*scan(-860, Geometry.axial(GRID.shape, (8, 1, 1))))
    assert anatomy.findings.opacities == {}
    assert "8 mm" in anatomy.opacities.reason


@pytest.mark.parametrize("diseased", [GLASS | DENSE, Z < 72], ids=["focal", "most of the lungs"])
def test_the_baseline_follows_gravity_and_not_disease(diseased):
    ct, lungs = scan(np.where(diseased, -400, -880 + Y))
    level, downhill = fit_baseline(ct.array.repeat(2, axis=0), lungs.array.repeat(2, axis=0))
    assert level * UNIT_HU + USUAL_HU == pytest.approx(-880 + np.arange(112), abs=15)
    assert (downhill[0], downhill[-1]) == (-1, 1)


def test_the_severity_score_has_the_published_steps():
    lobes = [Extent(0, 0, 0, 0, percent) for percent in (0, 4.9, 5, 25, 26, 49, 50, 75, 76)]
    assert [lobe.score for lobe in lobes] == [0, 1, 2, 2, 3, 3, 4, 4, 5]
    assert (severity_score(lobes[-5:]), severity_score(lobes[:4])) == (19, None)
