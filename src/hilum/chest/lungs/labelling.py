"""From the probability of lung to two named lungs, and what a reader must know about them."""

import cc3d
import numpy as np
from scipy import ndimage

from hilum.chest.geometry.filters import largest_near
from hilum.core.errors import RefusedError
from hilum.core.scan import LEFT, RIGHT, SIDES, Coverage
from hilum.core.volume import Volume, bounding_box

TISSUE_HU = -300
JUNCTION_HU = -600
"""What the thin line between two touching lungs blurs to."""
SEAM_REACH_MM = 100.0
"""The farthest that the mediastinum, or a lung grown into the other's place, lies from the midline."""
SEAM_SLOPE = 3
"""Columns that the seam may move from one row to the next."""


def assign_sides(lung: np.ndarray, ct: Volume) -> np.ndarray:
    """Label each voxel of a lung mask 1 (right) or 2 (left).

    In every transverse slice a seam runs from front to back through as little lung, and as much tissue, as it can
    while keeping near the body's midline. So it follows the junction lines where the lungs touch, and passes around
    a single lung that has crossed the midline. Lungs may be in several pieces, cut off or missing.

    Args:
        lung: Boolean mask on the grid of `ct`.
        ct: Hounsfield units in canonical orientation.
    """
    labels = np.zeros(lung.shape, np.uint8)
    if not lung.any():
        return labels
    slices, rows, _ = bounding_box(lung)
    step_mm = ct.geometry.spacing[2]
    offset_mm = (np.arange(lung.shape[2]) - _midline(ct.array[slices])) * step_mm
    near = np.flatnonzero(np.abs(offset_mm) <= SEAM_REACH_MM)
    band = (slices, rows, slice(near[0], near[-1] + 1))
    darkness = np.clip((ct.array[band].astype(np.float32) - JUNCTION_HU) / (-950 - JUNCTION_HU), 0, 1)
    cost = ndimage.uniform_filter1d(lung[band] * (0.3 + darkness**2), 3, axis=0)
    cost += 0.25 * (offset_mm[near] / SEAM_REACH_MM).astype(np.float32) ** 2
    seam = near[0] + _cheapest_paths(cost)
    is_left = np.arange(lung.shape[2]) > seam[..., None]
    labels[slices, rows] = lung[slices, rows] * (np.uint8(RIGHT) + is_left)
    _return_strays(labels)
    return labels


def _midline(hounsfield: np.ndarray) -> float:
    """The column halfway between the flanks; unlike a centre of mass, a fluid-filled side does not pull it."""
    thickness = (hounsfield[::4] > TISSUE_HU).sum(axis=(0, 1))
    body = np.flatnonzero(thickness >= 0.4 * np.percentile(thickness, 75))
    return float(body[0] + body[-1]) / 2


def _cheapest_paths(cost: np.ndarray) -> np.ndarray:
    """For (slices, rows, columns) of costs, the column of each slice's cheapest path in each row."""
    count, rows, columns = cost.shape
    moves = np.arange(-SEAM_SLOPE, SEAM_SLOPE + 1)
    # A step pays for every voxel that it crosses, or it would jump over thin tongues of lung.
    price = np.hypot(1, moves)[:, None, None].astype(np.float32)
    total = np.full((count, columns + 2 * SEAM_SLOPE), np.inf, np.float32)
    inner = total[:, SEAM_SLOPE:-SEAM_SLOPE]
    inner[:] = 0
    shifted = np.lib.stride_tricks.sliding_window_view(total, columns, axis=1).transpose(1, 0, 2)
    came_by = np.empty((rows, count, columns), np.int8)
    for row in range(rows):
        options = shifted + price * cost[:, row]
        came_by[row] = options.argmin(axis=0)
        inner[:] = options.min(axis=0)
    paths = np.empty((count, rows), np.intp)
    column = inner.argmin(axis=1)
    for row in reversed(range(rows)):
        paths[:, row] = column
        column = column + moves[came_by[row, np.arange(count), column]]
    return paths


def _return_strays(labels: np.ndarray) -> None:
    """Give back, in place, the small pieces that the seam cut off a much larger lung on the other side."""
    box = bounding_box(labels)
    inside = labels[box]
    pieces = cc3d.connected_components(inside, connectivity=6)
    statistics = cc3d.statistics(pieces)
    sizes = statistics["voxel_counts"]
    largest = sizes[1:].max()
    for piece in np.flatnonzero(sizes[1:] < 0.05 * largest) + 1:
        around = tuple(slice(max(part.start - 1, 0), part.stop + 1) for part in statistics["bounding_boxes"][piece])
        stray = pieces[around] == piece
        neighbours = pieces[around][ndimage.binary_dilation(stray) & ~stray]
        if (sizes[neighbours[neighbours > 0]] >= 0.05 * largest).any():
            inside[around][stray] = RIGHT + LEFT - inside[around][stray][0]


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
