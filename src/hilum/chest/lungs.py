"""From the probability of lung to two named lungs, and what a reader must know about them."""

import cc3d
import numpy as np
from scipy import ndimage

from hilum.chest.filters import largest_near
from hilum.chest.lung_sides import assign_sides
from hilum.core.errors import RefusedError
from hilum.core.lung_mask import LEFT, RIGHT, SIDES, Coverage
from hilum.core.volume import Volume, bounding_box

AERATED_HU = -400
MIN_AERATED_SHARE = 0.02
"""A piece with less air than this cannot be told from fluid or an organ."""
MIN_PIECE_ML = 1.0
STRAY_SHARE, STRAY_ML = 0.1, 60.0
"""A piece below both this share of the largest and this volume is dropped, unless it leaves the scan."""
MIN_WHOLE_ML = 100.0
MIN_PARTIAL_ML = 20.0
"""The least aerated lung that is believed, in a scan that shows all of it and in one that cuts it."""
MIN_CUT_MM2, MIN_CUT_SHARE = 200.0, 0.04
"""Lungs that show less in the last slice, as an area or as a share of their widest section, only end there."""
UNDECIDED_PROBABILITY = 0.25
UNDECIDED_ML, UNDECIDED_SHARE = 50.0, 0.03
DOUBTFUL_AGREEMENT = 0.9
MIN_AGREEMENT = 0.75


def find_lungs(probability: np.ndarray, ct: Volume) -> tuple[Volume, Coverage]:
    """Threshold at 0.5, name the sides, drop what cannot be lung and fill cavities.

    Args:
        probability: Of lung, on the grid of `ct`.
        ct: Hounsfield units in canonical orientation.

    Raises:
        RefusedError: There are no lungs.
    """
    sides = assign_sides(probability >= 0.5, ct)
    if sides.any():
        _keep_lungs(sides, ct)
    cut = _cut_ends(sides, ct) + _cut_flanks(sides, ct)
    aerated_ml = np.count_nonzero((sides > 0) & (ct.array < AERATED_HU)) * ct.geometry.voxel_ml
    if aerated_ml < (MIN_PARTIAL_ML if cut else MIN_WHOLE_ML):
        raise RefusedError("no lungs were found in the scan")
    found = []
    for name, value in SIDES.items():
        lung = sides == value
        if lung.any():
            box = bounding_box(lung)
            sides[box][_cavities(lung[box]) & (sides[box] == 0)] = value
            found.append(name)
    return ct.with_array(sides), Coverage(tuple(found), cut)


def swap_sides(sides: Volume, coverage: Coverage) -> tuple[Volume, Coverage]:
    """With right called left, and left right."""
    other = {"right": "left", "left": "right"}
    lungs = tuple(side for side in SIDES if other[side] in coverage.lungs)
    labels = np.array([0, LEFT, RIGHT], np.uint8)[sides.array]
    return sides.with_array(labels), Coverage(lungs, tuple(other.get(edge, edge) for edge in coverage.cut))


def check_agreement(agreement: dict[str, float]) -> None:
    """Refuse a mask that most axes do not bear out."""
    if agreement and np.median(list(agreement.values())) < MIN_AGREEMENT:
        figures = ", ".join(f"{axis} {dice:.2f}" for axis, dice in agreement.items())
        raise RefusedError(f"no lungs were found with confidence: the axes disagree (Dice with the vote: {figures})")


def describe(coverage: Coverage, agreement: dict[str, float]) -> tuple[str, ...]:
    """A sentence for each thing that is unusual."""
    notes = []
    if len(coverage.lungs) == 1:
        (missing,) = SIDES.keys() - set(coverage.lungs)
        causes = "removed or airless" if coverage.whole else "removed, airless or outside the scan"
        notes.append(f"Only the {coverage.lungs[0]} lung was found: the {missing} lung is {causes}.")
    if coverage.cut:
        notes.append(
            f"The field of view cuts the lungs ({', '.join(coverage.cut)}): volumes cover only the part in the scan."
        )
    if doubtful := [axis for axis, dice in agreement.items() if dice < DOUBTFUL_AGREEMENT]:
        notes.append(f"The vote differs much from single axes ({', '.join(doubtful)}): check the mask by eye.")
    return tuple(notes)


