from dataclasses import replace

import cc3d
import numpy as np
import pytest
from scipy import ndimage

from hilum.chest import AirwayStage, ChestAnalysis, LobeStage, VesselStage
from hilum.chest.geometry.grid import values_at
from hilum.chest.lobes.segments import find_segments
from hilum.chest.lobes.territories import Course, Territories
from hilum.chest.vessels.naming import ARTERY, UNDETERMINED
from hilum.core.anatomy import rounded_ml
from hilum.core.specs import load_labels
from hilum.core.volume import Geometry, Volume

SPEC = load_labels("segments")
NOWHERE = np.zeros((0, 3))


@pytest.fixture(scope="module")
def chest(phantom):
    """The phantom's lobes at 2 mm, its airways and its vessels."""
    surveys = []
    ChestAnalysis(stages=[AirwayStage(), LobeStage(), VesselStage(), surveys.append])(
        phantom.ct, phantom.lungs, lobes=phantom.lobes
    )
    lobes = surveys[0].labels("lobes").crop((slice(None, None, 2),) * 3)
    return lobes.with_array(lobes.array.copy()), surveys[0].tree("airways"), surveys[0].tree("vessels")


@pytest.fixture(scope="module")
def whole(chest):
    return find_segments(*chest)


def hidden(chest, *names, arteries=False):
    """Takes the names off these segments' bronchi and arteries, and hides the arteries too if asked."""
    lobes, airways, vessels = chest
    bronchus, artery = (np.isin(tree.served("segment"), [SPEC[name].value for name in names]) for tree in chest[1:])
    airways = replace(airways, labels=np.where(bronchus, airways.spec["unnamed bronchus"].value, airways.labels))
    return (
        lobes,
        airways,
        replace(vessels, labels=np.where(artery, UNDETERMINED if arteries else ARTERY, vessels.labels)),
    )


def only(chest, *lobes):
    return chest[0].with_array(chest[0].array * np.isin(chest[0].array, lobes)), *chest[1:]


def names_of(found, evidence=None):
    return {SPEC[value].name for value, basis in found.bases.items() if evidence in (None, basis.evidence)}


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def test_each_segment_is_one_piece_that_holds_its_bronchus_and_reaches_the_pleura(chest, whole):
    lobes, airways, _ = chest
    pleura = ndimage.binary_dilation(lobes.array == 0)
    assert len(names_of(whole, "bronchus")) == 18
    for value, points in airways.points_by("segment").items():
        own, held = whole.labels == value, values_at(lobes.with_array(whole.labels), points)
        assert cc3d.connected_components(own).max() == 1
        assert (own & pleura).sum() > 100
        assert (held[held > 0] == value).mean() > 0.8


def test_without_its_bronchus_a_segment_follows_its_artery(chest, whole):
    found = find_segments(*hidden(chest, "right S2", "left S10"))
    assert names_of(found, "artery") == {"right S2", "left S10"}
    assert len(names_of(found, "bronchus")) == 16
    for value in (2, 18):
        assert dice(found.labels == value, whole.labels == value) > 0.85
        assert (chest[2].served("segment")[found.vessels.served("segment") == value] == value).mean() > 0.8


def test_without_either_it_is_estimated_and_its_neighbours_stay(chest, whole):
    found = find_segments(*hidden(chest, "right S2", "right S8", "left S3", arteries=True))
    assert {SPEC[value].name for value, basis in found.bases.items() if basis.known == "estimated"} == {
        "right S2",
        "right S8",
        "left S3",
    }
    assert found.bases[2].border_error_mm > found.bases[1].border_error_mm
    assert (len(found.bases), found.coarse) == (18, {})
    assert (found.labels == whole.labels)[whole.labels > 0].mean() > 0.9


def test_beside_a_missing_lobe_nothing_is_estimated_but_groups(chest, whole):
    found = find_segments(*only(hidden(chest, "right S2", "right S9", "left S4", "left S5"), 1, 3, 4))
    assert names_of(found) == {"right S6", "right basal segments"}
    assert set(np.unique(found.labels)) == {0, 6, SPEC["right basal segments"].value}
    assert dice(found.labels == 6, whole.labels == 6) > 0.85
    assert "right B2 was not found" in found.coarse[1]
    assert "left B4 was not found" in found.coarse[4]


def test_a_missing_b7_costs_such_a_lobe_no_other_segment(chest):
    found = find_segments(*only(hidden(chest, "right S7"), 3))
    assert names_of(found, "bronchus") == names_of(found) == {"right S6", "right S8", "right S9", "right S10"}
    assert ((found.labels > 0) == (chest[0].array == 3)).all()


