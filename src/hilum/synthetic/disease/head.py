"""A rough head. No training scan shows one, and a brain inside a skull is much like dense lung inside ribs."""

import random

import numpy as np
import torch

from hilum.core.scan import AIR_HU
from hilum.synthetic.disease.chest import Chest, edge


def replace_with_head(chest: Chest, centre: np.ndarray) -> None:
    """Scalp, skull, brain, sinuses, mastoids and pharynx in the place of the whole scan."""
    radii = np.array([85, 95, 75]) * np.random.uniform(0.85, 1.1, 3)
    face_centre = centre + np.array([-65, -35, 0])
    cranium = chest.ellipsoid(centre, radii) + chest.noise(50) * 2
    face = chest.ellipsoid(face_centre, (75, 62, 58)) + chest.noise(30) * 3
    scalp, skull = random.uniform(3, 8), random.uniform(3, 10)
    soft = chest.tissue(30, 60).lerp(chest.tissue(-110, -70), edge(chest.noise(12) - 0.5, 0.4))
    bone = chest.tissue(400, 1400, mottle=200)
    head = torch.full_like(cranium, AIR_HU).lerp(soft, edge(torch.maximum(cranium, face)))
    head = head.lerp(bone, edge(cranium - scalp))
    head = head.lerp(chest.tissue(22, 42, mottle=8), edge(cranium - scalp - skull))
    cavities = [
        (face_centre + np.array([20, -22, 0]), (32, 32, 42), random.uniform(5, 16)),
        (face_centre, (60, 11, 14), 40),
    ]
    cavities += [(centre + np.array([-45, 10, side * 0.65 * radii[2]]), (18, 18, 14), 4) for side in (-1, 1)]
    for at, size, cell_mm in cavities:
        inside = chest.ellipsoid(at, np.array(size) * np.random.uniform(0.7, 1.2, 3)) + chest.noise(12) * 3
        septa = edge(random.uniform(0.05, 0.6) - chest.noise(cell_mm).abs(), 0.25)
        head = head.lerp(bone * random.uniform(0, 0.7), edge(inside + 3))
        head = head.lerp(chest.tissue(-1005, -960, mottle=0), edge(inside) * (1 - septa))
    chest.hounsfield, chest.lung = head, torch.zeros_like(head)
    chest.depth = torch.full_like(head, -torch.inf)
