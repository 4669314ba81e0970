"""Whatever a MONAI user puts in the lung's config takes effect, or is refused."""

import shutil
import subprocess
import sys

import nibabel
import numpy as np
import pytest
import torch
from ignite.engine import Events
from monai.bundle import ConfigWorkflow, ckpt_export
from monai.data import DataLoader, Dataset
from monai.engines import SupervisedEvaluator
from monai.handlers import MeanDice, from_engine
from monai.transforms import LoadImage

from hilum.core.errors import InputError, RefusedError, UsageError
from hilum.core.overlap import dice
from hilum.formats.dicom.ct_series import write_ct_series
from hilum.formats.volumes import read_volume, write_nifti
from hilum.inferers.tri_axis import TriAxisInferer
from hilum.networks.lungs import TriAxisNetwork
from hilum.runtime.weights import read_card, save_weights
from hilum.synthetic.ct.phantom import make_phantom
from hilum.transforms.ct_reader import CtReader
from hilum.transforms.lungs import tensor_to_volume
from hilum.workflows.bundle.recipe import load_recipe

BUNDLE = "lung_ct_segmentation"


def step(name, keys="image", **arguments):
    return {"_target_": name, "keys": keys, **arguments}


LOAD = step("LoadImaged", ensure_channel_first=True)
CHECK, SHRINK = step("hilum.transforms.CheckHounsfieldd"), step("hilum.transforms.ShrinkToBodyd")
LABEL = step("hilum.transforms.LabelLungsd", "pred")


def monais(axcodes="RAS", spacing_mm=2.0):
    return [LOAD, step("Orientationd", axcodes=axcodes), step("Spacingd", pixdim=[spacing_mm] * 3)]


def recipe(config="inference", pre=None, post=None, **keys):
    steps = {"preprocessing#transforms": pre, "postprocessing#transforms": post}
    return load_recipe(BUNDLE, config, {"precision": "float32"}, {k: v for k, v in steps.items() if v} | keys)


@pytest.fixture(scope="module")
def patient():
    return make_phantom((5.0, 2.5, 2.5))


@pytest.fixture(scope="module")
def expected(patient):
    return recipe().build("segmenter")(patient.ct).labels


@pytest.fixture
def site(patient, tmp_path):
    (tmp_path / "in").mkdir()
    write_nifti(patient.ct, tmp_path / "in" / "a.nii")
    return {"dataset_dir": str(tmp_path / "in"), "output_dir": str(tmp_path / "out")}


def least_dice(first, second):
    return min(dice(first.array == side, second.array == side) for side in (1, 2))


@pytest.mark.parametrize("steps", [None, monais("LIP")], ids=["shipped", "monais"])
def test_a_stock_evaluator_gives_the_jobs_mask(site, expected, steps):
    parts = recipe(pre=steps)
    data = Dataset([{"image": site["dataset_dir"] + "/a.nii"}], parts.build("preprocessing"))
    pieces = {key: parts.build(key) for key in ("network", "inferer", "postprocessing")}
    evaluator = SupervisedEvaluator("cpu", DataLoader(data), **pieces)
    evaluator.run()
    pred = evaluator.state.output[0]["pred"]
    labels = tensor_to_volume(pred).oriented_like(expected.geometry)
    assert pred.shape[1:] == nibabel.load(site["dataset_dir"] + "/a.nii").shape
    assert labels.geometry.matches(expected.geometry)
    assert least_dice(labels, expected) > (0.98 if steps else 0.9999)
    assert min(pred.meta["agreement"].values()) > 0.9


@pytest.mark.parametrize("axcodes", ["RAS", "AIL"])
def test_monais_orientation_and_spacing_give_the_same_lungs(patient, expected, axcodes):
    labels = recipe(pre=monais(axcodes)).build("segmenter")(patient.ct).labels
    assert least_dice(labels, expected) > 0.98


@pytest.mark.parametrize(
    "changes",
    [
        {"spacing_mm": 8.0},
        {"pre": [LOAD, SHRINK, step("NormalizeIntensityd")]},
        {"pre": [LOAD, SHRINK, step("ShiftIntensityd", offset=500)]},
        {"pre": [LOAD, SHRINK, step("CenterSpatialCropd", roi_size=[60, -1, -1])]},
        {"pre": monais(spacing_mm=3.0), "inferer": {"_target_": "SimpleInferer"}},
        {"post": [step("Activationsd", "pred", sigmoid=True), LABEL]},
    ],
    ids=["spacing", "scaling", "shift", "crop", "inferer", "sigmoid"],
)
def test_steps_that_do_not_suit_the_network_are_refused(patient, changes):
    segmenter = recipe(**changes).build("segmenter")
    with pytest.raises((RefusedError, UsageError)):
        segmenter(patient.ct)


def test_another_inferer_that_suits_the_network_is_taken(patient, expected):
    mask = recipe(inferer={"_target_": "SimpleInferer"}).build("segmenter")(patient.ct)
    assert (mask.agreement, least_dice(mask.labels, expected)) == ({}, pytest.approx(1, abs=1e-4))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"pre": [LOAD | {"reader": "NibabelReader"}, CHECK, SHRINK]}, "must be hilum.transforms.CtReader"),
        ({"pre": [LOAD | {"keys": ["image", "label"]}, CHECK, SHRINK]}, "only the key image"),
        ({"preprocessing#transforms#0#reverse_indexing": True}, "cannot apply reverse_indexing"),
        ({"post": [LABEL, step("SaveImaged", "pred", data_root_dir="in")]}, "data_root_dir"),
        ({"post": [step("AsDiscreted", "pred", threshold=0.5)]}, "must hold LabelLungsd"),
    ],
)
def test_what_cannot_apply_is_refused_before_any_scan(changes, cause):
    with pytest.raises(UsageError, match=cause):
        recipe(**changes).build("segmenter")


