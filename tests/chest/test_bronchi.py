"""Names of the bronchi, absent and collapsed lobes, and lobes that are unlike real ones."""

import importlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from hilum.chest import LobeStage
from hilum.chest.anatomy import ChestAnalysis
from hilum.chest.geometry.filters import dilate, erode
from hilum.chest.geometry.forest import Forest
from hilum.chest.geometry.grid import points_of, values_at
from hilum.chest.geometry.skeleton import NamedTree
from hilum.chest.lobes.division import ABSENT, find_lobes
from hilum.chest.lobes.fissures import FissurePoints, find_marked_sheets
from hilum.chest.lobes.plausibility import oddity
from hilum.core.specs import load_labels

SPEC = load_labels("airways")
NO_FISSURES = FissurePoints(np.empty((0, 3)), np.empty((0, 3)), np.empty(0))


@pytest.fixture(scope="module")
def bench():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
        return importlib.import_module("bronchi")


@pytest.fixture(scope="module")
def atlas(bench, data_dir):
    return bench.atlas(data_dir / "ct/shapes/atlas.zip")


@pytest.fixture(scope="module")
def whole(bench, phantom):
    return bench.surveyed(phantom.ct, phantom.lungs)


def test_the_atlas_gets_all_names_and_keeps_them_when_one_bronchus_is_cut_off(bench, atlas):
    wrong = {value: bench.misnamed_in_atlas(atlas, value) for value in (0, *bench.SEGMENTAL)}
    assert not {value: names for value, names in wrong.items() if names}


@pytest.mark.parametrize(
    ("name", "source", "above_mm"),
    [("right B1", "trachea", 12), ("right B1", "right main bronchus", 8), ("right B2", "bronchus intermedius", 20)],
)
def test_a_bronchus_that_leaves_the_trunk_keeps_its_name(bench, whole, name, source, above_mm):
    tree, labels = whole.tree("airways").skeleton, whole.tree("airways").labels
    own, trunk = np.flatnonzero(labels == SPEC[name].value), np.flatnonzero(labels == SPEC[source].value)
    first, heights = own[tree.reach[own].argmax()], tree.points[trunk, 2]
    parent = trunk[np.abs(heights - heights.min() - above_mm).argmin()]
    parents, points = tree.forest.parents.copy(), tree.points.copy()
    parents[first] = parent
    moved = tree.forest.spread(np.arange(len(parents)) == first, np.logical_or)
    points[moved] += tree.points[parent] - tree.points[first] - (8, 0, 0)
    assert bench.misnamed(labels, bench.named(replace(tree, forest=Forest(parents), points=points))) == []


def test_b2_and_b3_keep_their_names_on_a_stem_of_their_own(bench, whole):
    tree, labels = whole.tree("airways").skeleton, whole.tree("airways").labels
    own = np.flatnonzero(labels == SPEC["right B1"].value)
    stem = np.flatnonzero(labels == SPEC["right upper lobe bronchus"].value)
    first, parent = own[tree.reach[own].argmax()], tree.forest.ancestors(3)[stem[tree.reach[stem].argmax()]]
    parents, points = tree.forest.parents.copy(), tree.points.copy()
    parents[first] = parent
    points[own] += tree.points[parent] - tree.points[first] + (-8, 0, 4)
    assert bench.misnamed(labels, bench.named(replace(tree, forest=Forest(parents), points=points))) == []


def test_without_b7_no_other_bronchus_takes_its_name(bench, whole):
    tree, labels = whole.tree("airways").skeleton, whole.tree("airways").labels
    b7 = labels == SPEC["right B7"].value
    given = bench.named(tree.without(b7, keep_voxels=False))
    assert bench.misnamed(labels[~b7], given) == []
    assert SPEC["right B7"].value not in given


@pytest.mark.parametrize(("lobe", "room_left"), [(1, 0.15), (2, 0.1), (3, 0.4), (4, 0.45), (5, 0.45)])
def test_a_removed_lobe_is_absent_and_the_others_fill_the_lung(bench, whole, lobe, room_left):
    found, truth = bench.operated(whole, lobe, room_left, 4)
    given, airways = found.labels("lobes").array, found.tree("airways")
    assert found.undetermined == {lobe: ABSENT}
    assert set(found.absent) == {lobe}
    assert ((given > 0) == (found.lungs.array > 0)).all()
    assert (given == truth)[(truth > 0) & (truth != lobe)].mean() > 0.93
    assert len(found.fissures) == 2
    before = whole.tree("airways")
    staying = set(before.served("segment")[before.served("lobe") != lobe].tolist()) - {0}
    assert set(airways.points_by("segment")) <= staying
    assert len(airways.points_by("segment")) >= len(staying) - 1
    for value, points in airways.points_by("lobe").items():
        assert value == lobe or np.bincount(values_at(found.ct.with_array(truth), points))[1:].argmax() + 1 == value


