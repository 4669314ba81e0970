import csv
import json
import shutil
import subprocess
import sys

import pytest
import torch

# Each process writes its own final weights, so that the test can see that they agree.
PIECES = """
import os
import torch
from ignite.engine import Events

def batches():
    while True:
        image = torch.randn(16, 3)
        # Only the second process has data that says anything about the last weight.
        image[:, 2] *= int(os.environ["RANK"])
        yield {"image": image, "label": image.sum(dim=1, keepdim=True)}

class SaveOwn:
    def attach(self, engine):
        save = lambda: torch.save(engine.network.weight.detach(), f"rank{engine.rank}.pt")
        engine.add_event_handler(Events.COMPLETED, save)
"""
TRAINER = {
    "_target_": "hilum.workflows.training.trainer.Trainer",
    "network": {"_target_": "torch.nn.Linear", "in_features": 3, "out_features": 1},
    "data_loader": {"_target_": "pieces.batches"},
    "objective": {"_target_": "hilum.workflows.SupervisedObjective", "loss": "$torch.nn.MSELoss()"},
    "compute": {"_target_": "hilum.runtime.compute.Compute", "device": "cpu", "precision": "float32"},
    "output_dir": "out",
    "max_epochs": 3,
    "epoch_length": 100,
    "learning_rate": 0.2,
    "settings": {},
    "terms": "",
    "train_handlers": [{"_target_": "pieces.SaveOwn"}],
}


def test_two_processes_share_the_steps_and_learn_one_model(bundles_dir, tmp_path):
    configs = tmp_path / "configs"
    configs.mkdir()
    (tmp_path / "pieces.py").write_text(PIECES)
    shutil.copy(bundles_dir / "lung_ct_segmentation" / "configs" / "multi_gpu_train.json", configs)
    launch = {"imports": ["$from hilum.workflows import run_job"], "job": "@train#trainer", "run": ["$run_job()"]}
    (configs / "train.json").write_text(json.dumps({"seed": 0, "train": {"trainer": TRAINER}, **launch}))
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    files = "['configs/train.json','configs/multi_gpu_train.json']"
    command = [*torchrun, "-m", "monai.bundle", "run", "--config_file", files]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stderr[-3000:]
    assert torch.equal(torch.load(tmp_path / "rank0.pt"), torch.load(tmp_path / "rank1.pt"))
    assert torch.load(tmp_path / "out" / "model.pt")["weight"].tolist() == [pytest.approx([1, 1, 1], abs=0.05)]
    with (tmp_path / "out" / "curves.csv").open() as file:
        assert [row["steps"] for row in csv.DictReader(file)] == ["50", "100", "150"]
