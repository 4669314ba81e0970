import math

import pytest
import torch
from torchvision.ops import complete_box_iou

from hilum.inferers.boxes import LikelyBoxInferer
from hilum.networks.detector.loss import DetectionLoss, TaskAlignedAssigner, complete_iou, distribution_focal_loss
from hilum.networks.detector.model import BINS, Detector, GlobalAttention, grid_cells
from hilum.runtime.compute import Compute
from hilum.runtime.folding import fold_batch_norms
from hilum.transforms.frames import best_boxes

CELLS = grid_cells(64, 64, torch.device("cpu"))


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def count(network):
    return sum(parameter.numel() for parameter in network.parameters())


def test_has_the_parameters_of_yolov8n():
    assert count(Detector(80, attention=False)) == 3_157_200
    assert count(GlobalAttention(256)) == pytest.approx(1.64e6, rel=0.01)
    assert count(GlobalAttention(256, groups=4)) == pytest.approx(0.44e6, rel=0.02)


def test_gives_a_box_and_scores_for_each_cell():
    output = Detector(3, attention_groups=4, width=8).eval()(torch.rand(2, 3, 64, 96))
    assert output.shape == (2, 7, 8 * 12 + 4 * 6 + 2 * 3)
    assert (output[:, 2:4] > output[:, :2]).all()


def test_names_the_size_to_pad_to():
    with pytest.raises(ValueError, match="multiple of 32"):
        Detector(1, width=4)(torch.rand(1, 3, 50, 64))


def test_complete_iou_agrees_with_torchvision():
    corners = 50 * torch.rand(20, 2)
    boxes = torch.cat([corners, corners + 5 + 40 * torch.rand(20, 2)], dim=1)
    assert torch.allclose(
        complete_iou(boxes[:8, None], boxes[None, 8:]), complete_box_iou(boxes[:8], boxes[8:]), atol=1e-4
    )


def test_focal_loss_weighs_the_two_bins_by_nearness():
    shares = torch.full((BINS,), 0.1 / (BINS - 2))
    shares[3], shares[4] = 0.6, 0.3
    loss = distribution_focal_loss(shares.log().repeat(4), torch.full((4,), 3.25))
    assert loss.item() == pytest.approx(-0.75 * math.log(0.6) - 0.25 * math.log(0.3), rel=1e-5)


def assign(true_boxes, labels, guess):
    scores, boxes = torch.full((1, len(CELLS.centres), 2), 0.5), torch.tensor(guess).expand(1, len(CELLS.centres), 4)
    return TaskAlignedAssigner()(scores, boxes, CELLS.centres, torch.tensor([true_boxes]), torch.tensor([labels]))


def test_an_object_gets_ten_cells_inside_it_and_an_empty_slot_none():
    box = [8.0, 8, 56, 56]
    scores = assign([box, [0.0, 0, 64, 64]], [1, -1], box).scores[0]
    chosen = CELLS.centres[scores[:, 1] > 0]
    assert len(chosen) == 10
    assert ((chosen > 8) & (chosen < 56)).all()
    assert scores[:, 0].sum() == 0
    assert scores.max() == pytest.approx(1, abs=1e-4)


def test_a_contested_cell_goes_to_the_better_overlap():
    near, far = [20.0, 20, 37, 37], [19.0, 19, 38, 42]
    wanted = assign([far, near], [0, 1], near)
    assert (wanted.scores[0] > 0).sum(-1).max() == 1
    assert (wanted.boxes[0, wanted.scores[0, :, 1] > 0] == torch.tensor(near)).all()
    assert wanted.scores[0, :, 1].max() > 0.99


def test_a_level_needle_between_two_rows_of_cells_is_assigned():
    needle = [2.0, 13, 60, 15]
    assert assign([needle], [0], needle).scores.sum() > 1


def test_a_picture_without_objects_has_a_finite_loss_and_gradient():
    logits = torch.randn(1, len(CELLS.centres), 4 * BINS + 2, requires_grad=True)
    DetectionLoss()(logits, (64, 64), torch.zeros(1, 1, 4), torch.tensor([[-1]])).backward()
    assert logits.grad.isfinite().all()
    assert logits.grad[..., : 4 * BINS].abs().sum() == 0


def test_the_loss_leads_to_the_labelled_box():
    box = torch.tensor([[[10.0, 18, 50, 42]]])
    logits = torch.zeros(1, len(CELLS.centres), 4 * BINS + 2, requires_grad=True)
    loss, optimizer = DetectionLoss(), torch.optim.Adam([logits], lr=0.4)
    for _ in range(80):
        optimizer.zero_grad()
        loss(logits, (64, 64), box, torch.tensor([[1]])).backward()
        optimizer.step()
    dense = torch.cat([loss.decoder(logits[0, :, : 4 * BINS], CELLS), logits[0, :, 4 * BINS :].sigmoid()], dim=1).T
    [found] = best_boxes(dense.detach(), 0.5)
    assert found[5] == 2
    assert torch.allclose(found[:4], box.flatten(), atol=1.5)


@pytest.mark.parametrize("cells", [3, 300])
def test_the_fast_path_gives_what_the_plain_network_gives(cells):
    compute, images = Compute("cpu", "float32"), torch.rand(2, 3, 256, 64)
    network = Detector(2, width=8)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    network(images)  # Without running statistics, every cell would give the same output.
    fast = fold_batch_norms(network.eval(), compute)
    with compute.inference():
        plain = network(images)
        least_score = plain[:, 4:].amax(1).flatten().topk(cells + 1).values[-2:].mean().item()
        likely = LikelyBoxInferer(least_score)(images, fast)
    for whole, part in zip(plain, likely, strict=True):
        assert torch.allclose(
            whole[:, whole[4:].amax(0) >= least_score], part[:, part[4:].amax(0) > 0], rtol=1e-3, atol=0.05
        )
