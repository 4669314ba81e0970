"""Finds airways, vessels, lobes and segments on the working grid, two things at a time."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from hilum.chest.airways.naming import name_bronchi
from hilum.chest.airways.tracing import find_airways, wall_height
from hilum.chest.geometry.filters import dilate, erode, smooth
from hilum.chest.geometry.grid import values_at
from hilum.chest.geometry.skeleton import NamedTree, Skeleton
from hilum.chest.lobes.division import Lobes, find_lobes
from hilum.chest.lobes.fissures import FissurePoints, find_fissure_points
from hilum.chest.lobes.segments import Segments, find_segments
from hilum.chest.vessels.naming import find_vessels, keep_guided, name_veins
from hilum.chest.vessels.tracing import BrightShapes, find_bright_shapes, vessel_masks
from hilum.core.errors import RefusedError
from hilum.core.specs import load_labels
from hilum.core.volume import Volume

MAX_PARENCHYMA_HU = -600
MAX_NOISE_HU = 24
MAX_BLURS = 3


class Survey(NamedTuple):
    """What was found; a reason says why airways or vessels are missing or incomplete."""

    airways: NamedTree
    airway_reason: str | None
    vessels: NamedTree
    vessel_reason: str | None
    lobes: Lobes
    segments: Segments


def survey(ct: Volume, lungs: Volume, nodules: Volume | None, lobes: Lobes | None, too_thick: str | None) -> Survey:
    """Surveys one chest.

    Args:
        ct: On a canonical grid of about 1 mm, as are the others.
        lungs: 1 right, 2 left.
        nodules: Those pointed out, which must not be taken for vessels.
        lobes: To use instead of finding them.
        too_thick: What is wrong with the slices, if they are too thick for vessels and segments.
    """
    inside = lungs.array > 0
    ct = _denoised(ct, inside)
    searched = inside & ~dilate(nodules.array > 0, 1) if nodules else inside
    with ThreadPoolExecutor(1) as second_core:
        bright = second_core.submit(_bright_structures, ct, searched)
        walls = ct.with_array(wall_height(ct.array, 4))
        airways, airway_reason = _airways(ct, lungs, walls, too_thick)
        blurred, shapes, fissures = bright.result()
        clear, faint = vessel_masks(shapes, airways.paint() > 0)
        traced = second_core.submit(find_vessels, clear & (not too_thick), blurred, lungs, airways, walls)
        lobes = lobes or find_lobes(lungs, faint, fissures, airways.points_by("lobe"))
        vessels = traced.result()

    vessels, vessel_reason = keep_guided(vessels, airways, lungs.with_array(lobes.labels))
    segments = find_segments(lungs.with_array(lobes.labels), airways, vessels)
    if too_thick:
        segments.undivided.update(dict.fromkeys(segments.undivided, f"{too_thick} to show the segmental bronchi"))
        vessel_reason = f"{too_thick} to follow vessels"
    elif not clear.any():
        vessel_reason = "no vessels stand out from the lungs"
    vessels = name_veins(vessels, lungs.with_array(segments.labels))
    return Survey(airways, airway_reason, vessels, vessel_reason, lobes, segments)


def _denoised(ct: Volume, lungs: np.ndarray) -> Volume:
    """Blurs a sharp or low-dose scan until it is as quiet as the scans that the thresholds suit."""
    for _ in range(MAX_BLURS):
        rows = ct.array[::4, ::4]
        bends = np.diff(rows, 2)[(lungs[::4, ::4] & (rows < MAX_PARENCHYMA_HU))[..., 1:-1]]
        if not bends.size or 0.6 * np.median(np.abs(bends)) < MAX_NOISE_HU:  # The deviation, if noise were white.
            break
        ct = ct.with_array(smooth(ct.array, 0.5))
    return ct


def _bright_structures(ct: Volume, lungs: np.ndarray) -> tuple[Volume, BrightShapes, FissurePoints]:
    blurred = ct.with_array(smooth(ct.array.astype(np.float32), 1.0))
    shapes = find_bright_shapes(ct.array, blurred.array, lungs)
    return blurred, shapes, find_fissure_points(blurred, erode(lungs, 3) & ~dilate(shapes.faint | shapes.dense, 1))


def _airways(ct: Volume, lungs: Volume, walls: Volume, too_thick: str | None) -> tuple[NamedTree, str | None]:
    spec = load_labels("airways")
    try:
        tree = find_airways(ct, lungs.array > 0, walls.array)
    except RefusedError as error:
        return NamedTree(Skeleton.empty(ct.geometry), np.zeros(0, np.uint8), spec), str(error)
    labels = name_bronchi(tree, values_at(lungs, tree.points), segmental=not too_thick)
    return NamedTree(tree, labels, spec), too_thick and f"{too_thick} to name the segmental bronchi"
