"""Directions in the plane and in space."""

import numpy as np
from numpy.typing import ArrayLike


def unit(vectors: ArrayLike) -> np.ndarray:
    """Vectors along the last axis, scaled to length one; a zero stays zero."""
    return np.divide(vectors, np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9))
