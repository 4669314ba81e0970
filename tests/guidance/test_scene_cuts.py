import numpy as np
import pytest
import torch
from PIL import Image

from hilum.core.frame import Frame
from hilum.guidance.tracking.scene_cuts import CutDetector, Glance
from hilum.synthetic.video.polyp_clip import polyp_clip
from hilum.transforms.augmentation.effects import BLINDINGS


@pytest.fixture(scope="module")
def scene():
    return [frame.image for frame in polyp_clip(8, (96, 128))]


def cuts(images):
    is_cut = CutDetector().watch()
    return [place for place, image in enumerate(images) if is_cut(Glance.at(Frame.from_image(image)))]


@pytest.mark.parametrize("blinding", BLINDINGS)
@pytest.mark.parametrize("places", [[0], [3], [3, 4]], ids=str)
def test_blinded_frames_are_no_cut(scene, blinding, places):
    torch.manual_seed(0)
    clip = torch.from_numpy(np.array(scene)).permute(0, 3, 1, 2) / 255
    clip[places] = blinding(clip[places])
    assert cuts((clip.permute(0, 2, 3, 1) * 255).byte().contiguous().numpy()) == []


def test_a_lasting_blank_ends_the_scene(scene):
    blank = [np.zeros_like(scene[0])] * 20
    assert cuts(scene + blank + scene) == [len(scene) + CutDetector.longest_veil, len(scene) + len(blank)]


def test_cuts_between_real_sequences(data_dir):
    firsts = [min((data_dir / "video/polyps/images" / name).iterdir()) for name in ("seq02", "seq06", "seq07")]
    stills = [np.array(Image.open(path)) for path in firsts]
    assert cuts([still[20:270, 50 + step : 330 + step] for still in stills for step in (0, 5, 10)]) == [3, 6]


def test_a_tiny_picture_is_judged_too():
    assert cuts([np.full((2, 3, 3), 90, np.uint8)] * 3) == []
