from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from hilum.chest.planning.parts import Parts
from hilum.chest.planning.planner import Planner
from hilum.chest.planning.request import Request
from hilum.core.anatomy import NOT_DETERMINED, Findings, Lobe, Segment
from hilum.core.errors import RefusedError, UsageError
from hilum.core.volume import Geometry, Volume

GRID = Geometry.axial((24, 24, 130), (2, 2, 2))
POINTS = 2 * np.moveaxis(np.indices(GRID.shape), 0, -1)
LUNGS = np.pad(np.ones(np.subtract(GRID.shape, 2), np.uint8), 1)
SLABS = POINTS[..., 2] // 60
FINDINGS = Findings(
    lobes=(Lobe("right middle lobe", 300, -850, 0, 250), Lobe("right lower lobe", 500, -850, 0, 500)),
    segments=(
        Segment("right S4", "right middle lobe", 100, -850, 0, "right B4", "right A4", NOT_DETERMINED, 3, 3, None, 50),
        Segment("right S5", "right middle lobe", 200, -850, 0, "right B5", "right A5", "right V5", 3, 3, 3, 200),
    ),
    lung_ml=1000,
    functioning_ml=800,
    fev1=2.4,
)
NAMES = np.array(["right S4", "right S5", "right lower lobe", "right lung", "right lung"])


def plan(centre_x, radius=4, hu=20, margin_mm=None, slabs=SLABS, findings=FINDINGS, resect=()):
    """Slabs along x, 60 mm each: right S4, right S5, a lower lobe without segments, and lung without lobes."""
    lobes, segments = (np.array(values, np.uint8)[slabs] * LUNGS for values in ((2, 2, 3, 0, 0), (4, 5, 0, 0, 0)))
    nodule = Volume((np.linalg.norm(POINTS - [24, 24, centre_x], axis=-1) <= radius).astype(np.uint8), GRID)
    requests = list(map(Request.parse, resect))
    planner = Planner(Parts(Volume(LUNGS, GRID), lobes, segments, 0 * LUNGS), findings, (), margin_mm, requests)
    return planner.plan(1, Volume(np.where(nodule.array, hu, -850), GRID), nodule, "given")


def test_a_margin_inside_the_segment_takes_it_alone():
    nodule = plan(24, hu=-600)
    assert (nodule.segment, nodule.margin_inside_segment, nodule.texture) == ("right S4", True, "ground glass")
    assert nodule.segment_distances_mm == {"right S5": pytest.approx(31, abs=1)}
    assert (nodule.resection.procedure, nodule.options) == ("Segmentectomy of right S4", ())
    assert (nodule.resection.arteries, nodule.resection.veins) == (("right A4",), ())
    assert (nodule.resection.remaining_ml, nodule.resection.remaining_percent) == (900, 90)


@pytest.mark.parametrize(
    ("asked", "radius", "used"), [(None, 4, 20), (None, 14, 29), (20, 14, 20), (5, 14, 5), (0, 4, 0)]
)
def test_a_margin_that_is_set_is_used_as_given(asked, radius, used):
    nodule = plan(22, radius, margin_mm=asked)
    assert nodule.margin_mm == used
    assert nodule.resection.wedges == (("right S5",) if used == 29 else ())


def test_the_solid_part_is_measured_for_a_part_solid_nodule_alone():
    nodule = plan(24, 11, hu=np.where(np.linalg.norm(POINTS - 24, axis=-1) < 4.5, 30, -600))
    assert (nodule.texture, nodule.solid_diameter_mm) == ("part-solid", pytest.approx(9, abs=1.5))
    assert plan(24, 11).solid_diameter_mm is plan(24, 11, hu=-600).solid_diameter_mm is None


def test_a_segment_that_lies_mostly_within_the_margin_is_taken_whole():
    resection = plan(50, margin_mm=50).resection
    assert resection.procedure == "Lobectomy of the right middle lobe"
    assert resection.bronchi == ("right middle lobe bronchus",)


def test_a_margin_across_a_fissure_gives_a_wedge_that_is_counted():
    nodule = plan(104)
    assert nodule.resection.procedure == "Segmentectomy of right S5, with a wedge of the right lower lobe"
    height = 24 - (119 - 104)
    assert nodule.resection.removed_ml == pytest.approx(200 + np.pi * height**2 * (24 - height / 3) / 1000, abs=2)
    assert "crosses a fissure into the right lower lobe (10 mm away)" in nodule.notes[0]
    assert plan(104, margin_mm=5).resection.procedure == "Segmentectomy of right S5"


@pytest.mark.parametrize("margin_mm", [None, 0])
def test_a_nodule_over_a_fissure_adds_no_lobectomy(margin_mm):
    resection = plan(112, radius=12, margin_mm=margin_mm).resection
    assert resection.procedure == "Segmentectomy of right S5, with a wedge of the right lower lobe"


def test_a_nodule_centred_on_a_border_has_options_instead_of_a_plan():
    nodule = plan(118)
    assert nodule.resection is None
    assert [option.procedure for option in nodule.options] == [
        "Segmentectomy of right S5, with a wedge of the right lower lobe",
        "Lobectomy of the right lower lobe, with a wedge of right S5",
    ]
    assert plan(120).options[0].procedure == nodule.options[0].procedure
    assert "on the border of right S5 and the right lower lobe" in nodule.notes[0]


