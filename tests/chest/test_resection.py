import numpy as np
import pytest

from hilum.chest.resection import Planner
from hilum.core.anatomy import NOT_DETERMINED, Findings, Lobe, Segment
from hilum.core.volume import Geometry, Volume

GRID = Geometry.axial((24, 24, 130), (2, 2, 2))
X = np.broadcast_to(2 * np.arange(130), GRID.shape)


def plan(centre_x, radius=4, hu=20, margin_mm=20):
    """Slabs along x, 60 mm each: right S4, right S5, a lower lobe without segments, and lung without lobes."""
    lungs = np.pad(np.ones(np.subtract(GRID.shape, 2), np.uint8), 1)
    lobes, segments = (np.array(values, np.uint8)[X // 60] * lungs for values in ((2, 2, 3, 0, 0), (4, 5, 0, 0, 0)))
    findings = Findings(
        lobes=(Lobe("right middle lobe", 300, -850, 0), Lobe("right lower lobe", 500, -850, 0)),
        segments=(
            Segment("right S4", "right middle lobe", 100, -850, 0, "right B4", "right A4", NOT_DETERMINED, 3, 3, None),
            Segment("right S5", "right middle lobe", 200, -850, 0, "right B5", "right A5", "right V5", 3, 3, 3),
        ),
    )
    offsets = 2 * np.moveaxis(np.indices(GRID.shape), 0, -1) - [24, 24, centre_x]
    nodule = Volume((np.linalg.norm(offsets, axis=-1) <= radius).astype(np.uint8), GRID)
    planner = Planner(Volume(lungs, GRID), lobes, segments, 0 * lungs, findings, 1000, margin_mm)
    return planner.plan(1, Volume(np.full(GRID.shape, hu), GRID), nodule, "given")


def test_a_margin_inside_the_segment_takes_it_alone():
    nodule = plan(24, hu=-600)
    assert (nodule.segment, nodule.margin_inside_segment, nodule.texture) == ("right S4", True, "ground glass")
    assert nodule.segment_distances_mm == {"right S5": pytest.approx(31, abs=1)}
    assert nodule.resection.procedure == "Segmentectomy of right S4"
    assert (nodule.resection.arteries, nodule.resection.veins) == (("right A4",), ())
    assert (nodule.resection.remaining_ml, nodule.resection.remaining_percent) == (900, 90)


def test_a_large_nodule_asks_for_its_diameter_and_all_segments_make_a_lobectomy():
    nodule = plan(24, radius=14)
    assert (nodule.margin_mm, nodule.margin_inside_segment) == (28, False)
    assert nodule.resection.procedure == "Lobectomy of the right middle lobe"
    assert nodule.resection.bronchi == ("right middle lobe bronchus",)


def test_a_margin_across_a_fissure_is_taken_and_noted():
    nodule = plan(104)
    assert nodule.resection.procedure == "Segmentectomy of right S5, with a wedge of the right lower lobe"
    assert nodule.resection.removed_ml == 200
    assert "crosses a fissure into the right lower lobe (10 mm away)" in nodule.notes[0]
    assert plan(118).resection.procedure == "Lobectomy of the right lower lobe, with segmentectomy of right S5"
    assert plan(104, margin_mm=5).resection.procedure == "Segmentectomy of right S5"


def test_no_plan_where_the_lobes_are_not_known():
    nodule = plan(220)
    assert (nodule.lung, nodule.lobe, nodule.resection) == ("right lung", None, None)
    assert "no plan" in nodule.notes[0]