def test_the_arguments_of_loading_take_effect(patient):
    with pytest.raises(RefusedError, match="not Hounsfield units"):
        recipe(**{"preprocessing#transforms#0#dtype": "uint8"}).build("segmenter")(patient.ct)


def test_the_reader_matches_monais_on_a_file_and_reads_an_export(patient, site, tmp_path):
    ours, theirs = (LoadImage(reader)(tmp_path / "in" / "a.nii") for reader in (CtReader, "NibabelReader"))
    assert torch.equal(ours, theirs.clamp(min=-1024))
    np.testing.assert_allclose(ours.affine, theirs.affine, atol=1e-4)
    write_ct_series(patient.ct, tmp_path / "export" / "deep")
    assert torch.equal(LoadImage(CtReader)(tmp_path / "export"), ours)
    with pytest.raises(InputError):
        LoadImage(CtReader)(tmp_path / "absent")


def test_evaluation_gives_handlers_the_masks(patient, site, tmp_path):
    write_nifti(patient.lungs, tmp_path / "in" / "a_lungs.nii")
    metrics = {}

    class Scorer:
        def attach(self, engine):
            MeanDice(output_transform=from_engine(["pred", "label"])).attach(engine, "monais")
            engine.add_event_handler(Events.COMPLETED, lambda: metrics.update(engine.state.metrics))

    job = recipe("evaluate", **site).build_job()
    job.val_handlers = [Scorer()]
    (case,) = job.run().cases
    assert metrics["monais"] == pytest.approx(metrics["dice"]) == case.facts["dice"]


def test_saved_images_lie_like_the_source_under_the_cases_name(patient, site, tmp_path):
    write_ct_series(patient.ct, tmp_path / "export" / "Doe_Jane", PatientName="Doe^Jane")
    save = step("SaveImaged", "pred", output_dir="@output_dir", output_postfix="seg", output_dtype="uint8")
    keys = site | {"dataset_dir": str(tmp_path / "export"), "mask_only": True}
    (case,) = recipe(post=[LABEL, save], **keys).run().cases
    saved, own = (nibabel.load(case.folder / name) for name in (f"{case.case}_seg.nii.gz", "lungs.nii.gz"))
    np.testing.assert_array_equal(saved.dataobj, own.dataobj)
    np.testing.assert_allclose(saved.affine, own.affine, atol=1e-4)
    assert not list((tmp_path / "out").rglob("*Doe*"))


def test_a_copys_checkpoint_loader_takes_effect_under_monais_runner(bundles_dir, site, expected, tmp_path):
    copy, other = shutil.copytree(bundles_dir / BUNDLE, tmp_path / "copy"), tmp_path / "other.pt"
    weights = copy / "models" / "model.pt"
    shutil.copy(weights, other)
    save_weights(TriAxisNetwork(), weights, read_card(other).settings, "Untrained")
    handlers = [
        {"_target_": "CheckpointLoader", "load_path": str(other), "load_dict": {"model": "@network"}},
        {"_target_": "StatsHandler", "iteration_log": False},
    ]
    options = site | {"config_file": copy / "configs" / "inference.json", "mask_only": True, "handlers": handlers}
    command = [sys.executable, "-m", "monai.bundle", "run", *(f"--{key}={value}" for key, value in options.items())]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "total_ml" in run.stdout
    (report,) = (tmp_path / "out").glob("*/report.json")
    assert read_card(other).sha256 in report.read_text()
    assert least_dice(read_volume(report.with_name("lungs.nii.gz")), expected) > 0.99


def test_a_workflows_evaluator_runs_by_itself(bundles_dir, site, expected):
    path = str(bundles_dir / BUNDLE / "configs" / "inference.json")
    workflow = ConfigWorkflow(path, workflow_type="infer", logging_file=False, mask_only=True)
    workflow.initialize()
    with pytest.raises(UsageError, match="is required"):
        workflow.evaluator.run()
    workflow.dataset_dir, workflow.parser["output_dir"] = site["dataset_dir"], site["output_dir"]
    workflow.initialize()
    (case,) = workflow.evaluator.run().cases
    assert least_dice(tensor_to_volume(workflow.evaluator.output(case)["pred"]), expected) > 0.99


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_export_with_its_defaults_agrees_at_any_size(bundles_dir, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(bundles_dir / BUNDLE, tmp_path / "copy"))
    ckpt_export(config_file="configs/inference.json")
    scripted, network = torch.jit.load("models/model.ts"), recipe(device="cpu").build("network")
    torch.manual_seed(0)
    with torch.no_grad():
        for shape in [(1, 1, 1, 1, 1), (2, 1, 5, 17, 23), (1, 1, 40, 16, 33)]:
            image = torch.randn(shape) * 400 - 600
            vote = network(image)
            torch.testing.assert_close(scripted(image), vote, atol=1e-4, rtol=0)
            torch.testing.assert_close(TriAxisInferer()(image, scripted).as_tensor(), vote, atol=1e-4, rtol=0)
