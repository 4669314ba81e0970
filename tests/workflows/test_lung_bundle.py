import csv
import json

import numpy as np
import pytest
import torch
from monai.bundle import ConfigWorkflow
from scipy import ndimage

from hilum.chest.lungs.coarse_grid import resize
from hilum.core.errors import InputError, RefusedError
from hilum.core.overlap import dice
from hilum.core.volume import Geometry, Volume, resample
from hilum.formats.studies import read_only_scan
from hilum.formats.volumes import write_nifti
from hilum.runtime.weights import read_card
from hilum.transforms.lungs import tensor_to_volume
from hilum.workflows.bundle.recipe import load_recipe
from hilum.workflows.launch import load_job

BUNDLE = "lung_ct_segmentation"
UNUSED = {"dataset_dir": "unused", "output_dir": "unused"}
TINY = {"spacing_mm": 8.0, "widths": [8, 8], "patient_shape": [32, 32, 40], "steps_per_epoch": 2, "batch_size": 2}


@pytest.fixture(scope="module")
def segmenter():
    return load_recipe(BUNDLE, "evaluate", UNUSED).build("segmenter")


@pytest.fixture(scope="module")
def ct(phantom):
    small = resize(phantom.ct, tuple(size // 2 for size in phantom.ct.array.shape))
    return small.with_array(small.array.astype(np.int16))


@pytest.fixture(scope="module")
def truth(phantom, ct):
    return resample(phantom.lungs, ct.geometry)


@pytest.fixture(scope="module")
def lungs(segmenter, ct):
    return segmenter(ct)


@pytest.fixture
def site(tmp_path, ct, truth):
    (tmp_path / "site").mkdir()
    write_nifti(ct, tmp_path / "site" / "a.nii")
    write_nifti(truth, tmp_path / "site" / "a_lungs.nii")
    return tmp_path / "site"


def test_the_shipped_weights_find_both_lungs_of_the_phantom(lungs, truth):
    assert min(dice(lungs.labels.array == side, truth.array == side) for side in (1, 2)) > 0.96
    assert min(lungs.agreement.values()) > 0.95
    assert (lungs.coverage.lungs, lungs.coverage.cut, lungs.notes) == (("right", "left"), (), ())


def test_orientation_does_not_change_the_mask(segmenter, ct, lungs):
    geometry = Geometry(ct.array.shape[::-1], ct.geometry.affine[:, [2, 1, 0, 3]])
    turned = Volume(ct.array.T.copy(), geometry).crop(np.s_[::-1, :, ::-1])
    labels = segmenter(turned).labels
    assert labels.geometry is turned.geometry
    np.testing.assert_array_equal(labels.canonical().array, lungs.labels.canonical().array)


def test_a_host_that_knows_only_monais_ids_gets_the_same_mask(site, lungs):
    recipe = load_recipe(BUNDLE, "inference", UNUSED)
    preprocessing, inferer, postprocessing = map(recipe.build, ("preprocessing", "inferer", "postprocessing"))
    compute = recipe.build("compute")
    data = preprocessing({"image": site / "a.nii"})
    with compute.inference():
        data["pred"] = inferer(compute.move(data["image"][None]), recipe.build("network"))[0]
    result = postprocessing(data)["pred"]
    labels = tensor_to_volume(result).oriented_like(lungs.labels.geometry)
    assert labels.geometry.matches(lungs.labels.geometry)
    assert np.count_nonzero(labels.array != lungs.labels.array) < 1e-3 * np.count_nonzero(labels.array)
    assert result.meta["coverage"] == lungs.coverage


def test_overriding_the_inferer_or_preprocessing_changes_the_mask(ct, lungs):
    for override in ({"inferer#axes": ["sagittal"]}, {"preprocessing#transforms#2#spacing_mm": 3.0}):
        other = load_recipe(BUNDLE, "evaluate", UNUSED | override).build("segmenter")(ct)
        assert 0.8 < dice(other.labels.array > 0, lungs.labels.array > 0) < 0.999


def test_a_missing_lung_is_reported(segmenter, ct, truth):
    removed = ndimage.binary_dilation(truth.array == 2) & (truth.array != 1) & (ct.array < 20)
    lungs = segmenter(ct.with_array(np.where(removed, 20, ct.array)))
    assert lungs.coverage.lungs == ("right",)
    assert dice(lungs.labels.array == 1, truth.array == 1) > 0.96


def test_a_large_tumour_is_lung(tmp_path, data_dir):
    case = data_dir / "ct" / "test" / "LUNG1-002"
    (result,) = load_job(BUNDLE, "evaluate", {"dataset_dir": case, "output_dir": tmp_path}).run().cases
    assert result.facts["dice"] > 0.95
    assert result.facts["tumour_inside"] > 0.85


def test_an_abdomen_with_bowel_gas_and_a_head_are_refused(segmenter, data_dir):
    abdomen = read_only_scan(data_dir / "ct" / "train" / "ACRIN-FLT-001").volume.canonical().crop(np.s_[30:84, :, :])
    for scan in (abdomen, read_only_scan(data_dir / "ct" / "odd" / "gantry-tilt-head").volume):
        with pytest.raises(RefusedError, match="no lungs"):
            segmenter(scan)


def test_evaluation_scores_each_case_and_counts_a_refusal_against_the_weights(site, ct, truth, lungs, hilum):
    write_nifti(ct.with_array(ct.array + 1024), site / "b.nii")
    write_nifti(truth, site / "b_lungs.nii")
    write_nifti(ct, site / "c.nii")
    (site.parent / "out").mkdir()
    (site.parent / "out" / "scores.csv").write_text("my remarks")
    status, _ = hilum("evaluate", "lung", site, "-o", site.parent / "out")
    rows = list(csv.DictReader((site.parent / "out" / "scores.csv").open()))
    assert status == 1
    assert (site.parent / "out" / "earlier" / "1" / "scores.csv").read_text() == "my remarks"
    assert [(row["path"], row["status"]) for row in rows] == [
        ("b.nii", "refused"),
        ("a.nii", "done"),
        ("c.nii", "no labels"),
    ]
    expected = dice(lungs.labels.array > 0, truth.array > 0)
    overall = json.loads((site.parent / "out" / "report.json").read_text())["overall"]
    assert (float(rows[1]["dice"]), overall["dice"]["mean"]) == pytest.approx((expected, expected / 2), abs=1e-4)
    assert (site.parent / "out" / "report.html").read_text().count("data:image/jpeg") == 6


def test_training_on_a_sites_labels_validates_resumes_and_gives_weights_that_load(site, tmp_path):
    for name in "bcd":
        for suffix in (".nii", "_lungs.nii"):
            (site / f"{name}{suffix}").write_bytes((site / f"a{suffix}").read_bytes())
    settings = TINY | {"dataset_dir": site, "output_dir": tmp_path / "run"}
    first = load_job(BUNDLE, "train", settings | {"epochs": 1}).run()
    prepared = {path: path.stat().st_mtime_ns for path in (tmp_path / "run" / "prepared").iterdir()}
    resumed = load_job(BUNDLE, "train", settings | {"epochs": 2}).run()
    assert [row["epoch"] for row in resumed.rows] == [1, 2]
    assert resumed.rows[0] == first.rows[0]
    assert 0 <= resumed.rows[1]["val_dice"] <= 1
    assert len(prepared) == 4
    assert all(path.stat().st_mtime_ns == stamp for path, stamp in prepared.items())
    weights = tmp_path / "run" / "model.pt"
    assert read_card(weights).settings["widths"] == [8, 8]
    network = load_recipe(BUNDLE, "evaluate", UNUSED | {"weights": weights}).build("network")
    assert network(torch.zeros(1, 1, 4, 4, 4)).isfinite().all()


def test_training_refuses_unlabelled_scans_and_labels_that_miss_the_lungs(site, tmp_path, ct):
    settings = TINY | {"dataset_dir": site, "output_dir": tmp_path / "run"}
    write_nifti(ct.with_array((ct.array > 0).astype(np.uint8)), site / "a_lungs.nii")
    with pytest.raises(InputError, match="do not lie on the lungs"):
        load_job(BUNDLE, "train", settings)
    (site / "a_lungs.nii").unlink()
    with pytest.raises(InputError, match=r"a\.nii: has no lung labels"):
        load_job(BUNDLE, "train", settings)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("config", "kind"), [("train", "train"), ("evaluate", "infer")])
def test_the_configs_have_the_ids_that_monai_requires(bundles_dir, site, config, kind):
    path = bundles_dir / BUNDLE / "configs" / f"{config}.json"
    settings = {"dataset_dir": str(site), "output_dir": str(site.parent / "out")} | (TINY if kind == "train" else {})
    workflow = ConfigWorkflow(str(path), workflow_type=kind, logging_file=False, **settings)
    workflow.initialize()
    assert workflow.check_properties() == []