def describe_undecided(probability: np.ndarray, sides: Volume, ct: Volume) -> tuple[str, ...]:
    """A sentence if much dense tissue only just lost the vote, as an airless lobe does: it looks like fluid."""
    undecided = (probability > UNDECIDED_PROBABILITY) & (ct.array > AERATED_HU) & (largest_near(sides.array, 1) == 0)
    undecided_ml, lung_ml = (np.count_nonzero(part) * ct.geometry.voxel_ml for part in (undecided, sides.array))
    if undecided_ml < max(UNDECIDED_ML, UNDECIDED_SHARE * lung_ml):
        return ()
    return (
        f"About {round(undecided_ml, -1):.0f} ml of dense tissue was left out but may be lung: check the mask by eye.",
    )


def _keep_lungs(sides: np.ndarray, ct: Volume) -> None:
    """Erase, in place, pieces that are airless, or small and apart: gas, fluid and the odd bronchus."""
    box = bounding_box(sides)
    pieces = cc3d.connected_components(sides[box], connectivity=18)
    sizes = cc3d.statistics(pieces)["voxel_counts"].astype(float)
    aerated = np.bincount(pieces[ct.array[box] < AERATED_HU], minlength=len(sizes))
    sizes[(aerated < MIN_AERATED_SHARE * sizes) | (sizes * ct.geometry.voxel_ml < MIN_PIECE_ML)] = 0
    sizes[0] = 0
    keep = (sizes > 0) & (sizes >= min(STRAY_SHARE * sizes.max(), STRAY_ML / ct.geometry.voxel_ml))
    for end, is_end in ((0, box[0].start == 0), (-1, box[0].stop == len(sides))):
        # Where a scan cuts the lungs, their recesses lie apart and join only outside it.
        at_end = np.unique(pieces[end])
        if is_end and keep[at_end].any():
            keep[at_end] = sizes[at_end] > 0
    sides[box] *= keep[pieces]


def _cavities(lung: np.ndarray) -> np.ndarray:
    around = cc3d.connected_components(np.pad(~lung, 1, constant_values=True), connectivity=6)
    return np.asarray(around != around[0, 0, 0])[1:-1, 1:-1, 1:-1]


def _cut_ends(sides: np.ndarray, ct: Volume) -> tuple[str, ...]:
    areas = np.array([np.count_nonzero(plane) for plane in sides]) * np.prod(ct.geometry.spacing[1:])
    least = max(MIN_CUT_MM2, MIN_CUT_SHARE * areas.max())
    return tuple(name for name, area in (("top", areas[-1]), ("bottom", areas[0])) if area >= least)


def _cut_flanks(sides: np.ndarray, ct: Volume) -> tuple[str, ...]:
    """Where lung meets the edge of the image or the padding around it, with no chest wall between."""
    regions, _ = ndimage.label(np.pad(ct.array.max(axis=0) < -985, 1, constant_values=True))
    rim = ndimage.binary_dilation(regions == regions[0, 0], iterations=2)[1:-1, 1:-1]
    touching = np.count_nonzero(sides[:, rim], axis=0) * np.prod(ct.geometry.spacing[:2]) / 2
    down, across = (np.argwhere(rim) / (np.array(rim.shape) - 1) - 0.5).T
    flanks = {"front": -down > abs(across), "back": down > abs(across), "right": -across >= abs(down)}
    flanks["left"] = across >= abs(down)
    return tuple(name for name, part in flanks.items() if touching[part].sum() >= MIN_CUT_MM2)
