import pytest
import timm
import torch
from torchvision.ops import masks_to_boxes

from hilum.networks.channel_rcnn import ChannelRCNN, image_list
from hilum.networks.channel_rcnn_loss import (
    CutObjective,
    DetectionObjective,
    cut_loss,
    detection_losses,
    objects_from_maps,
)


@pytest.fixture
def network():
    torch.manual_seed(0)
    return ChannelRCNN(timm.create_model("test_resnet", features_only=True), classes=3, width=16)


@pytest.fixture
def batch():
    """Two objects in the first frame, and none in the second."""
    instances = torch.zeros(2, 1, 96, 128, dtype=torch.uint8)
    instances[0, 0, 10:50, 20:56] = 1
    instances[0, 0, 60:82, 70:120] = 2
    lines = torch.zeros_like(instances)
    lines[0, 0, 52:56, 10:80] = 1
    image = (instances == torch.arange(3).view(3, 1, 1)).float()
    return {"image": image, "label": instances.clone(), "instances": instances, "lines": lines}


def test_one_tensor_comes_out_at_any_size(network):
    assert network.eval()(torch.rand(2, 3, 75, 101)).shape == (2, 4, 75, 101)


def test_boxes_match_torchvisions(batch):
    objects = objects_from_maps(batch["label"][:, 0], batch["instances"][:, 0], slots=3)
    assert objects.labels.tolist() == [[1, 2, 0], [0, 0, 0]]
    assert (objects.boxes[0, :2] == masks_to_boxes(objects.masks[0, :2]) + torch.tensor([0, 0, 1, 1])).all()


def test_the_proposal_loss_equals_torchvisions_when_every_anchor_is_sampled(network, batch):
    head, features = network.detection, network.backbone(batch["image"])
    head.rpn.fg_bg_sampler.batch_size_per_image = 10**5
    head.roi_heads.proposal_matcher.high_threshold = 2  # no region matches, so the box head adds nothing
    objects = objects_from_maps(batch["label"][:, 0], batch["instances"][:, 0], slots=3)
    targets = [{"boxes": boxes[labels > 0]} for boxes, labels in zip(objects.boxes, objects.labels, strict=True)]
    _, theirs = head.rpn(image_list(features), features.levels, targets)
    torch.testing.assert_close(detection_losses(head, features, objects)["detection"], sum(theirs.values()))


def test_torchvisions_inference_finds_what_the_batched_losses_taught(network, batch):
    batch = {key: value[:1] for key, value in batch.items()}
    optimizer = torch.optim.Adam(network.parameters(), 5e-3)
    for _ in range(70):
        optimizer.zero_grad()
        sum(DetectionObjective(most_objects=4)(network, batch).values()).backward()
        optimizer.step()
    with torch.no_grad():
        found = network.detection.eval()(network.backbone(batch["image"]))[0]
    for label, box in ((1, [20, 10, 56, 50]), (2, [70, 60, 120, 82])):
        best = (found["labels"] == label).nonzero()[0, 0]
        assert found["boxes"][best].tolist() == pytest.approx(box, abs=6)
        assert found["masks"][best, 0, 8:20, 8:20].mean() > 0.5


def test_the_second_stage_changes_only_the_curve_head(network, batch):
    before = {name: value.clone() for name, value in network.state_dict().items()}
    CutObjective()(network.train(), batch)["cut"].backward()
    torch.optim.SGD(network.parameters(), 0.1).step()
    changed = {name.split(".")[0] for name, value in network.state_dict().items() if not value.equal(before[name])}
    assert changed == {"thorax"}


def test_cut_loss_wants_the_whole_band_and_nothing_else(batch):
    band = batch["lines"]
    one_pixel = torch.zeros_like(band)
    one_pixel[0, 0, 53, 20] = 1
    right, *wrong = (cut_loss(20.0 * curve - 10, band) for curve in (band, one_pixel, band.roll(20, 2), band * 0 + 1))
    assert right < 0.02
    assert min(wrong) > 1
