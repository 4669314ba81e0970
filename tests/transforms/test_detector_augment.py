from types import SimpleNamespace

import pytest
import torch

from hilum.core.errors import UsageError
from hilum.synthetic.video.ultrasound import NeedleLook, needle_boxes, paint_needles, random_needles
from hilum.transforms.augmentation.frames import FrameAugment
from hilum.transforms.datasets.detector import DetectorAugment, MosaicSchedule, mosaic
from hilum.transforms.datasets.puncture import KINDS, labels_with_simulated


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def test_mosaic_boxes_follow_their_pixels():
    images, labels = torch.zeros(8, 1, 48, 64), torch.arange(1, 9)[:, None]
    images[..., 12:36, 16:44] = labels[..., None, None]
    patchworks, boxes, kept = mosaic(images, torch.tensor([16.0, 12, 44, 36]).expand(8, 1, 4), labels)
    assert (kept > 0).sum() >= 8
    for picture, slot in (kept > 0).nonzero().tolist():
        rows, columns = (patchworks[picture, 0] == kept[picture, slot]).nonzero().T
        assert boxes[picture, slot].tolist() == [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


@pytest.mark.parametrize(
    ("epochs_done", "progress", "expected"),
    [(89.9, 0.899, True), (90, 0.9, False), (19, 0.63, True), (21, 0.7, False), (0.1, 0.05, True)],
)
def test_mosaic_is_off_for_the_last_ten_epochs_of_any_run(epochs_done, progress, expected):
    schedule = MosaicSchedule()
    state = SimpleNamespace(iteration=round(10 * epochs_done) + 1, epoch_length=10, max_epochs=100)
    schedule.attach(SimpleNamespace(state=state, progress=progress))
    assert schedule.uses_mosaic is expected


def test_a_painted_needle_is_bright_at_its_tip_and_inside_its_box():
    tails, tips = random_needles(16, 160, 200, torch.device("cpu"))
    painted = paint_needles(torch.zeros(16, 1, 160, 200), tails, tips, NeedleLook(reverberation=0.0))
    for picture, box, tip in zip(painted[:, 0], needle_boxes(tails, tips, 160, 200), tips, strict=True):
        lit = (picture > 0.3).nonzero().flip(1) + 0.5
        assert ((lit >= box[:2]) & (lit <= box[2:])).all()
        assert (lit - tip).norm(dim=1).min() < 2


def test_one_batch_holds_frames_needles_and_charts():
    labels = labels_with_simulated({"background": 0, "Vessel": 1}, list(KINDS))
    assert list(labels)[:4] == ["background", "Vessel", "needle", "vessel pattern"]
    augment = DetectorAugment(FrameAugment(), labels, (64, 64), list(KINDS), simulated_share=1, pool_size=8)
    boxes = torch.tensor([10.0, 10, 50, 50]).expand(4, 1, 4)
    batch = augment({"image": torch.rand(4, 3, 64, 64), "boxes": boxes, "box_labels": torch.ones(4, 1, dtype=int)})
    assert batch["image"].shape == (12, 3, 64, 64)
    assert set(batch["box_labels"][:8].flatten().tolist()) == {0, 1, 2}
    assert set(batch["box_labels"][8:].flatten().tolist()) - {0} <= {3, 4, 5, 6}
    assert batch["box_labels"][8:].any()


def test_an_unknown_kind_of_simulation_is_refused():
    with pytest.raises(UsageError, match="needles"):
        labels_with_simulated({"background": 0}, ["needels"])
