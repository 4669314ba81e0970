"""A made-up prostate with one lesion, as a patient's model for the overlay."""

from pathlib import Path

import trimesh


def write_prostate_model(folder: Path) -> None:
    """Writes prostate.stl and lesion.stl in LPS millimetres, with the apex at the origin."""
    gland = trimesh.creation.icosphere(4)
    across, behind, up = gland.vertices.T.copy()
    # A chestnut: narrow at the apex, with a groove down its back.
    girth = 1 + 0.25 * up
    groove = 1 - 0.2 * behind.clip(0) ** 8
    gland.vertices = list(zip(21 * across * girth, 15 * behind * girth * groove, 18 * (up + 1), strict=True))
    gland.export(folder / "prostate.stl")
    trimesh.creation.icosphere(2, 4.5).apply_translation((10, 6, 17)).export(folder / "lesion.stl")
