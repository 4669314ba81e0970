import csv

import pytest
import torch
from torch import nn

from hilum.core.errors import RefusedError, UsageError
from hilum.evaluators.validator import Validator
from hilum.runtime.compute import Compute
from hilum.runtime.weights import load_weights, read_card, save_weights
from hilum.workflows.bundle.recipe import Recipe
from hilum.workflows.training.trainer import SupervisedObjective, Trainer

COMPUTE = Compute("cpu", "float32")


def batches():
    images = torch.randn(5, 16, 3, generator=torch.Generator().manual_seed(0))
    return [{"image": image, "label": image.sum(dim=1, keepdim=True)} for image in images]


class ScriptedScores:
    def __init__(self, scores):
        self.scores = iter(scores)

    def reset(self): ...

    def update(self, prediction, batch): ...

    def compute(self):
        return {"score": next(self.scores)}


def make_trainer(folder, epochs, scores=None, **options):
    torch.manual_seed(0)
    network = nn.Linear(3, 1)
    validator = Validator(network, batches(), ScriptedScores(scores), COMPUTE) if scores else None
    options = {"learning_rate": 0.2, "validator": validator, **options}
    objective = SupervisedObjective(nn.MSELoss())
    return Trainer(network, batches(), objective, COMPUTE, folder, epochs, {"labels": ["a"]}, "CC BY", **options)


def epochs_on_record(folder):
    with (folder / "curves.csv").open() as file:
        return [int(row["epoch"]) for row in csv.DictReader(file)]


def test_learns_and_stores_weights_with_their_card(tmp_path):
    make_trainer(tmp_path, 30).run()
    learnt = load_weights(nn.Linear(3, 1), tmp_path / "model.pt", COMPUTE)
    assert learnt.weight.flatten().tolist() == pytest.approx([1, 1, 1], abs=0.05)
    assert read_card(tmp_path / "model.pt").settings == {"labels": ["a"]}
    assert "<img" in (tmp_path / "curves.html").read_text()


def test_fine_tuned_weights_keep_their_parents_terms(tmp_path):
    save_weights(nn.Linear(3, 1), tmp_path / "parent.pt", {}, "Non-commercial.")
    make_trainer(tmp_path / "run", 1, weights=tmp_path / "parent.pt").run()
    assert read_card(tmp_path / "run" / "model.pt").terms == "CC BY Fine-tuned from weights under: Non-commercial."


def test_resumes_after_an_interruption(tmp_path):
    def interrupt(batch):
        if trainer.state.epoch == 2:
            raise KeyboardInterrupt
        return batch

    trainer = make_trainer(tmp_path, 4, augment=interrupt)
    with pytest.raises(KeyboardInterrupt):
        trainer.run()
    steps = []
    make_trainer(tmp_path, 4, augment=lambda batch: steps.append(1) or batch).run()
    assert len(steps) == 15
    assert epochs_on_record(tmp_path) == [1, 2, 3, 4]
    make_trainer(tmp_path, 4, augment=lambda batch: steps.append(1) or batch).run()
    assert len(steps) == 15


def test_an_interruption_inside_the_first_epoch_loses_no_step(tmp_path):
    def interrupt(batch):
        if trainer.state.iteration == 4:
            raise KeyboardInterrupt
        return batch

    trainer, steps = make_trainer(tmp_path, 2, augment=interrupt), []
    with pytest.raises(KeyboardInterrupt):
        trainer.run()
    record = make_trainer(tmp_path, 2, augment=lambda batch: steps.append(1) or batch).run()
    assert len(steps) == 7
    assert [(row["epoch"], row["steps"]) for row in record.rows] == [(1, 5), (2, 10)]


@pytest.mark.parametrize(("seen", "resumes"), [(["a1"], True), (["b2"], False)])
def test_a_first_format_checkpoint_resumes_on_its_own_data_whatever_keys_the_config_has_gained(tmp_path, seen, resumes):
    first, later = make_trainer(tmp_path, 1), make_trainer(tmp_path, 2)
    first.settings, later.settings, later.recipe = {"seen": ["a1"]}, {"seen": seen}, Recipe({"new_key": 1})
    first.run()
    checkpoint = torch.load(tmp_path / "checkpoint.pt")
    kept = ("epoch", "seconds", "best_score", "best_epoch", "stale_validations", "rows")
    record = {key: checkpoint["record"][key] for key in kept} | {"fingerprint": "of an earlier config"}
    torch.save(checkpoint | {"format_version": 1, "record": record}, tmp_path / "checkpoint.pt")
    if resumes:
        assert [row["steps"] for row in later.run().rows] == [5, 10]
    else:
        with pytest.raises(UsageError, match="other data or settings"):
            later.run()


def test_fine_tuning_says_when_it_has_made_things_worse(tmp_path, capsys):
    save_weights(nn.Linear(3, 1), tmp_path / "parent.pt", {}, "")
    make_trainer(tmp_path / "run", 1, scores=[0.8, 0.3], weights=tmp_path / "parent.pt").run()
    assert "below the one before training" in capsys.readouterr().err


def test_stops_early_and_remembers_the_best_epoch(tmp_path):
    record = make_trainer(tmp_path, 9, scores=[0.1, 0.5, 0.4, 0.3, 0.9], patience=2).run()
    assert (record.epoch, record.best_epoch, record.best_score) == (4, 2, 0.5)


def test_a_time_limit_ends_the_run_inside_an_epoch(tmp_path):
    record = make_trainer(tmp_path, 5, minutes=0.002, epoch_length=10**8).run()
    assert record.epoch == 1
    assert (tmp_path / "model.pt").exists()


def test_never_overwrites_another_run(tmp_path):
    first, other = make_trainer(tmp_path, 1), make_trainer(tmp_path, 2)
    first.recipe, other.recipe = Recipe({"dataset_dir": "first"}), Recipe({"dataset_dir": "other", "new_key": 1})
    first.run()
    with pytest.raises(UsageError, match="other dataset_dir"):
        other.run()


def test_a_diverged_run_stores_nothing(tmp_path):
    with pytest.raises(RefusedError, match="finite"):
        make_trainer(tmp_path, 1, augment=lambda batch: batch | {"label": batch["label"] * torch.nan}).run()
    assert not (tmp_path / "model.pt").exists()
