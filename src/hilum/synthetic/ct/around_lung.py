"""Fluid, air and organs that take the lung's place or look like it, and are not lung."""

import random

import numpy as np
import torch

from hilum.core.scan import AIR_HU
from hilum.synthetic.ct.chest import Chest, blur, chance, edge, log_uniform


def paint_effusion(chest: Chest) -> None:
    """Fluid behind and beneath the lung, with a meniscus, and often a rim of collapsed lung on it."""
    from_back = chest.space.flip(1).cumsum(dim=1).flip(1) * chest.spacing_mm
    from_wall = blur(blur(from_back.lerp(chest.depth.clamp(min=0), random.uniform(0, 0.6))))
    for sign in random.choice([(-1,), (1,), (-1, 1)]):
        normal = (random.uniform(-0.4, 0), 1, 0)
        level = chest.point_at_level(normal, random.uniform(0.3, 0.88))
        meniscus = log_uniform(0.6, 6)
        inside = (chest.plane(level, normal) - meniscus * from_wall) / (1 + meniscus)
        is_loculated = chance(0.4)
        inside += chest.noise(50) * (random.uniform(3, 7) if is_loculated else random.uniform(0, 1.5))
        side = chest.one_side(sign)
        if chance(0.6):
            squeezed = edge(inside + random.uniform(5, 30) + chest.noise(25) * 8, 25) * random.uniform(0.15, 0.7)
            squeezed *= 1 + chest.noise(random.uniform(3, 8)) * random.uniform(0.1, 0.5)
            chest.fill(squeezed.clamp(0, 1) * side, chest.hounsfield.clamp(min=40))
        if chance(0.25):
            collapsed = inside + random.uniform(-5, 6) + chest.noise(30) * 6 + chest.noise(5) * 1.5
            bronchi = edge(chest.hounsfield + 550, 400) * edge(chest.depth - 5) * random.uniform(0, 600)
            chest.fill(edge(collapsed, 4) * side, chest.tissue(40, 100) - bronchi)
        chest.fill(edge(inside, log_uniform(1.5, 6)) * side, chest.tissue(-5, 26, mottle=10), is_lung=False)


def paint_pneumothorax(chest: Chest) -> None:
    """Pure air in front of a lung that has fallen back, and is denser for it."""
    side, normal = chest.one_side(), (random.uniform(-0.2, 0.4), -1, 0)
    from_wall = blur(blur((chest.space.cumsum(dim=1) * chest.spacing_mm).lerp(chest.depth.clamp(min=0), 0.6)))
    inside = (chest.plane(chest.point_at_level(normal, random.uniform(0.1, 0.7)), normal) - 2.5 * from_wall) / 3.5
    chest.fill(side * (random.uniform(0.1, 0.35) + 0.25 * edge(inside + 1.5)), chest.hounsfield.clamp(min=30))
    chest.fill(edge(inside, 1.5) * side, chest.tissue(-1005, -985, mottle=0), is_lung=False)


def unfold_aorta(chest: Chest) -> None:
    """A wide, winding aorta that bulges into the left lung: as dense as a tumour, but a smooth tube."""
    points, radius = chest.lung_points, random.uniform(12, 21)
    level = chest.point_at_level((0, 1, 0), random.uniform(0.66, 0.9))[1]
    beside = points[(np.abs(points[:, 1] - level) < 20) & (points[:, 2] > points[:, 2].mean()), 2]
    if not beside.size:
        return
    top = np.percentile(points[:, 0], 99.5) - random.uniform(30, 65)
    arch = np.array([top, level, np.percentile(beside, 4) + random.uniform(-6, 14)])
    up, back, left = chest.offsets(arch)
    back, left = (line + (up / random.uniform(30, 70) + random.uniform(0, 6.3)).sin() * 7 for line in (back, left))
    # Below the arch it runs straight down; the arch itself bends forwards and to the middle.
    bend = random.uniform(20, 35)
    left = left + (-back).clamp(0, 70) * random.uniform(0.2, 0.7) * edge(up + bend, bend)
    along = torch.hypot((up + bend).clamp(min=0), back + bend) - bend
    along = torch.where((back > -bend) | (up > -bend), along, 99)
    inside = radius - torch.hypot(along, left)
    stalk = torch.minimum(radius * random.uniform(0.4, 1) - along.abs(), torch.minimum(-left, left + 35))
    blood = chest.tissue(28, 55, mottle=3) if chance(0.75) else chest.tissue(90, 350, mottle=6)
    if chance(0.3):
        blood = blood + edge(2.5 - inside) * edge(chest.noise(6) - 1.6, 0.4) * 400
    chest.fill(edge(torch.maximum(inside, stalk)) * chest.one_side(1), chest.tissue(-90, 35), is_lung=False)
    is_free = edge(250 - chest.hounsfield, 100) * edge(chest.hounsfield + 400, 200)
    chest.hounsfield = chest.hounsfield.lerp(blood, edge(inside) * is_free * (1 - chest.lung))


