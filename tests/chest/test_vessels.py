import importlib
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import ndimage

from hilum.chest.geometry.chain import Chain
from hilum.chest.geometry.filters import depths, dilate
from hilum.chest.geometry.forest import Forest
from hilum.chest.geometry.skeleton import NamedTree, Skeleton
from hilum.chest.vessels.branches import trace_vessel_map, vessel_facts
from hilum.chest.vessels.great_vessels import _with_common_trunk
from hilum.chest.vessels.naming import keep_guided, name_veins
from hilum.chest.vessels.stage import find_vessels
from hilum.core.chest.vessels import divisions
from hilum.core.specs import load_labels
from hilum.core.volume import Geometry, Volume

SPEC = load_labels("vessels")


def tree_of(spec, *stretches):
    """From (label, start, end, radius); a stretch leaves the node that lies at its start, if there is one."""
    points, radii, labels, parents = [], [], [], []
    for name, start, end, radius in stretches:
        last = next((index for index, point in enumerate(points) if np.allclose(point, start)), -1)
        for point in np.linspace(start, end, round(np.linalg.norm(np.subtract(end, start))) + 1)[last >= 0 :]:
            parents.append(last)
            last = len(points)
            points.append(point)
            radii.append(radius)
            labels.append(load_labels(spec)[name].value)
    skeleton = Skeleton(Forest(np.array(parents)), np.array(points), np.array(radii), None, None)
    return NamedTree(skeleton, np.array(labels, np.uint8), load_labels(spec))


AIRWAYS = tree_of(
    "airways",
    ("bronchus intermedius", (-25, 0, -10), (-25, 0, -40), 5),
    ("left upper lobe bronchus", (40, 0, -25), (60, 0, -25), 4),
)
LOWER_LOBE = (
    ("right interlobar artery", (-40, 0, -20), (-40, 0, -50), 6),
    ("right A6", (-40, 0, -40), (-40, 60, -40), 3),
    ("right A10", (-40, 30, -40), (-40, 30, -80), 1.5),
    ("pulmonary artery", (-40, 0, -50), (-40, 0, -70), 4),
    ("right A9", (-40, 0, -70), (-80, 0, -100), 2),
    ("right A10", (-40, 0, -70), (-40, 10, -120), 2.5),
    ("right inferior pulmonary vein", (-10, 10, -60), (-25, 10, -60), 7),
    ("pulmonary vein", (-25, 10, -60), (-25, 25, -60), 3),
    ("right V6", (-25, 25, -60), (-25, 50, -20), 2),
    ("right V6c", (-25, 25, -60), (-25, 70, -65), 2),
    ("right V10", (-25, 10, -60), (-25, 20, -120), 3),
)


def divided(vessels, *taken):
    return {(one.name, *one.also_serves) for one in divisions(vessel_facts(vessels, AIRWAYS).vessel_branches, taken)}


def test_a_branch_begins_at_its_parents_wall_and_a_segment_can_have_two():
    facts = vessel_facts(tree_of("vessels", *LOWER_LOBE), AIRWAYS)
    (superior,) = (one for one in facts.vessel_branches if one.name == "right A6")
    assert (superior.parent, superior.origin, superior.diameter_mm) == ("right interlobar artery", (-40, 6, -40), 6)
    assert {one.parent for one in facts.vessel_branches if one.name == "right A10"} == {"right A6", "right A9+A10 stem"}
    assert facts.vessel_stops == ("Not followed to the pulmonary trunk: the right interlobar artery.",)


def test_a_segmentectomy_keeps_the_intersegmental_vein_and_warns_of_a_shared_artery():
    vessels = tree_of("vessels", *LOWER_LOBE)
    assert divided(vessels, "right S6") == {("right A6", "right S10"), ("right V6",)}
    assert divided(vessels, "right basal segments") == {("right A9+A10 stem",), ("right A10",), ("right V10",)}
    assert divided(vessels, "right lower lobe") == {
        ("right A6",),
        ("right A9+A10 stem",),
        ("right inferior pulmonary vein",),
    }


