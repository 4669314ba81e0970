"""A CT rendered from the atlas's meshes, with their names as its truth."""

import csv
import io
import zipfile
from typing import NamedTuple

import numpy as np
import trimesh
from bronchi import ATLAS_NAMES, CT
from scipy import ndimage
from scipy.spatial import KDTree

from hilum.chest.geometry.filters import depths, dilate, smooth
from hilum.chest.geometry.grid import points_of, resize_labels
from hilum.core.specs import load_labels
from hilum.core.volume import Geometry, Volume

LUNG_HU, FAT_HU, WALL_HU = -860, -90, 0
ATRIUM_MM = np.array([36, 18, 26])


class AtlasCt(NamedTuple):
    """On one grid of 1 mm; `vessels` holds labels of data_specs/labels/vessels.json."""

    ct: Volume
    lungs: Volume
    lobes: Volume
    vessels: Volume


def atlas_labels() -> tuple[Volume, Volume]:
    """Its airways and its vessels."""
    with zipfile.ZipFile(CT / "shapes" / "atlas.zip") as archive:
        rows = sorted(csv.DictReader(io.TextIOWrapper(archive.open("index.csv"))), key=lambda row: not row["segment"])
        meshes = [trimesh.load(archive.open(f"{row['file']}.obj"), "obj") for row in rows]
    corners = np.concatenate([mesh.bounds for mesh in meshes])
    grid = Geometry.axial(tuple(np.ptp(corners, axis=0).astype(int)[::-1] + 50), (1, 1, 1), corners.min(axis=0) - 25)
    airways, vessels = np.zeros((2, *grid.shape), np.uint8)
    for row, mesh in zip(rows, meshes, strict=True):
        name = ATLAS_NAMES[row["segment"].removesuffix(" bronchopulmonary segment")]
        if row["tree"] == "airway":
            target, value = airways, load_labels("airways")[name].value
        else:
            whole = row["name"].lower().replace("right upper lobar", "pulmonary")
            name = name.replace("B", row["tree"][0].upper()) if row["segment"] else whole
            target, value = vessels, load_labels("vessels")[name].value
        voxels = np.rint(grid.to_index(trimesh.sample.sample_surface(mesh, int(15 * mesh.area), seed=0)[0])).astype(int)
        box = tuple(map(slice, voxels.min(axis=0), voxels.max(axis=0) + 1))
        wall = np.zeros(target[box].shape, bool)
        wall[tuple((voxels - voxels.min(axis=0)).T)] = True
        target[box][ndimage.binary_fill_holes(wall)] = value
    return Volume(airways, grid), Volume(vessels, grid)


def render(airways: Volume, vessels: Volume, blood_hu: float) -> AtlasCt:
    """The atlas has no lungs and no heart: lobes are the ground around their own branches, the atrium an ellipsoid."""
    grid, spec = vessels.geometry, load_labels("vessels")
    veins = [points_of(vessels.array == value, grid) for value in range(51, 55)]
    middle = np.mean([own[np.abs(own[:, 0]).argsort()[:200]].mean(axis=0) for own in veins], axis=0)
    coarse = grid.respaced(2)
    cells = points_of(np.ones(coarse.shape, bool), coarse)
    atrium = resize_labels((np.linalg.norm((cells - middle) / ATRIUM_MM, axis=1) < 1).reshape(coarse.shape), grid.shape)
    lobe_of = np.zeros(256, np.uint8)
    for label in (label for label in spec if "lobe" in label.properties):
        lobe_of[label.value] = load_labels("lobes")[label.properties["lobe"]].value
    branches = lobe_of[vessels.array]
    _, nearest = KDTree(points_of(branches > 0, grid)[::9]).query(cells, distance_upper_bound=20)
    lobes = resize_labels(np.append(branches[branches > 0][::9], 0)[nearest].reshape(coarse.shape), grid.shape)
    central = (vessels.array > 0) & (branches == 0) | (airways.array == 1) | (atrium > 0)
    midline = np.abs(grid.to_patient(np.c_[np.zeros((grid.shape[2], 2)), np.arange(grid.shape[2])])[:, 0]) < 14
    lobes[(depths(~central, 4) < 3) | midline] = 0

    blood = (vessels.array > 0) | (atrium > 0)
    ct = np.where(lobes > 0, LUNG_HU, FAT_HU).astype(np.float32)
    ct[dilate(airways.array > 0, 1)] = WALL_HU
    ct[blood], ct[airways.array > 0] = blood_hu, -1000
    ct = smooth(ct, 0.7) + 20 * np.random.default_rng(0).standard_normal(ct.shape, np.float32)
    lungs = np.array([0, 1, 1, 1, 2, 2], np.uint8)[lobes]
    return AtlasCt(*map(vessels.with_array, (ct.astype(np.int16), lungs, lobes, vessels.array * (airways.array == 0))))