def remove_lung(chest: Chest, sign: int) -> None:
    """The space after pneumonectomy: fluid in a rind, sometimes under air."""
    content = chest.tissue(0, 42, mottle=5)
    if chance(0.6):
        content = content.lerp(chest.tissue(30, 70), edge(random.uniform(2, 8) - chest.depth))
    if chance(0.15):
        above = -chest.plane(chest.point_in_lung(), (0, 1, 0))
        content = content - 1010 * edge(torch.minimum(above, chest.depth - random.uniform(3, 8)))
    chest.fill(chest.one_side(sign), content, is_lung=False)


def raise_diaphragm(chest: Chest) -> None:
    """A dome that rises into the lung, over a stomach or bowel full of gas."""
    radii = np.array([random.uniform(35, 85), random.uniform(45, 85), random.uniform(40, 70)])
    centre = chest.point_on_dome() + np.array([random.uniform(-0.9, 0.1) * radii[0], 0, 0])
    beneath_lung = blur(blur(chest.space.flip(0).cummax(dim=0).values.flip(0)))
    inside = chest.ellipsoid(centre, radii) + chest.noise(45) * 3
    dome = edge(inside) * chest.side_of(centre)
    is_fat = edge(chest.noise(25) + random.uniform(-0.5, 1), 0.15)
    organs = chest.tissue(30, 110, mottle=4).lerp(chest.tissue(-115, -85), is_fat)
    chest.fill(dome, organs, is_lung=False)
    _fill_with_gas(chest, torch.minimum(inside - random.uniform(2, 7), (beneath_lung - 0.8) * 15), centre)


def distend_bowel(chest: Chest) -> None:
    """Loops of gas well below the lungs."""
    centre = chest.lung_points.mean(axis=0) + np.random.normal(0, (1, 20, 45))
    centre[0] = np.median(chest.dome_points[:, 0]) - random.uniform(50, 220)
    centre[1] -= 30
    _fill_with_gas(chest, chest.ellipsoid(centre, np.random.uniform(35, 85, 3)) + chest.noise(30) * 6, centre)


def add_cushions(chest: Chest) -> None:
    """Foam, blankets or a vacuum bag against the skin: as dark as lung, and sometimes as mottled."""
    inside = chest.noise(random.uniform(40, 100)) + random.uniform(-0.3, 1.5)
    foam = random.uniform(-960, -720) + chest.noise(log_uniform(3, 20)).abs() * log_uniform(3, 120)
    foam += edge(0.06 - inside.abs(), 0.04) * random.uniform(0, 900)
    is_air = blur((chest.depth < -15) * edge(-800 - chest.hounsfield, 200))
    chest.hounsfield = chest.hounsfield + (foam - chest.hounsfield).clamp(min=0) * edge(inside + 0.06, 0.04) * is_air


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


def _fill_with_gas(chest: Chest, room: torch.Tensor, centre: np.ndarray) -> None:
    """One bubble on a fluid level, or loops with walls and folds, wherever `room` (mm) is positive."""
    content = chest.tissue(-1010, -960, mottle=0)
    if chance(0.5):
        scale = random.uniform(22, 50)
        room = torch.minimum(room, chest.noise(scale).abs() * scale / 1.5 - random.uniform(1, 7))
        folds = (chest.plane(centre, np.random.normal(size=3)) / random.uniform(2, 5) + chest.noise(20)).sin()
        room -= edge(folds - 0.8, 0.3) * random.uniform(0, 9)
    if chance(0.6):
        level = chest.plane(centre + np.array([0, random.uniform(-25, 40), 0]), (0, 1, 0))
        food = chest.tissue(0, 40) - edge(chest.noise(3) - random.uniform(0, 3), 1) * 700
        content = content.lerp(food, edge(level + chest.noise(8) * log_uniform(0.1, 4)))
    is_soft = edge(220 - chest.hounsfield, 100) * edge(chest.hounsfield + 250, 100) * (blur(chest.lung) < 0.05)
    chest.hounsfield = chest.hounsfield.lerp(content, edge(room) * is_soft)
