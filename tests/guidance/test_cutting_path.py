import cv2
import numpy as np
import pytest
from scipy.spatial import KDTree

from hilum.core.errors import UsageError
from hilum.guidance.cutting.path import CurveStatus, CuttingPlanner, choose_wariness
from hilum.guidance.cutting.search import CostFactors, FrogLeaping, ShortestPath
from hilum.guidance.cutting.tissue_roles import TissueRoles
from hilum.guidance.drawing.polylines import band, densify

ORGAN, VESSEL, TOOL = 1, 2, 3
ROLES = TissueRoles(protected=(VESSEL,), instruments=(TOOL,), followed=(ORGAN,))
LINE = np.array([[60.0, 150], [340, 150]])


def plan(mask, line=LINE, strength=0.9, previous=None, **settings):
    probabilities = np.stack([cv2.resize((mask == value).astype(np.float32), (112, 80)) for value in range(4)])
    ridge = cv2.GaussianBlur(band([line], mask.shape, len(mask) / 60).astype(np.float32), (0, 0), len(mask) / 100)
    return CuttingPlanner(**settings).plan(mask, probabilities, strength * ridge / ridge.max(), ROLES, previous)


def clearance(curve, mask):
    return KDTree(np.argwhere(mask == VESSEL)[:, ::-1] + 0.5).query(densify(curve, 0.1))[0].min()


@pytest.fixture
def mask():
    return np.zeros((300, 400), np.uint8)


def test_the_curve_never_enters_protected_tissue_or_its_margin():
    drawn = detours = 0
    for seed in range(120):
        random = np.random.default_rng(seed)
        height = int(random.choice([61, 240, 333, 720]))
        mask = np.zeros((height, int(height * random.uniform(0.8, 1.9))), np.uint8)
        line = np.column_stack([np.linspace(0, 1, 4), random.uniform(0, 1, 4)]) * mask.shape[::-1]
        near = densify(line)
        for value in (ORGAN, TOOL, VESSEL, VESSEL, VESSEL):
            centre = (random.choice(near) + random.normal(0, 0.03 * height, 2)).clip(0, np.array(mask.shape[::-1]) - 1)
            axes = (height * random.uniform(0, 0.28, 2) ** 2).astype(int)  # from one pixel to a long vessel
            cv2.ellipse(mask, centre.astype(int).tolist(), axes.tolist(), random.uniform(0, 180), 0, 360, value, -1)
        margin = random.uniform(0, 0.04)
        search = FrogLeaping(40, 4, 4) if seed % 3 == 0 else ShortestPath()
        # With no penalty and no regard for likely tissue, only the guarantee itself keeps the curve off.
        result = plan(
            mask,
            line,
            margin=margin,
            search=search,
            factors=CostFactors(penalty=0),
            risk_threshold=2,
            doubt_threshold=2,
        )
        assert (result.curve is not None) == (result.status == CurveStatus.DRAWN)
        if result.curve is not None:
            assert clearance(result.curve, mask) > margin * height, seed
            assert ((result.curve >= 0) & (result.curve <= mask.shape[::-1])).all(), seed
            drawn += 1
            detours += clearance(result.rough, mask) <= margin * height
    assert drawn > 50
    assert detours > 25


def test_it_goes_round_a_vessel_on_the_rough_curve(mask):
    mask[146:155, 195:205] = VESSEL
    result = plan(mask)
    assert clearance(result.rough, mask) < 1
    assert np.ptp(result.curve[:, 0]) > 270


def test_it_stops_short_of_a_vessel_at_its_end(mask):
    mask[:, 300:] = VESSEL
    assert 280 < plan(mask).curve[:, 0].max() < 296


def test_it_stops_short_of_tissue_that_only_may_be_protected_and_sooner_when_warier(mask):
    probabilities = np.zeros((4, *mask.shape), np.float32)
    probabilities[VESSEL, :, 300:] = 0.03
    probabilities[0] = 1 - probabilities[VESSEL]
    evidence = band([LINE], mask.shape, 2).astype(np.float32)
    ends = [
        CuttingPlanner().plan(mask, probabilities, evidence, ROLES, wariness=level).curve[:, 0].max()
        for level in (0, 2)
    ]
    assert 260 < ends[1] < ends[0] - 5 < 290


@pytest.mark.parametrize(
    ("curves", "touching", "level"),
    [([50, 9], [1, 0], 0), ([49, 9], [1, 0], 1), ([9, 5], [2, 1], None), ([9, 0], [2, 0], None), ([0, 0], [0, 0], 0)],
)
def test_validation_picks_the_first_wariness_that_keeps_to_one_curve_in_fifty(curves, touching, level):
    assert choose_wariness(curves, touching) == level


def test_a_wall_of_protected_tissue_leaves_no_curve(mask):
    mask[:, 200] = VESSEL
    result = plan(mask)
    assert (result.status, result.curve) == (CurveStatus.BLOCKED, None)


@pytest.mark.parametrize(("line", "strength"), [(LINE, 0.0), (LINE, 0.22), (np.array([[60.0, 150], [61, 150]]), 0.9)])
def test_weak_or_short_evidence_leaves_no_curve(mask, line, strength):
    result = plan(mask, line, strength, min_evidence=0.4)
    assert (result.status, result.curve) == (CurveStatus.WEAK_EVIDENCE, None)


def test_a_curve_being_shown_survives_a_dip_in_evidence(mask):
    assert plan(mask, strength=0.35, min_evidence=0.4).curve is None
    assert plan(mask, strength=0.35, min_evidence=0.4, previous=LINE).curve is not None


@pytest.mark.parametrize(("alpha", "row"), [(0.0, 150), (1.0, 140)])
def test_alpha_moves_the_curve_from_the_evidence_to_the_tissue_border(mask, alpha, row):
    mask[:140] = ORGAN
    assert np.median(plan(mask, factors=CostFactors(alpha=alpha)).curve[:, 1]) == pytest.approx(row, abs=2.5)


def test_an_instruments_edge_does_not_pull(mask):
    mask[:140] = TOOL
    mask[:20] = ORGAN
    assert np.median(plan(mask).curve[:, 1]) == pytest.approx(150, abs=2.5)


@pytest.mark.parametrize("margin", [-0.01, 10, float("nan")])
def test_a_margin_that_is_no_share_of_the_height_is_refused(margin):
    with pytest.raises(UsageError, match="margin"):
        CuttingPlanner(margin=margin)