def test_an_airless_lobe_behind_a_stump_is_collapsed(bench, whole):
    ct, lobes = bench.remove_lobe(whole.ct, whole.labels("lobes").array, whole.tree("airways"), 1, 0.3)
    found = bench.surveyed(ct, ct.with_array(bench.SIDE_OF_LOBE[lobes.array]))
    given, truth = found.labels("lobes").array, found.grid.sample_labels(lobes).array
    assert (set(found.collapsed), set(found.absent)) == ({1}, set())
    assert min((given[truth == lobe] == lobe).mean() for lobe in (1, 2, 3)) > 0.85


@pytest.mark.parametrize("lobe", range(1, 6))
def test_a_lobe_whose_bronchus_is_not_found_is_not_absent(bench, whole, lobe):
    lungs, vessels, blind = one_lung(whole, bench.SIDE_OF_LOBE[lobe], hidden=lobe)
    lobes = find_lobes(whole.ct, lungs, vessels, NO_FISSURES, blind)
    assert not lobes.absent
    assert lobes.missing[lobe].endswith("bronchus was found")


def test_a_seen_fissure_overrules_bronchi_that_were_read_without_a_lobe(whole):
    true = whole.tree("airways")
    misread = np.where(true.served("lobe") == 5, SPEC["left B5"].value, true.labels)
    kept = []
    stages = [lambda survey: survey.add("airways", replace(true, labels=misread)), LobeStage(), kept.append]
    ChestAnalysis(stages=stages)(whole.source_ct, whole.source_lungs)
    assert not kept[0].undetermined
    assert (kept[0].tree("airways").labels == true.labels).all()
    assert (kept[0].labels("lobes").array == whole.labels("lobes").array).all()


def one_lung(whole, side, hidden=0):
    """A lung with its true lobes, its vessels and its airways, less those of a `hidden` lobe."""
    airways = whole.tree("airways")
    kept = ~airways.skeleton.forest.spread(airways.served("lobe") == (hidden or -1), np.logical_or)
    airways = NamedTree(airways.skeleton.without(~kept, keep_voxels=False), airways.labels[kept], SPEC)
    lungs = whole.lungs.with_array(whole.lungs.array * (whole.lungs.array == side))
    return lungs, dilate(whole.ct.array > -500, 1) & (lungs.array > 0), airways


def test_consolidation_behind_a_blocked_bronchus_is_no_collapse_where_the_fissure_shows(whole):
    lungs, vessels, airways = one_lung(whole, 2, hidden=5)
    truth = whole.labels("lobes").array
    ct = whole.ct.with_array(np.where(erode(truth == 5, 8), 20, whole.ct.array).astype(np.int16))
    lobes = find_lobes(ct, lungs, vessels, find_marked_sheets(whole.marks.fissure, lungs), airways)
    assert not lobes.collapsed
    assert (lobes.labels == truth)[lungs.array > 0].mean() > 0.95


def test_the_right_lobes_of_a_chest_in_expiration_follow_its_flat_fissures(bench, data_dir):
    found = bench.surveyed(*bench.scan("LCTSC-S1-101"))
    assert not found.undetermined
    assert {one.name: one.seen_percent for one in found.fissures}["horizontal fissure"] > 40


def test_real_lobes_are_plausible_and_a_slab_to_the_back_is_not(bench, data_dir):
    for path in sorted(data_dir.glob("ct/shapes/lobes/*"))[::10]:
        for lobe, own, lung in bench.annotated_lobes(path):
            assert oddity(lobe, own, lung) is None
            slab = np.abs(lung[:, 2] - np.median(lung[:, 2])) < 15
            assert lobe != 2 or oddity(lobe, lung[slab], lung) == "too far back"


def test_a_clear_fissure_in_an_impossible_place_gives_no_lobes(whole):
    lungs = whole.lungs.with_array(whole.lungs.array * (whole.lungs.array == 2))
    inside, airways = points_of(lungs.array > 0, lungs.geometry), whole.tree("airways")
    unnamed = replace(airways, labels=np.ones_like(airways.labels))

    def cut_at(share_below):
        normal = np.array([0, -0.8, 0.6])
        heights = inside @ normal - np.quantile(inside @ normal, share_below)
        sheet, vessels = inside[np.abs(heights) < 0.6], np.zeros(lungs.array.shape, bool)
        vessels[lungs.array > 0] = (np.abs(heights) > 5) & (np.random.default_rng(0).random(len(inside)) < 0.05)
        fissure = FissurePoints(sheet, np.tile(normal, (len(sheet), 1)), np.full(len(sheet), len(sheet)))
        return find_lobes(whole.ct, lungs, vessels, fissure, unnamed)

    assert np.count_nonzero(cut_at(0.4).labels == 5) / len(inside) == pytest.approx(0.4, abs=0.02)
    assert "leaves the left lower lobe too small" in cut_at(0.2).missing[5]