def test_nothing_is_estimated_in_a_lobe_that_the_scan_cuts_off(chest):
    lobes, *trees = only(hidden(chest, "left S10"), 4, 5)
    found = find_segments(lobes.crop((slice(int(0.3 * len(lobes.array)), None), slice(None), slice(None))), *trees)
    assert {name for name in names_of(found) if SPEC[name].properties["lobe"] == "left lower lobe"} == {
        "left S6",
        "left basal segments",
    }
    assert "the scan cuts it off" in found.coarse[5]


def test_a_collapsed_lobe_is_not_divided(chest):
    found = find_segments(*only(chest, 4, 5), collapsed=[5])
    assert not found.labels[chest[0].array == 5].any()
    assert "airless" in found.coarse[5]


def test_a_name_in_the_wrong_place_is_not_believed(chest, whole):
    lobes, airways, vessels = only(hidden(chest, "right S4", arteries=True), 1, 2, 3)
    labels = np.where(airways.served("segment") == 10, airways.spec["right B4"].value, airways.labels)
    found = find_segments(lobes, replace(airways, labels=labels), vessels)
    assert found.bases[4].known == "estimated"
    assert dice(found.labels == 4, whole.labels == 4) > 0.7


@pytest.mark.parametrize("names", [("right B9", "right B10"), ("right B6", "right B8"), ("left B1+2", "left B5")])
def test_segments_follow_bronchi_that_the_user_swapped(chest, whole, names):
    lobes, airways, vessels = chest
    bronchi = [airways.spec[name] for name in names]
    labels = airways.labels.copy()
    for old, new in (bronchi, bronchi[::-1]):
        labels[airways.labels == old.value] = new.value
    lobe = load_labels("lobes")[bronchi[0].properties["lobe"]].value
    found = find_segments(*only((lobes, replace(airways, labels=labels), vessels), lobe), given=[lobe])
    first, second = (SPEC[one.properties["segment"]].value for one in bronchi)
    assert dice(found.labels == first, whole.labels == second) > 0.8
    assert dice(found.labels == second, whole.labels == first) > 0.8
    assert {basis.evidence for basis in found.bases.values()} == {"bronchus"}


def test_a_branch_that_the_user_gave_to_a_far_segment_takes_its_ground_along(chest, whole):
    lobes, airways, vessels = only(chest, 3)
    labels = np.where(airways.served("segment") == 8, airways.spec["right B6"].value, airways.labels)
    found = find_segments(lobes, replace(airways, labels=labels), vessels, given=[3])
    held = values_at(lobes.with_array(found.labels), airways.points_by("segment")[8])
    assert (held == 6).mean() > 0.8
    assert (found.labels[whole.labels == 6] == 6).mean() > 0.8


@pytest.fixture
def halves():
    """A cube of 80 mm, and planes that halve it at x = 39."""
    cube = Territories(Volume(np.ones((40, 40, 40), bool), Geometry.axial((40, 40, 40), (2, 2, 2))))
    return cube, np.array([[0.0, 0], [-1, 1], [0, 0], [0, 0]])


def test_a_border_moves_to_a_vein_beside_it_and_not_to_one_far_off(halves):
    cube, planes = halves
    courses = [Course(NOWHERE, NOWHERE, NOWHERE)] * 2

    def border_x(vein_x):
        vein = np.array([(vein_x, y, 40) for y in range(80)], float)
        return 2 * cube.draw(cube.scores(planes, courses, vein), np.array([1, 2]))[20, 20].argmax() - 1

    assert border_x(42) == pytest.approx(42, abs=1.1)
    assert border_x(60) == 39


def test_a_misread_artery_draws_no_finger(halves):
    cube, planes = halves
    line = np.array([(x, 40, 40) for x in range(10, 78)], float)
    courses = [Course(NOWHERE, NOWHERE, line), Course(NOWHERE, NOWHERE, NOWHERE)]
    labels = cube.draw(cube.scores(cube.fit(planes, courses, 1), courses, NOWHERE), np.array([1, 2]))
    assert (labels[..., 22:] == 2).all()


@pytest.mark.parametrize(
    ("volume", "error", "shown"), [(1234.5, None, 1234), (1234.5, 1, 1230), (187, 7, 180), (63, 4, 65)]
)
def test_volumes_are_rounded_to_match_their_borders(volume, error, shown):
    assert rounded_ml(volume, error) == shown


def test_a_piece_that_the_lobes_shape_cuts_off_joins_its_neighbour(halves):
    cube, planes = halves
    mask = cube.lobe.array.copy()
    mask[:, 28:32, 10:] = False
    scores = cube.scores(planes, [Course(NOWHERE, NOWHERE, NOWHERE)] * 2, NOWHERE)
    labels = Territories(cube.lobe.with_array(mask)).draw(scores, np.array([1, 2]))
    assert (labels[:, 32:] == 1).all()
    assert (labels[:, :28, 20:] == 2).all()
