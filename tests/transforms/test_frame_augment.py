import pytest
import torch
from torchvision.ops import box_iou, masks_to_boxes

from hilum.transforms.augmentation import effects as frame_effects
from hilum.transforms.augmentation.frames import FrameAugment, boxes_of
from hilum.transforms.augmentation.scene_mixing import MixFrames, PaintShafts, PaintTissue, ShadeClass

EFFECTS = ["shift_colour", "change_light", "add_blood", "blur", "add_smoke", "add_glare", "add_noise"]


@pytest.fixture
def batch():
    torch.manual_seed(0)
    label = torch.zeros(8, 1, 48, 64, dtype=torch.uint8)
    label[..., 14:30, 18:40] = 1
    boxes = torch.tensor([[18.0, 14, 40, 30], [0, 0, 0, 0]]).repeat(8, 1, 1)
    image = label.repeat(1, 3, 1, 1) * 255
    return {"image": image, "label": label, "boxes": boxes, "box_labels": torch.tensor([1, 0]).repeat(8, 1)}


@pytest.mark.parametrize("outlined", [True, False])
def test_masks_and_boxes_follow_the_picture(batch, outlined):
    batch |= {"instances": batch["label"]} if outlined else {}
    moved = FrameAugment(size=(80, 56), flip_y=0.5, shift=0.05).move_camera(batch)
    assert ((moved["image"][:, :1] > 0.5) != moved["label"]).float().mean() < 0.002
    overlap = box_iou(moved["boxes"][:, 0], masks_to_boxes(moved["label"][:, 0]) + torch.tensor([0, 0, 1, 1])).diag()
    assert overlap.min() > (0.999 if outlined else 0.85)
    assert moved["box_labels"].tolist() == [[1, 0]] * 8


def test_an_object_out_of_view_loses_its_box(batch):
    moved = FrameAugment(shift=3).move_camera(batch | {"instances": batch["label"]})
    gone = moved["label"].flatten(1).sum(1) == 0
    assert gone.any()
    assert not moved["box_labels"][gone].any()
    assert not boxes_of(moved["instances"], 2)[gone].any()


def test_a_clip_shares_geometry_and_colour(batch):
    clips = (torch.rand(8, 1, 3, 48, 64) * 255).byte().repeat(1, 3, 1, 1, 1)
    steady = FrameAugment(colour=1, light=0, blood=0, blur=0, smoke=0, glare=0, noise=0)
    moved = steady({"image": clips, "label": batch["label"]})["image"]
    assert torch.allclose(moved[:, 0], moved[:, 2], atol=1e-5)
    shaken = FrameAugment(motion=0.05).move_camera({"image": clips})["image"]
    assert not torch.allclose(shaken[:, 0], shaken[:, 2], atol=0.1)


@pytest.mark.parametrize("name", EFFECTS)
def test_an_effect_scales_from_nothing_and_stays_in_range(name):
    torch.manual_seed(0)
    images = torch.rand(4, 3, 48, 64)
    changed = getattr(frame_effects, name)(images, torch.tensor([0.0, 1, 1, 1]))
    assert torch.allclose(changed[0], images[0], atol=1e-4)
    assert (changed[1:] - images[1:]).abs().mean() > 0.005
    assert 0 <= changed.min() <= changed.max() <= 1 + 1e-6


def test_everything_stays_on_the_batch_device(batch):
    on_device = {key: value.to("meta") for key, value in (batch | {"instances": batch["label"]}).items()}
    moved = FrameAugment(light=1, blood=1, blur=1, smoke=1, glare=1, noise=1)(on_device)
    for change in (PaintTissue(1), MixFrames(1), ShadeClass({"a": 1}, "a", 1), PaintShafts({"a": 1}, "a", 1)):
        moved = change(moved)
    assert {value.device.type for value in moved.values()} == {"meta"}


@pytest.mark.parametrize("ribbed", [True, False])
def test_a_painted_shaft_is_labelled_where_it_is_painted(batch, ribbed):
    plain = {"image": torch.ones(8, 3, 96, 128), "label": torch.zeros(8, 1, 96, 128, dtype=torch.uint8)}
    painted = PaintShafts({"Tool": 2}, "tool", 1, ribbed)(plain)
    changed, labelled = (painted["image"] != 1).any(1), painted["label"][:, 0] == 2
    assert labelled.flatten(1).any(1).all()
    assert (changed & labelled).sum() / (changed | labelled).sum() > 0.85
    assert PaintShafts({"catheter": 1}, "tool", 1)(plain) is plain
