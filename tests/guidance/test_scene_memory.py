import cv2
import numpy as np

from hilum.guidance.cutting.scene_memory import SceneMemory
from hilum.synthetic.video.texture import tissue_texture

VESSEL, TOOL, EVIDENCE = 1, 2, 3


def view(shift=0, tool=False, seed=0, row=30):
    """A camera `shift` map pixels down the scene, which holds a vessel and a line of evidence."""
    image = tissue_texture((480, 448), np.random.default_rng(seed))[4 * shift :][:320].copy()
    maps = np.zeros((4, 80, 112), np.float32)
    maps[VESSEL, 50 - shift : 56 - shift] = 1
    maps[EVIDENCE, row - shift - 1 : row - shift + 2, 10:100] = 1
    if tool:
        image[:, 200:260] = 70
        maps[:, :, 50:65] = 0
        maps[TOOL, :, 50:65] = 1
    maps[0] = 1 - maps[VESSEL] - maps[TOOL]
    return image, maps


def test_curve_and_vessel_carry_on_behind_an_instrument_as_the_camera_moves():
    memory = SceneMemory((TOOL,))
    for index in range(10):
        maps = memory.update(*view(index, tool=index > 0), index / 25)
    assert memory.continued
    assert maps[EVIDENCE, 21, 57] > 0.8
    assert maps[EVIDENCE, 30, 57] < 0.1
    assert maps[VESSEL, 44, 57] > 0.8


def test_hidden_evidence_expires_but_a_hidden_vessel_does_not():
    memory = SceneMemory((TOOL,), hold_s=1.0)
    for index in range(8):
        maps = memory.update(*view(tool=index > 0), index / 4)
    assert maps[EVIDENCE, 30, 57] < 0.1
    assert maps[VESSEL, 53, 57] > 0.8


def test_flicker_is_damped():
    memory = SceneMemory((TOOL,))
    profiles = [memory.update(*view(row=29 + 2 * (index % 2)), index / 25)[EVIDENCE, :, 30] for index in range(20)]
    rows = [np.average(np.arange(80), weights=profile) for profile in profiles]
    assert np.ptp(rows[-6:]) < 0.5


def test_nothing_is_carried_over_a_cut_or_a_long_gap():
    for seed, time_s in ((1, 0.04), (0, 30.0)):
        memory = SceneMemory((TOOL,))
        memory.update(*view(), 0.0)
        image, maps = view(tool=True, seed=seed, row=60)
        assert (memory.update(image, maps, time_s) == maps).all()
        assert not memory.continued


def test_black_frames_pass_through():
    memory = SceneMemory((TOOL,))
    for index in range(2):
        assert (memory.update(np.zeros((9, 7, 3), np.uint8), view()[1], index / 25) == view()[1]).all()


def test_real_frames_half_a_minute_apart_count_as_cuts(data_dir):
    memory, continued = SceneMemory((TOOL,)), 0
    for index, path in enumerate(sorted((data_dir / "video/cholecystectomy/images/video004").iterdir())):
        memory.update(cv2.imread(str(path)), view()[1], index / 25)
        continued += memory.continued
    assert continued <= 1
