"""Rendered clips of a ribbed tube over tissue, whose pose is known exactly, and a made-up prostate to lay on it."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import trimesh

from hilum.core.frame import Pose, Shape, focal_length
from hilum.formats.video.writer import write_video
from hilum.synthetic.video.texture import tissue_texture

LABELS = {"background": 0, "tool": 1, "tube": 2}
FPS = 25.0
RIBS_PER_RADIUS = 5


class RenderedFrame(NamedTuple):
    """An RGB picture, its label map with the values of `LABELS`, and the tube's true pose."""

    image: np.ndarray
    mask: np.ndarray
    pose: Pose


def catheter_clip(frames: int, shape: Shape = (416, 608), seed: int = 0, tool: bool = True) -> Iterator[RenderedFrame]:
    """A tube that rises from the bottom edge into a dark opening, and drifts, swings and tilts.

    Args:
        frames: At `FPS` a second.
        shape: Of the picture.
        seed: Picks the tissue and the motion.
        tool: Whether an instrument reaches in from the right.
    """
    rng = np.random.default_rng(seed)
    height, width = shape
    background = tissue_texture(shape, rng)
    phases, rates = rng.uniform(0, math.tau, 6), rng.uniform(0.6, 1.3, 6)
    for index in range(frames):
        across, up, zoom, tilt, swing, reach = np.sin(phases + rates * index / FPS).tolist()
        anchor = (width / 2 + 0.12 * height * across, height * (0.45 + 0.06 * up))
        pose = Pose(anchor, height * (0.12 + 0.02 * zoom), 0.65 + 0.25 * tilt, 0.3 * swing)
        drift = np.array([[1, 0, anchor[0] - width / 2], [0, 1, anchor[1] - 0.45 * height]])
        image = cv2.warpAffine(background, drift, (width, height), borderMode=cv2.BORDER_REFLECT)
        _darken_opening(image, pose)
        mask = render_tube(image, pose).astype(np.uint8) * LABELS["tube"]
        if tool:
            jaw = (anchor[0] + height * (0.33 + 0.08 * reach), anchor[1] + 0.15 * height)
            mask[render_tube(image, Pose(jaw, 0.08 * height, 0.3, 1.9), (150, 145, 135), ribs=0)] = LABELS["tool"]
        yield RenderedFrame(image, mask, pose)


def write_demo_clip(path: Path, frames: int = 50, shape: Shape = (416, 608)) -> None:
    """Writes a rendered clip as MP4."""

    write_video(path, (frame.image for frame in catheter_clip(frames, shape)), FPS)


def render_tube(
    image: np.ndarray, pose: Pose, colour: tuple[int, int, int] = (190, 170, 150), ribs: float = 0.6
) -> np.ndarray:
    """Paints a round-ended cylinder into `image` by casting a ray through each pixel, and returns where it is seen.

    The camera is a pinhole. Lengths are in the cylinder's radii; its end is a half ball whose pole is the anchor.
    """
    height, width = image.shape[:2]
    focal = focal_length((height, width))
    sight = np.array([(pose.anchor[0] - width / 2) / focal, (pose.anchor[1] - height / 2) / focal, 1])
    axis = np.array([*pose.direction, 0]) - math.tan(pose.rotation_x) * sight
    axis /= np.linalg.norm(axis)
    # The ball's centre lies one radius further along in the picture, so that its outline passes through the anchor.
    depth = 2 * focal / pose.width
    along = 1 / math.hypot(*(axis[:2] - axis[2] * sight[:2]))
    centre = (depth * sight + along * axis).astype(np.float32)

    rays = np.ones((height, width, 3), np.float32)
    rays[..., 0] = (np.arange(width) + 0.5 - width / 2) / focal
    rays[..., 1] = (np.arange(height)[:, None] + 0.5 - height / 2) / focal
    # What a ray sees is a cylinder about the whole line, where that lies beyond the ball's centre, or else the ball.
    ray_along, centre_along = rays @ axis.astype(np.float32), float(centre @ axis)
    ray_square, towards = np.einsum("yxc,yxc->yx", rays, rays), rays @ centre
    on_ball = _nearest_root(ray_square, towards, float(centre @ centre) - 1)
    on_shaft = _nearest_root(
        ray_square - ray_along**2, towards - ray_along * centre_along, float(centre @ centre) - centre_along**2 - 1
    )
    distance = np.where(on_shaft * ray_along > centre_along, on_shaft, on_ball)
    seen = distance > 0

    offsets = distance[seen, None] * rays[seen] - centre
    position = offsets @ axis
    normals = offsets - np.outer(position.clip(0), axis)
    facing = -np.einsum("nc,nc->n", normals, rays[seen]) / np.sqrt(ray_square[seen])
    rib = 0.5 + 0.5 * np.sin(math.tau * RIBS_PER_RADIUS / 2 * position)
    light = (0.3 + 0.7 * facing) * (1 - ribs * rib**3) * (0.75 * depth / distance[seen]).clip(0, 1.2)
    image[seen] = (np.outer(light, colour) + 90 * facing[:, None] ** 40).clip(0, 255)
    return seen


def _nearest_root(a: np.ndarray, half_b: np.ndarray, c: float) -> np.ndarray:
    """The smaller t with a t^2 - 2 half_b t + c = 0; NaN where there is none."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return (half_b - np.sqrt(half_b**2 - a * c)) / a


def _darken_opening(image: np.ndarray, pose: Pose) -> None:
    shrunk = 8
    light = np.full((image.shape[0] // shrunk, image.shape[1] // shrunk, 3), 255, np.uint8)
    centre = (pose.anchor + 1.2 * pose.width * pose.direction) / shrunk
    axes = np.array([2.4, 6]) * pose.width / shrunk
    cv2.ellipse(light, (centre.tolist(), axes.tolist(), -math.degrees(pose.rotation_z)), (45, 35, 35), cv2.FILLED)
    light = cv2.resize(cv2.GaussianBlur(light, (0, 0), 0.1 * pose.width / shrunk), image.shape[1::-1])
    cv2.multiply(image, light, image, scale=1 / 255)


def write_prostate_model(folder: Path) -> None:
    """Writes prostate.stl and lesion.stl in LPS millimetres, with the apex at the origin."""
    gland = trimesh.creation.icosphere(4)
    across, behind, up = gland.vertices.T.copy()
    # A chestnut: narrow at the apex, with a groove down its back.
    girth = 1 + 0.25 * up
    groove = 1 - 0.2 * behind.clip(0) ** 8
    gland.vertices = list(zip(21 * across * girth, 15 * behind * girth * groove, 18 * (up + 1), strict=True))
    gland.export(folder / "prostate.stl")
    trimesh.creation.icosphere(2, 4.5).apply_translation((10, 6, 17)).export(folder / "lesion.stl")