@pytest.mark.parametrize("seed", range(8))
def test_moving_the_borders_2_mm_changes_a_plan_by_wedges_at_most(seed):
    """Bent and tilted borders pass right through the nodule and its margin, in steps of 2 mm."""
    random = np.random.default_rng(seed)
    centre_x, radius, margin_mm = random.choice([60, 120]), random.uniform(3, 16), random.choice([None, 5, 20, 35])
    across = (POINTS[..., :2] - 24) / 24
    x = POINTS[..., 2] + across @ random.uniform(-12, 12, 2) + across**2 @ random.uniform(-12, 12, 2)
    gaps = np.linalg.norm(POINTS - [24, 24, centre_x], axis=-1) - radius
    wholes = []
    for shift in range(-14, 16, 2):
        slabs = ((x + shift) // 60).clip(0, 4).astype(int)
        nodule = plan(centre_x, radius, margin_mm=margin_mm, slabs=slabs)
        needed = set(NAMES[slabs[(gaps < nodule.margin_mm - 2) & (LUNGS > 0)]])
        for resection in nodule.options or [nodule.resection]:
            assert needed <= {*resection.segments, *resection.lobes, *resection.wedges}
        wholes.append((nodule.resection, {(one.segments, one.lobes) for one in nodule.options or [nodule.resection]}))
    for (plan_before, before), (plan_after, after) in pairwise(wholes):
        assert before == after if plan_before and plan_after else before & after
    assert any(proposed for proposed, _ in wholes)


def test_no_plan_where_the_lobes_are_not_known():
    nodule = plan(220)
    assert (nodule.lung, nodule.lobe, nodule.resection, nodule.options) == ("right lung", None, None, ())
    assert "no plan" in nodule.notes[0]
    assert plan(166).resection.wedges == ("right lung",)


def estimated(*names):
    lobes, segments = (
        tuple(replace(one, known="estimated", border_error_mm=8) if one.name in names else one for one in regions)
        for regions in (FINDINGS.lobes, FINDINGS.segments)
    )
    return replace(FINDINGS, lobes=lobes, segments=segments)


@pytest.mark.parametrize(
    ("centre_x", "names"),
    [(52, ["right S5"]), (112, ["right middle lobe", "right lower lobe"])],
    ids=["segment", "lobe"],
)
def test_an_estimated_border_is_moved_by_its_own_error_and_the_plan_says_so(centre_x, names):
    seen, unsure = plan(centre_x), plan(centre_x, findings=estimated(*names))
    assert (seen.resection.estimated, seen.resection.border_error_mm) == ((), None)
    assert unsure.resection is None
    assert seen.resection.procedure in [option.procedure for option in unsure.options]
    assert {option.border_error_mm for option in unsure.options if option.estimated} == {8}
    assert any("estimated borders" in note and "8 mm" in note for note in unsure.notes)


def test_a_margin_that_ends_near_an_estimated_border_is_not_said_to_be_inside():
    assert plan(30).margin_inside_segment is True
    assert plan(30, findings=estimated("right S5")).margin_inside_segment is None
    assert plan(20, findings=estimated("right S5")).margin_inside_segment is True


def test_taking_the_last_lobes_of_a_side_is_a_pneumonectomy():
    findings = replace(FINDINGS, absent_lobes=("right upper lobe",))
    assert plan(90, margin_mm=90, findings=findings).resection.procedure == "Right pneumonectomy"
    assert plan(90, margin_mm=90).resection.procedure.startswith("Lobectomy")


def test_each_resection_has_its_own_margin_and_lung_function():
    own, lobe, other, wedge = plan(24, resect=("right S4", "RML", "right S5", "wedge")).compared
    assert (own.margin_achieved_mm, own.margin_to_diameter) == pytest.approx((31, 31 / 9), rel=0.04)
    assert (own.thinnest.part, own.thinnest.nodule_point, own.thinnest.border_point) == (
        "right S5",
        (28, 24, 24),
        (60, 24, 24),
    )
    assert (own.functioning_ml, own.ppo_fev1, own.ppo_dlco) == (750, 2.4 * 750 / 800, None)
    assert (lobe.procedure, lobe.margin_achieved_mm) == ("Lobectomy of the right middle lobe", pytest.approx(91, abs=1))
    assert lobe.ppo_fev1 == pytest.approx(2.4 * 550 / 800)
    assert other.margin_achieved_mm == 0
    assert (wedge.procedure, wedge.margin_achieved_mm, wedge.divisions) == ("A wedge of right S4", 20, ())
    assert 4 / 3 * np.pi * 2.2**3 < wedge.removed_ml < 100


def test_a_segmentectomy_has_the_margin_only_with_its_wedges():
    alone, with_wedge = plan(46, resect=("right S4", "right S4 with wedge")).compared
    assert alone.margin_achieved_mm == pytest.approx(9, abs=1)
    assert (with_wedge.wedges, with_wedge.margin_achieved_mm) == (("right S5",), 20)


@pytest.mark.parametrize("text", ["left S4,left S5", "LEFT s4, S5", "ls4;LS5", "Lingula", "left_S4 and left-S5,"])
def test_a_resection_is_read_as_people_type_it(text):
    assert Request.parse(text).segments == {"left S4", "left S5"}


@pytest.mark.parametrize("text", ["S6", "left S7", "left S6,right S6", " , ", "left B6"])
def test_an_unclear_resection_is_wrong_usage(text):
    with pytest.raises(UsageError, match="--resect"):
        Request.parse(text)


@pytest.mark.parametrize(("text", "cause"), [("right S6", "not told apart"), ("RUL", "right S1 was not found")])
def test_a_resection_that_the_scan_cannot_support_is_not_guessed(text, cause):
    with pytest.raises(RefusedError, match=cause):
        Request.parse(text).parts(FINDINGS)
