import pytest
import torch

from hilum.core.errors import UsageError
from hilum.runtime.compute import Compute
from hilum.synthetic.ct import around_lung, in_lung
from hilum.synthetic.ct.acquisition import deform
from hilum.synthetic.ct.patient import FINDINGS, PAINTERS, PatientPainter
from hilum.transforms.datasets.lung_slabs import SlabBatches
from hilum.workflows.bundle.recipe import seed_everything
from hilum.workflows.training.ct.lung_data import PreparedScan

CPU = torch.device("cpu")
IN_LUNG = {name: paint for name, paint in PAINTERS.items() if paint.__module__ == in_lung.__name__}


@pytest.fixture(scope="module")
def source(phantom):
    return PreparedScan.from_volume(phantom.ct, phantom.lungs.array > 0, 5.0, by_rule=False).survey()


@pytest.fixture
def chest(source):
    seed_everything(1)
    return source.window(0, 999, CPU)


@pytest.mark.parametrize("name", IN_LUNG)
def test_lung_disease_changes_the_lung_but_neither_its_label_nor_the_body(name, chest, source):
    IN_LUNG[name](chest)
    changed = (chest.hounsfield - source.hounsfield).abs() > 30
    assert changed.any()
    assert not changed[source.depth < -8.5].any()
    assert torch.equal(chest.lung, source.lung.float())


@pytest.mark.parametrize("name", ["effusion", "pneumothorax", "unfolded_aorta", "raised_diaphragm"])
def test_what_takes_the_lungs_place_leaves_the_label(name, chest, source):
    PAINTERS[name](chest)
    assert (chest.lung <= source.lung).all()
    assert 0.3 < chest.lung.sum() / source.lung.float().sum() < 0.9999


def test_a_filled_lung_leaves_no_dark_rim(chest):
    chest.fill(torch.ones_like(chest.lung), 40.0)
    assert (chest.hounsfield[chest.depth > -2.5] > -150).float().mean() > 0.999


def test_a_removed_lung_is_gone_and_the_other_is_kept(chest, source):
    around_lung.remove_lung(chest, -1)
    assert chest.lung[source.side < 0].sum() == 0
    assert torch.equal(chest.lung[source.side > 0], source.lung[source.side > 0].float())


def test_image_and_label_are_deformed_together(chest):
    for _ in range(5):
        hounsfield, lung = deform(chest, chest.lung_points.mean(axis=0), (48, 48, 64))
        assert (hounsfield[lung > 0.99] < -500).float().mean() > 0.9


def test_batches_are_seeded_finite_and_shaped_for_each_axis(source):
    painter = PatientPainter(dict.fromkeys(FINDINGS, 1.0), shape=(32, 48, 64))

    def first_batch():
        seed_everything(2)
        return next(iter(SlabBatches([source], painter, Compute("cpu"), slab=3, batch_size=2, pool_size=2)))

    batch = first_batch()
    assert [image.shape for image in batch["image"]] == [(2, 5, 48, 64), (2, 5, 32, 64), (2, 5, 32, 48)]
    assert all(label.shape[1] == 3 and 0 <= label.min() <= label.max() <= 1 for label in batch["label"])
    assert all(image.isfinite().all() for image in batch["image"])
    assert all(map(torch.equal, batch["image"], first_batch()["image"]))


def test_a_misspelt_finding_is_an_error():
    with pytest.raises(UsageError, match="efusion"):
        PatientPainter({"efusion": 0.5})
