import math

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from hilum.core.frame import Pose
from hilum.evaluators.pose import Jitter
from hilum.guidance.catheter.pose import NoPose, PoseFinder, PoseSmoother
from hilum.synthetic.video.catheter_clip import LABELS, render_tube

SHAPE = (416, 608)
find_pose = PoseFinder(LABELS)


def mask_of(pose):
    return render_tube(np.zeros((*SHAPE, 3), np.uint8), pose).astype(np.uint8) * LABELS["tube"]


@pytest.mark.parametrize("rotation_x", [-0.4, 0.0, 0.6, 1.1])
@pytest.mark.parametrize("rotation_z", [0.0, -0.7, 1.4, 2.8])
def test_the_pose_of_a_ray_traced_tube_is_recovered(rotation_x, rotation_z):
    true = Pose((330, 190), 45, rotation_x, rotation_z)
    found = find_pose(mask_of(true))
    assert math.dist(found.anchor, true.anchor) < 1.5
    assert found.angle_to(true) < 0.04
    assert found.width == pytest.approx(true.width, rel=0.06)


def test_with_both_ends_in_view_the_upper_is_the_tip():
    mask = np.zeros(SHAPE, np.uint8)
    mask[100:300, 200:240] = LABELS["tube"]
    pose = find_pose(mask)
    assert (*pose.anchor, pose.width, pose.rotation_x, pose.rotation_z) == pytest.approx((220, 100, 40, 0, 0), abs=0.05)


def test_the_scopes_circle_is_an_edge():
    visible = cv2.circle(np.zeros(SHAPE, np.uint8), (304, 208), 190, 255, cv2.FILLED)
    true = Pose((300, 230), 40, 0.5, 2.6)
    assert find_pose(mask_of(true) & visible, visible).angle_to(true) < 0.06


def test_a_tool_across_the_shaft_or_a_stray_region_changes_nothing():
    true = Pose((300, 100), 40, 0.5, 0.2)
    mask = mask_of(true)
    mask[170:210], mask[20:60, 20:60] = LABELS["tool"], LABELS["tube"]
    assert math.dist(find_pose(mask).anchor, true.anchor) < 1.5


def test_no_pose_without_a_visible_tip():
    mask = np.zeros(SHAPE, np.uint8)
    mask[5:8, 5:8] = LABELS["tube"]
    assert find_pose(mask) is NoPose.NO_CATHETER
    mask[:, 280:330] = LABELS["tube"]
    assert find_pose(mask) is NoPose.TIP_OUT_OF_VIEW
    mask[:100], mask[100:200] = 0, LABELS["tool"]
    assert find_pose(mask) is NoPose.TIP_HIDDEN


def test_any_shape_gives_a_finite_pose_or_none():
    rng = np.random.default_rng(0)
    for _ in range(300):
        corners = rng.integers(-10, 74, (rng.integers(3, 7), 2), np.int32)
        pose = find_pose(cv2.fillPoly(np.zeros((48, 64), np.uint8), [corners], LABELS["tube"]))
        assert isinstance(pose, NoPose) or (np.isfinite([*pose.anchor, pose.rotation_x]).all() and pose.width > 0)


def test_rotation_distance_agrees_with_scipy():
    for angles in np.random.default_rng(0).uniform(-3, 3, (20, 2, 2)):
        one, other = (Rotation.from_euler("xz", pair) for pair in angles)
        first, second = (Pose((0, 0), 1, *pair) for pair in angles)
        assert first.angle_to(second) == pytest.approx((one.inv() * other).magnitude())


def test_smoothing_calms_noise_without_falling_behind():
    rng = np.random.default_rng(0)
    smooth, raw, calm = PoseSmoother(), Jitter(), Jitter()
    for frame in range(150):
        true = np.array([100 + 6 * max(frame - 100, 0), 200])
        turn = math.remainder(math.pi + rng.normal(0, 0.02), math.tau)
        noisy = Pose(tuple(true + rng.normal(0, 1, 2)), 40, 0.5 + rng.normal(0, 0.04), turn)
        pose = smooth(noisy, frame / 25, SHAPE)
        assert math.dist(pose.anchor, true) < 5
        assert pose.angle_to(Pose((0, 0), 40, 0.5, math.pi)) < 0.1
        if frame < 100:
            raw.add(noisy), calm.add(pose)
    assert all(calm.summary()[name] < value / 2 for name, value in raw.summary().items())


def test_smoothing_neither_invents_nor_drags_a_pose():
    smooth, here, there = PoseSmoother(), Pose((100, 100), 40, 0, 0), Pose((300, 100), 42, 0.05, 0.05)
    assert [smooth(pose, index / 25, SHAPE) for index, pose in enumerate([here, there, None])] == [here, there, None]
