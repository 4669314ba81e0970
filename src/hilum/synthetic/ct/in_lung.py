"""Disease that counts as lung: it changes the image and leaves the label."""

import random

import numpy as np
import torch

from hilum.synthetic.ct.chest import Chest, blur, chance, edge, log_uniform


def paint_mass(chest: Chest) -> None:
    """A lobulated tumour up to 12 cm across, which ends where it meets chest wall, mediastinum or diaphragm."""
    radius = random.uniform(18, 58) if chance(0.75) else random.uniform(5, 20)
    centre = chest.point_on_dome() + np.array([radius / 2, 0, 0]) if chance(0.15) else chest.point_in_lung()
    inside = chest.ellipsoid(centre, radius * np.random.uniform(0.7, 1.3, 3))
    for _ in range(random.randrange(3)):
        lobe = chest.ellipsoid(centre + np.random.normal(0, radius / 2, 3), radius * np.random.uniform(0.4, 0.9, 3))
        inside = torch.maximum(inside, lobe)
    inside += chest.noise(radius * random.uniform(0.3, 0.8)) * radius * random.uniform(0.02, 0.13)
    inside += chest.noise(4) * random.uniform(0, 2)
    opacity = edge(inside, random.uniform(2, 4))
    if chance(0.4):
        spicules = (chest.noise(3.5) * 0.3 + random.uniform(0.1, 0.6)).clamp(0, 1)
        opacity = torch.maximum(opacity, spicules * (inside.clamp(max=0) / random.uniform(3, 14)).exp())
    tissue = chest.tissue(20, 65, mottle=18)
    if chance(0.3):
        necrosis = edge(inside - radius * 0.3 + chest.noise(10) * 4, 8)
        tissue = tissue.lerp(chest.tissue(0, 25), necrosis)
    if chance(0.12):
        tissue = tissue - 950 * edge(inside - radius * random.uniform(0.3, 0.7) + chest.noise(8) * 3)
    if chance(0.15):
        tissue = tissue + 400 * edge(chest.noise(4) - 2.8, 0.5)
    chest.fill(opacity * chest.side_of(centre), tissue)


def paint_lobar_consolidation(chest: Chest) -> None:
    """Dense lung that ends sharply at a fissure and raggedly elsewhere, often with air in its bronchi."""
    centre = chest.point_in_lung()
    normal = np.random.normal(0, 0.35, 3) + random.choice([(-0.7, 0.7, 0), (-0.7, 0.7, 0), (0.7, -0.7, 0), (1, 0, 0)])
    fissure = edge(chest.plane(centre, normal) + chest.noise(50) * 6 + random.uniform(-15, 15), 3)
    extent = chest.ellipsoid(centre + 30 * normal, np.random.uniform(45, 130, 3) * (2 if chance(0.3) else 1))
    ragged = extent + chest.noise(16) * random.uniform(4, 14) + chest.noise(5) * random.uniform(2, 8)
    opacity = fissure * edge(ragged, random.uniform(3, 25)) * chest.side_of(centre)
    if chance(0.25):
        chest.fill(opacity, chest.tissue(30, 80))  # Behind a blocked bronchus, no air is left.
    else:
        _consolidate(chest, opacity)


def paint_airless_lobe(chest: Chest) -> None:
    """A whole lobe behind a blocked bronchus. Unlike fluid, it ends at a fissure, and is a little denser."""
    sign = random.choice((-1, 1))
    own = chest.lung_points[(chest.lung_points[:, 2] - chest.lung_points[:, 2].mean()) * sign > 0]
    middle = own.mean(axis=0) + np.random.normal(0, 9, 3)
    bend = chest.noise(70) * random.uniform(2, 9) + chest.offsets(middle)[2] ** 2 * random.gauss(0, 0.003)
    before = chest.plane(middle, np.random.normal((0.65, -0.75, 0), (0.15, 0.12, 0.2))) + bend
    above = chest.plane(middle + np.array([random.uniform(0, 40), 0, 0]), np.random.normal((1, 0, 0), 0.18)) + bend
    lobes = -before, before, torch.minimum(before, above), torch.minimum(before, -above)
    (inside,) = random.choices(lobes, (4, 3, 2, 1))
    shrunk = random.uniform(0, 25) if chance(0.4) else 0
    opacity = edge(inside - shrunk, random.uniform(1.5, 4)) * chest.one_side(sign)
    if chance(0.3):
        _consolidate(chest, opacity)
    else:
        chest.fill(opacity, chest.tissue(28, 70, mottle=8))


