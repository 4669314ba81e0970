import math

import numpy as np
import pytest
import trimesh
from skimage.draw import polygon2mask

from hilum.core.frame import Pose
from hilum.core.specs import Label
from hilum.core.volume import Surface
from hilum.guidance.catheter.model_overlay import ModelOverlay, rasterise


def ball(radius, centre, lesion=False, closed=True):
    mesh = trimesh.creation.icosphere(3, radius)
    label = Label(1, "ball", (0, 255, 0) if lesion else (0, 0, 255), None, {"lesion": lesion, "closed": closed})
    return Surface(label, mesh.vertices + centre, mesh.faces, mesh.vertex_normals)


def drawn(overlay, pose, in_front=None):
    image = np.zeros((400, 400, 3), np.uint8)
    image[..., 0] = 200
    overlay.draw(image, pose, diameter_mm=6, in_front=in_front)
    return image


def middle(inside):
    return np.argwhere(inside).mean(axis=0)[::-1] + 0.5


def test_triangles_cover_what_scikit_image_fills():
    for corners in np.random.default_rng(0).uniform(-8, 40, (30, 3, 2)):
        covered, _, _ = rasterise(np.column_stack([corners, np.ones(3)]), np.ones(3), np.array([[0, 1, 2]]), 32)
        assert np.array_equal(covered, np.flatnonzero(polygon2mask((32, 32), corners[:, ::-1] - 0.5)))


def test_the_nearer_of_two_crossing_faces_wins():
    points = np.array([[0, 0, 0], [64, 0, 1], [0, 64, 0], [0, 0, 0.25], [64, 0, 0.25], [0, 64, 0.25]])
    _, _, shade = rasterise(points, np.repeat([1, 0], 3), np.array([[0, 1, 2], [3, 5, 4]]), 32)
    assert (shade.reshape(32, 32) == (np.arange(32) >= 16)).all()


@pytest.mark.parametrize(
    ("rotation_x", "rotation_z", "expected"),
    [(0, 0, (160, 260)), (0, math.pi / 2, (260, 240)), (math.pi / 2, 0, (160, 220))],
)
def test_a_lesion_lands_where_the_pose_puts_it(rotation_x, rotation_z, expected):
    """It lies 10 mm to the patient's left of the apex, 5 mm behind and 15 mm above, at 4 pixels a millimetre."""
    overlay = ModelOverlay([ball(20, (0, 0, 20)), ball(3, (10, 5, 15), lesion=True)])
    image = drawn(overlay, Pose((200, 200), 24, rotation_x, rotation_z))
    assert middle(image[..., 1] > 60) == pytest.approx(expected, abs=1)


@pytest.mark.parametrize("closed", [True, False])
def test_the_organ_is_to_scale_shaded_and_see_through(closed):
    image = drawn(ModelOverlay([ball(20, (5, 5, 5), closed=closed)], opacity=0.5), Pose((200, 100), 24, 0, 0))
    assert np.count_nonzero(image[..., 2] > 20) == pytest.approx(math.pi * 80**2, rel=0.04)
    assert image[180, 200] == pytest.approx((100, 0, 127), abs=3)
    assert image[180, 270, 2] < 100


def test_anchor_and_axis_can_be_set():
    overlay = ModelOverlay([ball(10, (30, 0, 0))], anchor=(0, 0, 0), axis=(2, 0, 0))
    assert middle(drawn(overlay, Pose((200, 100), 24, 0, 0))[..., 2] > 20) == pytest.approx((200, 220), abs=1)


def test_tools_stay_in_front_and_a_model_out_of_view_draws_nothing():
    overlay, tools = ModelOverlay([ball(20, (0, 0, 0))]), np.zeros((400, 400), bool)
    tools[150:170] = True
    image = drawn(overlay, Pose((200, 100), 24, 0, 0), tools)
    assert not image[tools][:, 2].any()
    assert image[171, 200, 2] > 0
    assert not drawn(overlay, Pose((200, 420), 24, 0, 0))[..., 2].any()