def test_a_middle_lobe_vein_on_the_lower_vein_is_reported_and_spared():
    vessels = tree_of("vessels", *LOWER_LOBE, ("right V4", (-20, 10, -60), (-120, -110, -60), 2.5))
    assert vessel_facts(vessels, AIRWAYS).vessel_variants == (
        "A vein of the middle lobe joins the right inferior pulmonary vein.",
    )
    assert not {("right inferior pulmonary vein",), ("right V4",)} & divided(vessels, "right lower lobe")
    twig = tree_of("vessels", *LOWER_LOBE, ("right V4", (-20, 10, -60), (-40, -10, -60), 1))
    assert not vessel_facts(twig, AIRWAYS).vessel_variants


@pytest.mark.parametrize(("y", "expected"), [(-9, "mediastinal lingular"), (9, "behind the bronchus intermedius")])
def test_variants_go_by_the_side_of_the_bronchus(y, expected):
    vessels = tree_of(
        "vessels",
        ("left pulmonary artery", (20, y, -5), (50, y, -5), 9),
        ("left A4", (50, y, -5), (50, y, -170), 2.5),
        ("left superior pulmonary vein", (20, -30, -40), (40, -30, -40), 6),
        ("left V4", (40, -30, -40), (150, -140, -40), 2.5),
        ("right inferior pulmonary vein", (-5, y, -50), (-25, y, -50), 6),
        ("right V2", (-25, y, -50), (-25, y, 110), 2),
    )
    (variant,) = vessel_facts(vessels, AIRWAYS).vessel_variants
    assert expected in variant
    vessels.skeleton.radii[np.isin(vessels.skeleton.points[:, 2], [-20, -35])] = 0.7
    assert not vessel_facts(vessels, AIRWAYS).vessel_variants


@pytest.mark.parametrize(("fork_x", "is_common"), [(18, False), (42, True)])
def test_a_common_left_trunk_must_run_well_outside_the_atrium(fork_x, is_common):
    z, y, x = np.indices((70, 30, 80)) - np.array([35, 15, 0])[:, None, None, None]
    blood = (x < 20) | (np.hypot(y, np.abs(z) - np.maximum(x - fork_x, 0)) < 8)
    grid = Geometry.axial(blood.shape, (1, 1, 1), (0, -15, -35))
    points = np.array([(at, 0, side * max(at - fork_x, 0)) for side in (1, -1) for at in (32, 44)], float)
    names = np.repeat(["left superior pulmonary vein", "left inferior pulmonary vein"], 2)
    veins = Chain(Forest(np.array([-1, 0, -1, 2])), names, points, np.full(4, 7.0))
    assert (
        "left common pulmonary vein" in _with_common_trunk(veins, Volume(depths(blood), grid), x < 20).names
    ) == is_common


def test_a_vein_on_a_border_is_intersegmental_and_its_tributaries_are_not():
    segments = Volume(np.full((120, 9, 120), 8, np.uint8), Geometry.axial((120, 9, 120), (1, 1, 1), (-60, -4, 0)))
    segments.array[..., 61:] = 9
    ways = [((0, 0, 0), (0, 0, 110)), ((0, 0, 20), (-50, 0, 50)), ((0, 0, 40), (50, 0, 70))]
    named = name_veins(tree_of("vessels", *(("pulmonary vein", *way, 2) for way in ways)), segments, [8, 9])
    found = {(one.name, one.parent, one.intersegmental) for one in vessel_facts(named, AIRWAYS).vessel_branches}
    assert found == {("right V8b", None, True), ("right V8", "right V8b", False), ("right V9", "right V8b", False)}


def test_a_lobe_with_one_kind_of_vessel_gets_neither():
    lobes = Volume(np.full((2, 2, 2), 4, np.uint8), Geometry.axial((2, 2, 2), (1, 1, 1)))
    assert keep_guided(tree_of("vessels", *LOWER_LOBE), AIRWAYS, lobes)[1] is None
    vessels, reason = keep_guided(tree_of("vessels", *LOWER_LOBE[:6]), AIRWAYS, lobes)
    assert vessels.are("undetermined").all()
    assert reason == "left upper lobe: arteries and veins could not be told apart"


