"""What every bundle owes to MONAI's hosts and to its users."""

import json

import pytest
import torch
from monai.bundle import ConfigParser, ConfigWorkflow

from hilum.runtime.weights import read_card
from hilum.workflows.bundle.finding import SHORT_NAMES

pytestmark = pytest.mark.parametrize("name", SHORT_NAMES.values())


@pytest.mark.parametrize(("config", "kind"), [("inference", "infer"), ("train", "train")])
def test_properties_can_be_checked_without_data(bundles_dir, name, config, kind):
    workflow = ConfigWorkflow(str(bundles_dir / name / "configs" / f"{config}.json"), workflow_type=kind)
    workflow.initialize()
    assert workflow.check_properties() == []
    assert workflow.parser["dataset_dir"] is None


def test_the_weights_load_strictly_into_the_configs_own_network(bundles_dir, name):
    weights = bundles_dir / name / "models" / "model.pt"
    config = json.loads((bundles_dir / name / "configs" / "inference.json").read_text())
    ConfigParser(config).get_parsed_content("network_def").load_state_dict(torch.load(weights), strict=True)
    card = read_card(weights)
    assert card.settings["labels"] == config["labels"]
    assert card.terms
    assert weights.stat().st_size < 25_000_000
    for file in ("LICENSE", "docs/README.md", "docs/data_license.txt", "configs/logging.conf"):
        assert (bundles_dir / name / file).is_file()
