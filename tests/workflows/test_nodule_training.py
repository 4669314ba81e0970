import csv
import random

import numpy as np
import pytest
import torch

from hilum import api
from hilum.chest import NoduleNet
from hilum.chest.nodules.search import LEAST_SCORE, describe_search
from hilum.core.errors import InputError, UsageError
from hilum.core.volume import Geometry, Volume
from hilum.evaluators.nodules import froc
from hilum.formats.volumes import write_nifti
from hilum.runtime import Compute
from hilum.synthetic.ct.nodules import swell
from hilum.transforms import NoduleBatches
from hilum.transforms.datasets import nodule_patches
from hilum.workflows import read_nodule_scans, read_sections
from hilum.workflows.bundle.recipe import load_recipe

GRID = Geometry.axial((56, 56, 56), (1, 1, 1))
Z, Y, X = np.indices(GRID.shape)
NODULE = np.sqrt((Z - 20) ** 2 + (Y - 20) ** 2 + (X - 24) ** 2) < 6


@pytest.fixture
def data(tmp_path):
    noise = np.random.default_rng(0).normal(0, 15, GRID.shape)
    write_nifti(Volume((np.where(NODULE | (X > 48), 30, -850) + noise).astype(np.int16), GRID), tmp_path / "data/a.nii")
    write_nifti(Volume(NODULE.astype(np.uint8), GRID), tmp_path / "data/a_nodule.nii")
    return tmp_path / "data"


def test_labels_stay_on_real_and_pasted_nodules(data, tmp_path):
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    batch = next(iter(NoduleBatches(read_nodule_scans(data, tmp_path), [], NoduleNet(), Compute("cpu"), 24)))
    shown = [one for one in zip(batch["image"], batch["label"], batch["taken"], strict=True) if one[1].any()]
    assert 6 < len(shown) < 18
    for image, label, taken in shown:
        assert taken[label].all()
        assert image[label].mean() > image[~taken].median() + 30


def test_a_section_swells_to_a_body_of_its_width_and_plain_lung_adds_nothing():
    disc = np.hypot(*np.indices((71, 71)) - 35) * 0.7 < 5
    picture = np.where(disc, -400, -850).astype(np.float32)
    nodule, plain = swell(picture, disc, 0.7), swell(picture, disc, 0.7, plain=True)
    assert nodule.maps[..., 1].sum(axis=(1, 2)).max() == pytest.approx(np.pi * 5.5**2, rel=0.15)
    assert nodule.maps[..., 0].max() == pytest.approx(450 / 890, abs=0.02)
    assert (plain.diameter_mm, np.abs(plain.maps).max()) == (0, pytest.approx(0, abs=0.05))


def test_fine_tuned_weights_reach_the_search_without_the_shipped_figures(data, tmp_path, monkeypatch):
    monkeypatch.setattr(nodule_patches, "STEPS_BEFORE_MINING", 0)
    options = {"epochs": 1, "steps_per_epoch": 2, "batch_size": 3}
    api.train("lung", data, tmp_path / "run", nodules=True, weights="lung", **options)
    network = load_recipe("lung", overrides={"nodule_weights": tmp_path / "run"}).build("nodule_network")
    assert 0 < (network.judge.place.weight - NoduleNet.shipped().judge.place.weight).abs().max() < 0.02
    assert describe_search(network, LEAST_SCORE, False, None).sensitivity is None
    assert describe_search(NoduleNet.shipped(), LEAST_SCORE, False, None).sensitivity.nodules > 0


def test_wrong_training_options_are_refused(data, tmp_path):
    with pytest.raises(UsageError, match="no scan has that name"):
        read_nodule_scans(data, tmp_path, leave_out=["b"])
    with pytest.raises(InputError, match="sections"):
        read_sections(data / "a.nii")


def test_an_evaluation_scores_the_search_and_the_outline(data, tmp_path):
    overall = api.evaluate("lung", data, tmp_path / "scores", nodules=True)["overall"]
    assert (overall["nodules"], overall["found"], overall["other_marks_per_scan"]) == (1, 1, None)
    assert overall["mean_dice"] > 0.8
    (row,) = csv.DictReader((tmp_path / "scores" / "scores.csv").read_text().splitlines())
    assert float(row["reader_mm"]) == pytest.approx(12, abs=1)


def test_the_froc_curve_of_a_worked_example():
    marks, found = froc([0.9, 0.6, 0.3, 0], [0.8, 0.6, 0.1], scans=2)
    assert marks.tolist() == [0, 0, 0.5, 1, 1, 1.5]
    assert found.tolist() == [0, 0.25, 0.25, 0.5, 0.75, 0.75]
