"""Copies of bundles as release 0.2.0 made them."""

import json
import subprocess
import sys

import pytest

from hilum import api
from hilum.core.errors import UsageError
from hilum.formats.volumes import write_nifti
from hilum.synthetic.ct.phantom import make_phantom
from hilum.workflows.bundle.finding import SHORT_NAMES
from hilum.workflows.bundle.recipe import load_recipe


def configs(bundle):
    return {path.name: json.loads(path.read_text()) for path in bundle.glob("configs/*.json")}


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


def edit(path, change):
    config = json.loads(path.read_text())
    change(config)
    path.write_text(json.dumps(config))


@pytest.fixture
def old_copy(old_release, tmp_path):
    def copy(name):
        old_release("copy", name, "-o", tmp_path / "mine")
        return tmp_path / "mine"

    return copy


@pytest.mark.parametrize("name", SHORT_NAMES.values())
def test_an_unchanged_copy_gets_todays_configs_and_keeps_its_weights(old_copy, bundles_dir, hilum, name):
    before = files(bundle := old_copy(name))
    with pytest.raises(UsageError, match="hilum upgrade"):
        load_recipe(bundle)
    assert hilum("upgrade", bundle)[0] == 0
    assert configs(bundle) | {"metadata.json": None} == configs(bundles_dir / name) | {"metadata.json": None}
    assert files(bundle.with_name("mine-0.2.0")) == before
    kept = files(bundle.with_name("mine-0.2.0") / "models")
    assert files(bundle / "models") == files(bundles_dir / name / "models") | kept
    assert "needs no upgrade" in hilum("upgrade", bundle)[1]


def test_in_monai_an_old_copy_names_the_command_in_one_line(old_copy):
    command = [
        "-W",
        "ignore",
        "-m",
        "monai.bundle",
        "run",
        "--config_file",
        old_copy("lung") / "configs/inference.json",
    ]
    run = subprocess.run([sys.executable, *command], capture_output=True, text=True)
    (line,) = run.stderr.splitlines()
    assert (run.returncode, "hilum upgrade" in line) == (2, True)


def test_the_users_values_steps_overlays_and_scripts_are_carried_over(old_copy, tmp_path):
    bundle = old_copy("lung")
    (bundle / "own_noting.py").write_text(
        "from hilum.core.lung_mask import (\n    LEFT,\n    RIGHT as R,\n)\n"
        f"def note(data):\n    open({str(tmp_path / 'noted')!r}, 'w').write(str((R, LEFT)))\n    return data\n"
    )

    def change(config):
        config["margin_mm"] = 12
        config["analysis"]["max_slice_mm"] = 6
        config["inferer"]["axes"] = ["coronal"]
        config["preprocessing"]["transforms"].insert(1, {"_target_": "own_noting.note", "_mode_": "callable"})

    edit(bundle / "configs" / "inference.json", change)
    (bundle / "configs" / "site.json").write_text('{"inferer": {"_target_": "hilum.inferers.tri_axis.TriAxisInferer"}}')
    assert api.upgrade(bundle) == []
    assert configs(bundle)["site.json"] == {"inferer": {"_target_": "hilum.inferers.TriAxisInferer"}}
    assert configs(bundle)["inference.json"]["margin_mm"] == 12
    write_nifti(make_phantom((5.0, 2.5, 2.5)).ct, tmp_path / "ct.nii")
    (case,) = api.lung(tmp_path / "ct.nii", tmp_path / "out", bundle=bundle)
    assert list(case.report["agreement"]) == ["coronal"]
    assert "too thick" not in json.dumps(case.report["anatomy"]["left_out"])
    assert (tmp_path / "noted").read_text() == "(1, 2)"


def test_what_cannot_be_carried_over_is_named(old_copy, hilum):
    bundle = old_copy("overlay")
    (bundle / "own.py").write_text("from hilum.workflows.recipe import Vanished\n")
    status, output = hilum("upgrade", bundle)
    assert (status, "own.py: hilum.workflows.recipe.Vanished no longer exists" in output) == (1, True)


def test_settings_that_have_moved_keep_the_users_values(old_copy):
    bundle = old_copy("puncture")
    edit(bundle / "configs" / "train.json", lambda config: config["train"]["trainer"]["optimizer"].update(eps=0.5))
    edit(bundle / "configs" / "inference.json", lambda config: config["postprocessing"].update(most_overlap=0.2))
    (bundle / "configs" / "site.json").write_text('{"train::trainer::optimizer::lr": 1}')
    assert api.upgrade(bundle) == []
    assert configs(bundle)["site.json"] == {"optimizer#lr": 1}
    assert load_recipe(bundle, "train").config["optimizer"]["eps"] == 0.5
    assert load_recipe(bundle).build("postprocessing").transforms[0].most_overlap == 0.2
