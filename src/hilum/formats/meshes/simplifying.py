"""Fewer triangles for a closed surface, which stays closed."""

from threading import Lock

import fast_simplification
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

Mesh = tuple[np.ndarray, np.ndarray]
"""Vertices and faces."""

_REOPENED_MM, _MOST_ROUNDS = 0.2, 30
_simplifying = Lock()  # The library keeps its mesh in global variables.


def area_vectors(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """For each face, its normal times its area."""
    first, second, third = (vertices[faces[:, corner]] for corner in range(3))
    return np.cross(second - first, third - first) / 2


def cone_volumes(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """For each face, its part of the enclosed volume."""
    return np.einsum("ij,ij->i", area_vectors(vertices, faces), vertices[faces[:, 0]] - vertices[0]) / 3


def pieces(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """For each face, the number of its connected piece."""
    edges = np.tile(faces[:, 0], 2), faces[:, 1:].T.ravel()
    graph = coo_array((np.ones(len(edges[0]), bool), edges), shape=(len(vertices),) * 2)
    return np.asarray(connected_components(graph, directed=False)[1][faces[:, 0]])


def only_faces(vertices: np.ndarray, faces: np.ndarray) -> Mesh:
    """Without the vertices that no face uses."""
    is_used = np.bincount(faces.ravel(), minlength=len(vertices)) > 0
    return vertices[is_used], (np.cumsum(is_used) - 1)[faces]


def simplified(vertices: np.ndarray, faces: np.ndarray, triangles: int) -> Mesh:
    """The same surface in about that many triangles, with two of them on every edge."""
    if len(faces) <= triangles:
        return vertices, faces
    with _simplifying:
        points, fewer = fast_simplification.simplify(vertices, faces, target_count=triangles)
    fewer = fewer.astype(np.int64)
    for _ in range(_MOST_ROUNDS):
        if not (pinches := _pinches(fewer, len(points))):
            return points, fewer
        points, fewer = _reopened(points, fewer, pinches)
    return vertices, faces


def _pinches(faces: np.ndarray, vertex_count: int) -> list[np.ndarray]:
    """Where a thin tube was flattened to one edge: for each, the corners from which that edge starts."""
    starts, ends = faces.ravel(), np.roll(faces, -1, axis=1).ravel()
    keys = np.minimum(starts, ends) * vertex_count + np.maximum(starts, ends)
    order = np.argsort(keys)
    bounds = np.flatnonzero(np.diff(keys[order], prepend=-1, append=-1))
    return [order[bounds[edge] : bounds[edge + 1]] for edge in np.flatnonzero(np.diff(bounds) > 2)]


def _reopened(vertices: np.ndarray, faces: np.ndarray, pinches: list[np.ndarray]) -> Mesh:
    """Gives the two faces on one side of each pinch an edge of their own, which bulges. The tube stays in one piece."""
    normals = area_vectors(vertices, faces)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
    middles, halves, split = [], [], set[int]()
    for corners in pinches:
        rows, places = np.divmod(corners, 3)
        if not split.isdisjoint(rows):
            continue
        starts, third = faces[rows, places], faces[rows, (places + 2) % 3]
        # Two faces with the same third corner lie back to back, and would stay joined along the new edges.
        likeness = normals[rows] @ normals[rows[0]] - 4 * (third == third[0]) - 8 * (starts == starts[0])
        pair = [0, int(likeness.argmax())]
        middles.append(vertices[starts[pair]].mean(axis=0) + _REOPENED_MM * normals[rows[pair]].mean(axis=0))
        for row, place in zip(rows[pair], places[pair], strict=True):
            halves.append(faces[row].copy())
            halves[-1][place] = faces[row, (place + 1) % 3] = len(vertices) + len(middles) - 1
            split.add(row)
    return np.vstack([vertices, middles]), np.vstack([faces, halves])
