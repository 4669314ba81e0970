import csv
import json
from types import SimpleNamespace

import pytest
import torch
from ignite.engine import Events
from monai.handlers import CheckpointSaver, LrScheduleHandler, MeanAbsoluteError, StatsHandler, from_engine
from torch import nn

from hilum.core.errors import RefusedError, UsageError
from hilum.evaluators.validator import ENGINE_LOGGER, Validator
from hilum.runtime.compute import Compute
from hilum.runtime.weights import load_weights, read_card, save_weights
from hilum.workflows.bundle.recipe import Recipe, load_recipe
from hilum.workflows.training import identity
from hilum.workflows.training.objective import SupervisedObjective
from hilum.workflows.training.trainer import Trainer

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


def make_trainer(folder, epochs, scores=None, val_handlers=(), **options):
    torch.manual_seed(0)
    network = nn.Linear(3, 1)
    validator = (
        Validator(network, batches(), ScriptedScores(scores), COMPUTE, val_handlers=val_handlers) if scores else None
    )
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


def at(event, action):
    return SimpleNamespace(attach=lambda engine: engine.add_event_handler(event, action))


def linear_trainer(folder, epochs, handlers, validator=lambda network: None):
    """Its handlers are made from its optimizer, and its validator from its network."""
    optimizer = torch.optim.SGD((network := nn.Linear(3, 1)).parameters(), 0.1)
    options = {"optimizer": optimizer, "train_handlers": handlers(optimizer), "validator": validator(network)}
    return Trainer(network, batches(), SupervisedObjective(nn.MSELoss()), COMPUTE, folder, epochs, {}, "", **options)


def test_a_rate_that_a_handler_sets_holds_also_after_resuming(tmp_path):
    rates = []
    for epochs in (1, 2):
        handlers = [
            at(Events.ITERATION_STARTED(once=3), lambda engine: engine.optimizer.param_groups[0].update(lr=0.03)),
            at(Events.ITERATION_STARTED, lambda engine: rates.append(engine.optimizer.param_groups[0]["lr"])),
        ]
        make_trainer(tmp_path, epochs, train_handlers=handlers).run()
    assert rates[0] == pytest.approx(0.02)
    assert rates[2:] == [0.03] * 8


def test_a_scheduler_resumes_where_it_was_and_cannot_be_dropped(tmp_path):
    for epochs in (2, 3):
        trainer = linear_trainer(
            tmp_path, epochs, lambda one: [LrScheduleHandler(torch.optim.lr_scheduler.MultiStepLR(one, [1, 3]))]
        )
        trainer.run()
    assert trainer.optimizer.param_groups[0]["lr"] == pytest.approx(0.001)
    with pytest.raises(UsageError, match="learning-rate handlers"):
        linear_trainer(tmp_path, 4, lambda _: []).run()


def test_handlers_log_and_the_engine_does_not(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(ENGINE_LOGGER, "handlers", [caplog.handler])
    stats = StatsHandler(name=None, output_transform=from_engine(["loss"], first=True))
    make_trainer(tmp_path, 1, [0.5], [StatsHandler(False, name=None)], train_handlers=[stats]).run()
    assert [line.split(":")[0] for line in caplog.messages] == [
        *["Epoch"] * 5,
        "Epoch[1] Metrics -- val_score",
        "Key metric",
    ]


def test_a_monai_metric_picks_the_best_weights_and_a_saver_stores_those_that_were_scored(tmp_path):
    def validator(network):
        saver = CheckpointSaver(tmp_path / "own", {"model": network}, save_interval=3)
        metric = {"error": MeanAbsoluteError(output_transform=from_engine(["pred", "label"]))}
        return Validator(network, batches(), ScriptedScores([0] * 3), COMPUTE, None, None, [saver], metric)

    record = (trainer := linear_trainer(tmp_path, 3, lambda _: [], validator)).run()
    assert record.best_score == max(row["val_error"] for row in record.rows) > 0
    saved = torch.load(tmp_path / "own" / "model_epoch=3.pt")["weight"]
    assert saved.equal(trainer.average.network.weight)
    assert not saved.equal(trainer.network.weight)


def test_a_handler_that_stops_the_run_inside_an_epoch_loses_nothing(tmp_path):
    stop = at(Events.ITERATION_COMPLETED(once=2), lambda engine: engine.terminate())
    assert make_trainer(tmp_path, 3, [0.5], train_handlers=[stop]).run().rows[-1]["steps"] == 2
    assert (tmp_path / "model.pt").exists()


def test_settings_that_would_have_no_effect_are_refused(tmp_path):
    with pytest.raises(UsageError, match="given an optimizer"):
        make_trainer(tmp_path, 1, optimizer=torch.optim.SGD(nn.Linear(1, 1).parameters(), 0.1))
    idle = Validator(nn.Linear(3, 1), None, ScriptedScores([]), COMPUTE, val_handlers=[StatsHandler()])
    with pytest.raises(UsageError, match="holds out no data"):
        make_trainer(tmp_path, 1, validator=idle).run()


def test_a_run_is_the_same_after_a_release_rewires_its_config(bundles_dir, tmp_path, monkeypatch):
    def hashes(bundle):
        return identity.RunIdentity(load_recipe(bundle, "train", {"augment#blood": 0.9}).config).hashes()

    before = hashes("overlay")
    text = (bundles_dir / "catheter_overlay/configs/train.json").read_text().replace("hilum.", "hilum.moved.")
    rewired = json.loads(text)
    rewired["augment"]["added"] = rewired["train"]["trainer"]["added"] = 1
    (configs := tmp_path / "catheter_overlay" / "configs").mkdir(parents=True)
    (configs / "train.json").write_text(json.dumps(rewired))
    assert hashes(configs.parent) != before  # The same changes, made by a user.
    monkeypatch.setattr(identity, "shipped_folder", lambda _: tmp_path)
    assert hashes(configs.parent) == before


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
