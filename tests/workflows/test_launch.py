import json
import sys
import warnings

import monai.bundle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from hilum.core.errors import InputError, UsageError
from hilum.runtime.weights import save_weights
from hilum.workflows.bundle.recipe import Recipe, literal, load_recipe
from hilum.workflows.console import exit_on_error
from hilum.workflows.launch import load_job

CONFIG = {
    "imports": [f"$from hilum.workflows import {name}" for name in ("check_config", "locate_bundle", "run_job")],
    "config_name": "inference",
    "bundle_root": "$locate_bundle()",
    "dataset_dir": None,
    "weights": "$@bundle_root + '/models/model.pt'",
    "from_weights": ["labels", "width"],
    "labels": ["unset"],
    "width": 1,
    "bias": True,
    "network_def": {"_target_": "torch.nn.Linear", "in_features": "@width", "out_features": 1, "bias": "@bias"},
    "job": {
        "_target_": "types.SimpleNamespace",
        "source": "@dataset_dir",
        "labels": "@labels",
        "network": "@network_def",
        "run": "$lambda weights=@weights: print(weights)",
    },
    "initialize": ["$check_config()"],
    "run": ["$run_job()"],
}


@pytest.fixture
def bundle(tmp_path):
    (tmp_path / "configs").mkdir()
    (tmp_path / "configs" / "inference.json").write_text(json.dumps(CONFIG))
    save_weights(nn.Linear(4, 1), tmp_path / "models" / "model.pt", {"labels": ["$1/0"], "width": 4}, "")
    return tmp_path


def run_in_monai(bundle, **overrides):
    with warnings.catch_warnings(action="ignore"):  # MONAI warns that a config can run code.
        monai.bundle.run(config_file=str(bundle / "configs" / "inference.json"), **overrides)


def test_settings_come_from_the_weights_as_data_unless_overridden(bundle):
    job = load_job(bundle, overrides={"dataset_dir": "in"})
    assert (job.labels, job.network.in_features) == (["$1/0"], 4)
    assert load_job(bundle, overrides={"dataset_dir": "in", "width": 2}).network.in_features == 2


def test_false_as_text_is_false(bundle):
    assert load_job(bundle, overrides={"dataset_dir": "in", "bias": "false"}).network.bias is None


def test_weights_come_from_beside_the_config(bundle, capsys):
    run_in_monai(bundle, dataset_dir="in")
    assert str(bundle / "models" / "model.pt") in capsys.readouterr().out


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"dataset_dir": "in", "widht": 2}, "no key 'widht'; did you mean width"),
        ({"dataset_dir": "in", "network_def#bais": False}, "bais"),
        ({"dataset_dir": 20240115}, "must be a path"),
        ({"dataset_dir": "in", "labels": ["parathyroid"]}, "labels come from the weights"),
        ({"dataset_dir": "in", "width": "wide"}, "must be a number"),
        ({}, "dataset_dir is required"),
    ],
)
def test_wrong_usage_is_one_line_and_status_2(bundle, capsys, overrides, message):
    with pytest.raises(UsageError, match=message):
        load_job(bundle, overrides=overrides)
    with pytest.raises(SystemExit) as stop:
        run_in_monai(bundle, **overrides)
    assert stop.value.code == 2
    assert message in capsys.readouterr().err.splitlines()[-1]


def test_another_bundles_weights_are_named_but_older_ones_open(bundle):
    save_weights(nn.Linear(1, 1), bundle / "older.pt", {"labels": ["a"], "seen": []}, "")
    save_weights(nn.Linear(1, 1), bundle / "other.pt", {"labels": ["a"], "encoder": "vgg"}, "")
    assert load_job(bundle, overrides={"dataset_dir": "in", "weights": bundle / "older.pt"}).labels == ["a"]
    with pytest.raises(InputError, match=r"other\.pt: .* another bundle"):
        load_job(bundle, overrides={"dataset_dir": "in", "weights": bundle / "other.pt"})


def test_a_file_that_is_not_weights_is_named(bundle):
    (bundle / "notes.txt").write_text("hello")
    with pytest.raises(InputError, match=r"notes\.txt: not a weights file"):
        load_job(bundle, overrides={"dataset_dir": "in", "weights": bundle / "notes.txt"})


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.sampled_from([*"$@%#:'\"\\/ a\né", "::", "import os"]), max_size=6).map("".join))
def test_any_text_stays_text(text):
    recipe = Recipe({"path": literal(text), "user": {"_target_": "builtins.dict", "value": "@path"}})
    assert recipe.build("user") == {"value": text}


def rewrite(bundle, **keys):
    (bundle / "configs" / "inference.json").write_text(json.dumps(CONFIG | keys))


@pytest.fixture(params=["monai", "hilum"])
def run(request, bundle):
    if request.param == "monai":
        return lambda **overrides: run_in_monai(bundle, dataset_dir="in", **overrides)
    return lambda **overrides: exit_on_error()(
        lambda: load_recipe(bundle, overrides={"dataset_dir": "in"} | overrides).run()
    )()


def test_the_users_own_steps_and_scripts_work_on_the_jobs_objects(bundle, run, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.delitem(sys.modules, "own_steps", raising=False)
    (bundle / "own_steps.py").write_text("def show(job): print('after', job.network.in_features, job.network.training)")
    steps = ["$run_job()", {"_target_": "own_steps.show", "job": "@job"}]
    rewrite(bundle, initialize=["$check_config()", "$@network_def.eval()"], run=steps, finalize="$print('end')")
    run()
    assert capsys.readouterr().out.endswith("model.pt\nafter 4 False\nend\n")


def test_a_key_that_nothing_uses_is_refused_even_in_the_file(bundle, run, capsys):
    rewrite(bundle, shown="text", _remark="mine", margin_mm=None, finalize=["%step"], step="$print(@shown)")
    run(shown="other")
    assert capsys.readouterr().out.endswith("other\n")
    rewrite(bundle, handlers=[{"_target_": "StatsHandler"}])
    with pytest.raises(SystemExit, match="2"):
        run()
    assert "nothing in the config refers to 'handlers'" in capsys.readouterr().err


def test_a_host_gets_the_network_that_the_weights_describe(bundle):
    workflow = monai.bundle.ConfigWorkflow(str(bundle / "configs" / "inference.json"), workflow_type="infer")
    workflow.initialize()
    assert workflow.network_def.in_features == 4
