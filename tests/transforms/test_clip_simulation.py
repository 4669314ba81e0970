import pytest
import torch

from hilum.transforms.augmentation.effects import BLINDINGS, blind_some
from hilum.transforms.augmentation.frames import FrameAugment
from hilum.transforms.datasets.clips import (
    SimulateClips,
    add_debris,
    add_tool,
    crop_anywhere,
    crop_target_free,
    warp_tissue,
)


@pytest.fixture
def batch():
    """Red clips whose targets, and nothing else, are green."""
    torch.manual_seed(0)
    labels = torch.zeros(8, 3, 1, 64, 64, dtype=torch.uint8)
    labels[..., 4:22, 6:26] = 1
    clips = torch.full((8, 3, 3, 64, 64), 0.1)
    clips[:, :, 0], clips[:, :, 1] = 0.6, 0.1 + 0.8 * labels[:, :, 0]
    return clips, labels


def mislabelled_share(clips, labels):
    return ((clips[:, :, 1:2] > 0.5) != labels.bool()).float().mean()


@pytest.mark.parametrize("change", [crop_anywhere, warp_tissue])
def test_labels_follow_the_picture(batch, change):
    clips, labels = change(*batch)
    assert not torch.equal(labels, batch[1])
    assert mislabelled_share(clips, labels) < 0.005


def test_target_free_crops_show_tissue_and_no_target(batch):
    clips, labels = crop_target_free(*batch)
    assert not labels.any()
    assert clips[:, :, 1].max() < 0.11
    assert clips[:, :, 0].mean() > 0.59


def test_debris_keeps_the_labels_and_a_lasting_tool_takes_them(batch):
    clips, labels = add_debris(*batch)
    assert not torch.equal(clips, batch[0])
    assert torch.equal(labels, batch[1])
    clips, labels = add_tool(*batch)
    lost = labels != batch[1]
    assert lost.any()
    assert (clips != batch[0]).any(2, keepdim=True)[lost].all()


@pytest.mark.parametrize("blinding", BLINDINGS)
def test_blinding_changes_the_picture_within_range(batch, blinding):
    frames = batch[0][:, 0]
    blinded = blinding(frames)
    assert 0 <= blinded.min() <= blinded.max() <= 1
    assert (blinded - frames).abs().flatten(1).amax(1).min() > 0.1


def test_only_the_frames_named_are_blinded(batch):
    before = batch[0].flatten(0, 1)
    frames = before.clone()
    blinded = blind_some(frames, 0.5)
    assert torch.equal((frames != before).flatten(1).any(1), blinded)
    assert 0 < blinded.sum() < len(frames)


def test_a_repeated_still_becomes_a_moving_clip_and_the_input_is_kept(batch):
    clips, labels = (part.clone() for part in batch)
    simulated = SimulateClips(FrameAugment(size=(32, 32), motion=0.03))({"image": clips, "label": labels})
    assert simulated["image"].shape == (8, 3, 3, 32, 32)
    assert not torch.equal(simulated["label"][:, 0], simulated["label"][:, 1])
    assert torch.equal(clips, batch[0])
    assert torch.equal(labels, batch[1])
