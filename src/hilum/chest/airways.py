"""The lumen of the airways, from the trachea outwards."""

import cc3d
import cv2
import numpy as np

from hilum.chest.filters import dilate, erode, largest_near
from hilum.chest.lumen import wall_height, ring_contrast
from hilum.chest.skeleton import unit
from scipy.spatial import KDTree
from hilum.chest.skeleton import Skeleton, VoxelGraph
from hilum.core.errors import RefusedError
from hilum.core.volume import Volume

TRACHEA_HU = -700
LUMEN_HU = -500
P = dict(pct=98.5, floor=60, low=0.7, pen=3.0, spur=3.0, rel=0.45,r=2,dust=8,bhu=-450,bs=0.45,credit=7,q=1.3,st=0.9,k=8,c2=4)


def find_airways(ct: Volume, lungs: np.ndarray) -> Skeleton:
    hu = ct.array
    trunk = _wide(ct, _trunk(ct, lungs))
    walls = wall_height(hu, 4)
    inner = erode(lungs, 4)
    threshold = max(np.percentile(walls[::2, ::2, ::2][inner[::2, ::2, ::2]], P["pct"]), P["floor"])
    walls = np.maximum(walls, wall_height(hu, 8) - 200)
    wide = dilate(trunk, 2) & (hu < -700) & (hu<-largest_near(-hu,2)+300) |trunk
    walls[wide] = np.maximum(walls[wide], 400)
    candidates = (walls > P["low"] * threshold) & (hu < LUMEN_HU) & (walls > P["rel"]*largest_near(walls, P["r"])) | wide
    candidates = cc3d.dust(candidates, P["dust"])
    passable = dilate(candidates & (walls>threshold), 1) & (hu < P["bhu"]) & inner & ~dilate(trunk,5) | candidates
    parts = cc3d.connected_components(passable)
    top = np.flatnonzero(trunk.any(axis=(1, 2)))[-1]
    graph = VoxelGraph.of(parts == parts[top][trunk[top]][0], ct.geometry)
    start = np.zeros_like(trunk)
    start[top] = trunk[top]
    strength = np.where(candidates.ravel()[graph.voxels], walls.ravel()[graph.voxels] / threshold, P["bs"])
    _, paths = graph.shortest_paths(np.flatnonzero(start.ravel()[graph.voxels]), 1 / np.minimum(strength, 3) ** 3)
    gains = np.where(strength > 1, np.minimum(strength - 1, 1), P["pen"] * (strength - 1))
    kept = paths.spread(paths.best_path(gains, P["credit"]) > 0, np.logical_and)
    #, len(kept), kept.sum(), end=" ")
    graph = graph.subset(kept)
    tree = Skeleton.trace(graph, np.flatnonzero(start.ravel()[graph.voxels])).without_spurs(P["spur"])
    q = ring_contrast(ct, tree.points, tree.directions)/threshold
    iswide = tree.node_means(trunk.ravel()[tree.graph.voxels])>0.1
    f=tree.forest
    back=f.ancestors(8)
    d=f.spread(tree.steps)
    straight=np.linalg.norm(tree.points-tree.points[back],axis=1)/np.maximum(d-d[back],1e-3)
    gains = np.clip(np.log2(np.maximum(q,.01)/P["q"]),-1.5,1) + np.minimum(straight-P["st"],0)*P["k"]*~iswide[back]
    gains -= 2*np.maximum(tree.radii - f.spread(np.maximum(tree.radii,tree.radii[f.upstream])+.0*d,np.minimum)*1.2-.6,0)
    gains[iswide]=1
    tree = tree.without(f.best_path(gains,P["c2"])<=0, keep_voxels=False)
    return tree.without_spurs(P["spur"])


def _trunk(ct: Volume, lungs: np.ndarray) -> np.ndarray:
    """The core of the trachea and the main bronchi: the largest stack of small, closed islands of air."""
    pixel_mm2 = ct.geometry.spacing[1:].prod()
    islands = np.zeros_like(lungs)
    for index, plane in enumerate(ct.array):
        _, parts, statistics, _ = cv2.connectedComponentsWithStats((plane < TRACHEA_HU).view(np.uint8))
        width, height, area = statistics[:, 2:].T
        islands[index] = ((area * pixel_mm2 < 1200) & (area > 0.25 * width * height) & (np.maximum(width,height)<70))[parts]
    parts = cc3d.connected_components(erode(islands, 2))
    upper = parts[len(parts) // 2 :, :, parts.shape[2] // 5 : -parts.shape[2] // 5]
    sizes = np.bincount(upper[upper > 0], minlength=1)
    if sizes.max() * ct.geometry.voxel_ml < 0.2:
        raise RefusedError("the trachea is not in the scan")
    return parts == sizes.argmax()


def _wide(ct, trachea):
    found = trachea
    seed = np.unravel_index(np.flatnonzero(trachea)[ct.array[trachea].argsort()[trachea.sum()//4]], trachea.shape)
    air = np.median(ct.array[trachea])
    for threshold in air + np.array([60, 100, 150, 200]):
        parts = cc3d.connected_components(erode(ct.array < threshold, 1) | trachea, connectivity=6)
        grown = parts == parts[seed]
        if grown.sum() > trachea.sum() + 30000:
            break
        found = grown
    #, threshold, trachea.sum(), found.sum(), end=" | ")
    return found
