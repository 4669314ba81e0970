"""The fast filters, trees and Hessian against slower, plainer ways to the same result."""

import numpy as np
import pytest
from scipy import ndimage

from hilum.chest.airways.tracing import wall_height
from hilum.chest.geometry.filters import Curvature, largest_near, smooth
from hilum.chest.geometry.forest import Forest
from hilum.chest.geometry.skeleton import Skeleton, VoxelGraph
from hilum.core.volume import Geometry


def test_filters_match_scipy():
    image = np.random.default_rng(0).normal(size=(12, 13, 14)).astype(np.float32)
    assert smooth(image, 1.2) == pytest.approx(ndimage.gaussian_filter(image, 1.2, mode="mirror", radius=3), abs=1e-5)
    assert (largest_near(image, 1) == ndimage.maximum_filter(image, 3)).all()


def test_eigenvalues_and_normals_match_lapack():
    zz, yy, xx, zy, zx, yx = parts = np.random.default_rng(0).normal(size=(6, 500))
    values, vectors = np.linalg.eigh(np.array([[zz, zy, zx], [zy, yy, yx], [zx, yx, xx]]).T)
    curvature = Curvature(*parts)
    assert np.transpose(curvature.eigenvalues[::-1]) == pytest.approx(values, abs=1e-3)
    assert np.abs((curvature.normals() * vectors[..., 2]).sum(axis=1)).min() > 0.999


def test_sums_along_a_forest_match_a_walk():
    random = np.random.default_rng(0)
    forest, values = Forest(np.array([random.integers(-1, node) for node in range(200)])), random.random(200)
    below, above = np.zeros(200), np.zeros(200)
    for node in range(200):
        ancestor = node
        while ancestor >= 0:
            below[ancestor] += values[node]
            above[node] += values[ancestor]
            ancestor = forest.parents[ancestor]
    assert forest.gather(values) == pytest.approx(below)
    assert forest.spread(values) == pytest.approx(above)


def test_a_walled_tube_scores_and_a_gap_between_two_rods_does_not():
    _, y, x = np.indices((20, 40, 40))
    tube = (np.hypot(y - 20, x - 10) > 1.5) & (np.hypot(y - 20, x - 10) < 3)
    rods = np.hypot(y - 20, np.abs(x - 28) - 3) < 1.5
    heights = wall_height(np.where(tube | rods, -500, -900), 4)
    assert (heights[10, 20, 10], heights[10, 20, 28]) == (400, 0)


def test_a_tubes_skeleton_has_its_length_and_radius():
    _, y, x = np.indices((60, 20, 20))
    graph = VoxelGraph.of(np.hypot(y - 10, x - 10) < 4.1, Geometry.axial((60, 20, 20), (1, 1, 1)))
    tree = Skeleton.trace(graph, np.flatnonzero(graph.points[:, 2] == 0))
    assert tree.steps.sum() == pytest.approx(58)
    assert tree.radii == pytest.approx(4, abs=0.1)
