import numpy as np
import pytest
from scipy import ndimage

from hilum.chest.airways.walls import measure_walls
from hilum.core.anatomy import Branch
from hilum.core.scan import CtScan
from hilum.core.volume import Geometry, Volume

FINE_MM = 0.25


def tubes(wall_mm, blur_mm=0.5, slice_mm=1.0, noise_hu=20, lung_hu=-870):
    """Twelve slanted bronchi of known lumen and wall, each with an artery against it, as a scanner would show them."""
    rng, blocks, branches = np.random.default_rng(0), [], []
    offsets = (np.stack(np.indices((72,) * 3, np.float32)[::-1], -1) - 35.5) * FINE_MM
    steps = (round(slice_mm / FINE_MM), 3, 3)
    for number, radius in enumerate(np.linspace(1.1, 3, 12)):
        _, first, second = axes = np.linalg.qr(rng.normal(size=(3, 3)))[0].astype(np.float32)
        u, v = offsets @ first, offsets @ second
        is_solid = (np.hypot(u, v) < radius + wall_mm) | (np.hypot(u - 2 * radius - wall_mm, v) < radius)
        fine = np.where(np.hypot(u, v) < radius, -1000, np.where(is_solid, 0, lung_hu)).astype(np.float32)
        blurred = ndimage.gaussian_filter(fine, np.array([slice_mm / 2.35, blur_mm, blur_mm]) / FINE_MM, truncate=3)
        blocks.append(blurred[:: steps[0], ::3, ::3])
        centre = 35.5 * FINE_MM + np.array([18 * number, 0, 0]) + rng.uniform(-0.3, 0.3, 3)
        branches.append(Branch(0, "", 4, centre + np.linspace(-4, 4, 9)[:, None] * axes[0], np.full(9, radius)))
    array = np.concatenate(blocks, axis=2)
    array = (array + rng.normal(0, noise_hu, array.shape)).astype(np.int16)
    return CtScan(Volume(array, Geometry.axial(array.shape, np.multiply(steps, FINE_MM))), slice_mm), branches


def true_pi10(wall_mm):
    return np.sqrt(wall_mm * (10 + np.pi * wall_mm))


@pytest.mark.parametrize(("wall_mm", "blur_mm"), [(0.5, 0.6), (1.0, 0.35)])
def test_walls_of_known_thickness(wall_mm, blur_mm):
    found = measure_walls(*tubes(wall_mm, blur_mm))
    assert found.pi10_mm == pytest.approx(true_pi10(wall_mm), rel=0.06)
    assert found.thickness_mm == pytest.approx(wall_mm, abs=0.1)


def test_no_figure_from_thick_slices_or_without_bronchi(phantom):
    assert "3 mm slices" in measure_walls(CtScan(phantom.ct, 1.0, slice_thickness_mm=3.0), ()).reason
    assert measure_walls(CtScan(phantom.ct, 1.0), ()).pi10_mm is None