def test_depths_match_scipy():
    mask = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal((30, 40, 40)), 4) > -0.02
    assert depths(mask, 9) == pytest.approx(np.minimum(ndimage.distance_transform_edt(mask), 9), abs=0.25)


@pytest.fixture(scope="module")
def atlas(data_dir):
    """Its CT, with an aorta and a lymph node that touch the vessels; and what is found with flawless marks."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
        bench, bronchi = importlib.import_module("atlas_ct"), importlib.import_module("bronchi")
    lumen, truth = bench.atlas_labels()
    ct, lungs, _, truth = bench.render(lumen, truth, 250)
    skeleton = bronchi.traced(lumen)
    airways = NamedTree(skeleton, bronchi.named(skeleton), load_labels("airways"))
    carina = skeleton.points[airways.labels == 1]
    z, y, x = np.ix_(
        *(
            np.arange(size) - at
            for size, at in zip(ct.array.shape, ct.geometry.to_index(carina[carina[:, 2].argmin()]), strict=True)
        )
    )
    free = ~dilate((truth.array > 0) | (lumen.array > 0), 1)
    aorta = (np.hypot(x + 8, y + 42) < 15) & (np.abs(z) < 40) & free
    node = (np.sqrt((x + 2) ** 2 + (y + 2) ** 2 + (z + 20) ** 2) < 9) & free
    ct.array[aorta], ct.array[node] = 250, 60
    marks = SimpleNamespace(vessel=(truth.array > 0) * np.uint8(255), airway=(lumen.array > 0) * np.uint8(255))
    marks.opacity = marks.consolidation = (truth.array == SPEC["left V10"].value) * np.uint8(255)
    vessels = find_vessels(ct, lungs, (truth.array > 0) & (lungs.array > 0), marks, airways)
    return SimpleNamespace(truth=truth, vessels=vessels, airways=airways, others=aorta | node)


def test_the_atlas_gets_its_great_vessels_and_not_their_neighbours(atlas):
    found, truth = atlas.vessels.paint(), atlas.truth.array
    assert {4, 5, 6, 7, 8, 51, 52, 53, 54} <= set(np.unique(found))
    assert (found[atlas.others] > 0).mean() < 0.01
    arteries = [label.value for label in SPEC if label.properties["kind"] == "artery"]
    assert np.isin(found[np.isin(truth, [4, 5, 6])], arteries).mean() > 0.75
    assert (np.isin(found, arteries) == np.isin(truth, arteries))[(found > 1) & (truth > 0)].mean() > 0.93


def test_what_is_marked_as_opacity_is_no_vessel(atlas):
    assert not atlas.vessels.paint()[atlas.truth.array == SPEC["left V10"].value].any()


def test_a_bare_map_gives_the_atlas_its_own_branches(atlas):
    branches = vessel_facts(trace_vessel_map(atlas.truth), atlas.airways).vessel_branches
    parents = {(one.name, one.parent) for one in branches}
    assert {("pulmonary trunk", None), ("right pulmonary artery", "pulmonary trunk")} <= parents
    assert {("right A6", "right pulmonary artery"), ("right V6", "right inferior pulmonary vein")} <= parents
    assert all(branches[one.parent_index].kind == one.kind for one in branches if one.parent)


def test_a_branch_that_the_user_swaps_leaves_its_parent(atlas):
    labels = np.where(atlas.vessels.labels == SPEC["left A6"].value, SPEC["left V6"].value, atlas.vessels.labels)
    facts = vessel_facts(replace(atlas.vessels, labels=labels), atlas.airways)
    assert "left A6" not in {one.name for one in facts.vessel_branches}
    assert any("left V6" in sentence for sentence in facts.vessel_stops)