def paint_dependent_consolidation(chest: Chest) -> None:
    """Collapse and pneumonia that lie against the back and the diaphragm, mostly on both sides."""
    normal = (random.uniform(-0.8, 0.1), 1, random.uniform(-0.25, 0.25))
    origin = chest.point_at_level(normal, random.uniform(0.5, 0.97))
    inside = chest.plane(origin, normal) - (chest.depth - 10) * random.uniform(0, 1.0)
    inside += chest.noise(30) * random.uniform(4, 16) + chest.noise(9) * random.uniform(2, 9)
    inside += chest.noise(4) * random.uniform(1, 5)
    opacity = edge(inside, log_uniform(4, 40))
    _consolidate(chest, opacity * chest.one_side() if chance(0.25) else opacity)


def paint_patches(chest: Chest) -> None:
    """Scattered ground glass or consolidation, often beneath the pleura, as in viral pneumonia."""
    field = chest.noise(random.uniform(14, 45)) + chest.noise(7) * random.uniform(0.1, 0.6) - random.uniform(-0.6, 1.3)
    field -= (chest.depth.clamp(0, 40) - 12) * random.uniform(0, 0.07)
    glass = edge(field, random.uniform(0.3, 1.5)) * (
        random.uniform(0.2, 0.7) + chest.noise(4) * random.uniform(0, 0.12)
    )
    if chance(0.6):
        glass = torch.maximum(glass, edge(field - random.uniform(0, 0.8), random.uniform(0.2, 1.0)))
    _consolidate(chest, glass.clamp(0, 1))


def paint_fibrosis(chest: Chest) -> None:
    """Reticulation and honeycomb cysts beneath the pleura, worst at the bases."""
    reach = random.uniform(8, 35) + chest.noise(30) * 8 - chest.plane(chest.point_in_lung(), (1, -0.4, 0)) * 0.1
    septa = (-((chest.noise(random.uniform(2.5, 6)) / random.uniform(0.4, 1.1)) ** 2)).exp()
    density = random.uniform(0.05, 0.35) + septa * random.uniform(0.3, 0.65)
    chest.fill(edge(reach - chest.depth, 14) * density, 30.0)


def paint_haze(chest: Chest) -> None:
    """Lung that is denser throughout and most so at the back: expiration, oedema, a child."""
    slope = chest.plane(chest.lung_points.mean(axis=0), (-0.3, 1, 0)) * random.uniform(0, 0.0025)
    haze = (log_uniform(0.05, 0.55) + slope + chest.noise(25) * random.uniform(0, 0.07)).clamp(0, 0.85)
    chest.fill(haze, chest.hounsfield.clamp(min=30))


def paint_emphysema(chest: Chest) -> None:
    """Lung that has lost its tissue, in small holes or in bullae with thin walls."""
    holes = edge(chest.noise(log_uniform(5, 40)) + random.uniform(-0.8, 1.2), 0.4) * random.uniform(0.5, 1)
    walls = (-((chest.noise(random.uniform(15, 35)) / 0.1) ** 2)).exp() * random.uniform(0, 200)
    emptied = torch.randn_like(holes) * 10 + walls - random.uniform(940, 1000)
    chest.hounsfield = chest.hounsfield.lerp(emptied, holes * edge(chest.depth - 2) * (chest.hounsfield < -350))


def _consolidate(chest: Chest, opacity: torch.Tensor) -> None:
    vessels = edge(chest.hounsfield + 600, 400) * edge(chest.depth - 5)
    tissue = chest.tissue(28, 75)
    if chance(0.35):
        tissue = tissue + vessels * random.uniform(40, 250)
    if chance(0.75):
        # Bronchi run beside the arteries, so the vessels, moved a little, draw a true tree.
        bronchi = vessels.roll((random.choice((-2, 2)), random.choice((-2, 2))), (1, 2)) * edge(chest.depth - 4)
        tissue = tissue - bronchi * edge(chest.noise(25) + random.uniform(-1, 1), 1) * random.uniform(300, 950)
    if chance(0.4):
        pockets = blur(edge(chest.noise(random.uniform(3, 7)) - random.uniform(1.2, 2.4), 0.6), (0,))
        tissue = tissue - pockets * random.uniform(200, 700)
    chest.fill(opacity, tissue.clamp(min=-950))
