"""Every bundle's train.json, as a user of MONAI or of release 0.2.0 meets it."""

import json
import shutil

import pytest
import torch
from monai.bundle import ConfigWorkflow

from hilum.core.errors import HilumError, UsageError
from hilum.formats.volumes import write_nifti
from hilum.runtime.weights import read_card
from hilum.synthetic.ct.phantom import make_phantom
from hilum.workflows.bundle.finding import find_config
from hilum.workflows.launch import load_job

FRAMES = {"size": [64, 64], "val_interval": 1}
TINY = {
    "lung": {"spacing_mm": 8.0, "widths": [8, 8], "patient_shape": [32, 32, 40], "findings#haze": 0.5},
    "overlay": {"size": [64, 64], "weights": "overlay", "augment#blood": 0.5},
    "track": {"size": [64, 64], "encoder": "test_convnext", "widths": [8, 8, 16, 16], "hidden": 64, "layers": 1},
    "guide": FRAMES | {"encoder": "test_resnet", "width": 16},
    "puncture": FRAMES | {"width": 4, "train#trainer#average_decay": 0.9},
}
pytestmark = [pytest.mark.parametrize("name", TINY), pytest.mark.filterwarnings("ignore::UserWarning")]


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    folder, phantom = tmp_path_factory.mktemp("scans"), make_phantom((8.0,) * 3)
    for case in "abcd":
        write_nifti(phantom.ct, folder / f"{case}.nii")
        write_nifti(phantom.lungs, folder / f"{case}_lungs.nii")
    return folder


@pytest.fixture
def options(name, scans, labelled_frames, tmp_path):
    places = {"dataset_dir": scans if name == "lung" else labelled_frames, "output_dir": tmp_path / "run"}
    encoder = {"pretrained": False} if name in ("track", "guide") else {}
    return places | TINY[name] | encoder | {"epochs": 2, "steps_per_epoch": 1, "batch_size": 2}


def test_without_data_the_trainer_is_built_and_only_running_it_is_refused(name, tmp_path):
    workflow = ConfigWorkflow(str(find_config(name, "train")), logging_file=False, output_dir=str(tmp_path))
    workflow.initialize()
    assert workflow.check_properties() == []
    with pytest.raises(HilumError, match="nothing to train on"):
        workflow.trainer.run()
    assert not any(tmp_path.iterdir())


def test_monais_handlers_and_inferers_take_effect(name, options, tmp_path):
    seen, folder = tmp_path / "seen.txt", str(tmp_path / "own")
    note = f"print(%s, file=open({str(seen)!r}, 'a'))"
    saver = {"_target_": "CheckpointSaver", "save_dir": folder, "save_dict": {"model": "@network"}}
    noting = "$lambda inputs, network, *more: " + note % "'inferer'" + " or @own_inferer(inputs, network, *more)"
    inferer = json.loads(find_config(name, "train").read_text())["train"]["inferer"]
    scheduler = {"_target_": "torch.optim.lr_scheduler.StepLR", "optimizer": "@optimizer", "step_size": 1}
    steps = {
        "train#handlers": [
            {"_target_": "LrScheduleHandler", "lr_scheduler": scheduler},
            {"_target_": "ValidationHandler", "validator": "@validate#evaluator", "interval": 2},
            {"_target_": "StatsHandler", "output_transform": "$lambda out: " + note % "out[0]['loss'].ndim"},
        ],
        "validate#handlers": [
            saver | {"save_key_metric": True, "key_metric_filename": "best.pt"},
            {"_target_": "EarlyStopHandler", "patience": 1, "score_function": "$lambda engine: -engine.state.epoch"},
        ],
        "own_inferer": inferer,
        "train#inferer": noting,
        "validate#inferer": "@train#inferer",
    }
    record = load_job(name, "train", options | {"epochs": 9, "learning_rate": 0.01}, steps).run()

    epochs = 2 if name == "overlay" else 4  # Fine-tuning is also validated at the start.
    assert [row["epoch"] for row in record.rows if "val_" in str(row)] == [2, 4][: epochs // 2]
    assert seen.read_text().split().count("0") == epochs
    assert seen.read_text().count("inferer") >= (2 if name in ("lung", "guide") else epochs + 2)
    groups = torch.load(tmp_path / "run" / "checkpoint.pt")["optimizer"]["param_groups"]
    assert max(group["lr"] for group in groups) == pytest.approx(0.01 * 0.1**epochs)
    assert torch.load(tmp_path / "own" / "best.pt").keys() == torch.load(tmp_path / "run" / "model.pt").keys()


def test_a_run_of_the_first_release_resumes_and_no_other_run_takes_its_place(name, options, old_release, tmp_path):
    rest = {key: value for key, value in options.items() if key not in ("dataset_dir", "output_dir", "epochs")}
    settings = [part for key, value in rest.items() for part in ("--set", f"{key}={json.dumps(value)}")]
    old_release("train", name, options["dataset_dir"], "-o", tmp_path / "run", "--epochs", 1, *settings)
    card = read_card(tmp_path / "run" / "model.pt")
    assert card.settings["labels"]
    if name == "lung":
        shutil.copytree(tmp_path / "run" / "prepared", tmp_path / "prepared by 0.2.0")
    others = {"learning_rate": 0.5, "train#trainer#max_gradient_norm": 7}
    others["dataset_dir"] = shutil.copytree(options["dataset_dir"], tmp_path / "other")
    others |= {"context": False} if name == "lung" else {"size": [96, 64]}

    for epochs in (2, 3) if name == "overlay" else (2,):  # From its checkpoint, and then from today's.
        for key, value in others.items():
            with pytest.raises(UsageError, match=f"a run with other .*{key.split('#')[0]}"):
                load_job(name, "train", options | {key: value}).run()
        record = load_job(name, "train", options | {"epochs": epochs}).run()
        assert [row["epoch"] for row in record.rows] == list(range(1, epochs + 1))
    assert read_card(tmp_path / "run" / "model.pt").terms == card.terms
    if name == "lung":
        prepared = {"dataset_dir": tmp_path / "prepared by 0.2.0", "output_dir": tmp_path / "second", "epochs": 1}
        assert "val_dice" in load_job(name, "train", options | prepared).run().rows[0]
