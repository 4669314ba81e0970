"""Triangle meshes in patient space."""

from dataclasses import dataclass

import numpy as np

from hilum.core.specs import Label


@dataclass(frozen=True, eq=False)
class Surface:
    """A closed surface around one label.

    Attributes:
        vertices: (N, 3) LPS millimetres.
        faces: (M, 3) vertex indices, anticlockwise as seen from outside.
        normals: (N, 3) unit vectors, pointing outwards.
    """

    label: Label
    vertices: np.ndarray
    faces: np.ndarray
    normals: np.ndarray
