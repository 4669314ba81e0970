import math

import numpy as np
import pytest

from hilum.core.frame import Frame
from hilum.inferers.scene_check import SceneWatch, load_scene_check
from hilum.synthetic.video.scenes import RENDERERS, other_pictures

DEMO_SCENES = {
    "catheter_overlay": "catheter",
    "tissue_tracking": "polyp",
    "cutting_guidance": "gallbladder",
    "puncture_detection": "ultrasound",
}
VIEWS = [
    np.random.default_rng(seed).integers(0, 256, (8, 8, 3), np.uint8).repeat(8, 0).repeat(8, 1) for seed in range(6)
]


class Scripted:
    """Gives these log odds, look by look."""

    def __init__(self, log_odds):
        self.left = list(log_odds)

    def log_odds(self, image):
        return self.left.pop(0)


def marks(check, images, fps=25):
    frames = (Frame.from_image(image, place, place / fps) for place, image in enumerate(images))
    return [frame.unfamiliar for frame in SceneWatch(check).mark(frames, live=True)]


def test_each_unrelated_still_is_judged_and_doubt_keeps_the_last_verdict():
    assert marks(Scripted([-2, -9, -2, math.nan, 5, -2]), VIEWS) == [False, True, True, True, False, False]


def test_steady_video_is_looked_at_twice_a_second_and_one_look_cannot_turn_it():
    check = Scripted([5, -9, 5, -9, -9, 5])
    assert marks(check, VIEWS[:1] * 24, fps=8) == [False] * 16 + [True] * 8
    assert check.left == []


@pytest.mark.parametrize(("bundle", "scene"), DEMO_SCENES.items())
def test_shipped_checks_pass_their_demo_and_stop_pictures_of_no_patient(bundles_dir, bundle, scene):
    check = load_scene_check(bundles_dir / bundle / "models" / "model.pt")
    assert min(check.log_odds(RENDERERS[scene](seed)) for seed in range(2)) > 0
    assert np.mean([marks(check, [picture]) for picture in other_pictures(14, np.random.default_rng(99))]) > 0.7
    assert math.isnan(check.log_odds(np.full((64, 64, 3), 200, np.uint8)))
