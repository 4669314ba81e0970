"""The writer of a plan's printable model: the nodule, and the bronchi and vessels of the lobes that are operated on."""

from itertools import pairwise
from pathlib import Path

import cc3d
import numpy as np
from scipy import ndimage

from hilum.core.anatomy import Anatomy, Branch, LabelMap, Resection
from hilum.core.errors import UsageError
from hilum.core.specs import load_labels
from hilum.core.volume import Volume, bounding_box
from hilum.formats.meshes.printing import line_voxels, make_solid, write_3mf
from hilum.formats.meshes.surfaces import write_stl
from hilum.workflows.ct.result import StudyResult

_PARTS = load_labels("print_model")
_NODULE = _PARTS["printed nodule"].value
_HILUM_MM = 30
_COARSE = 4
_THINNEST_RADIUS_MM = {"vessels": 0.95, "airways": 0.0}
_SMALLEST_PART_MM3 = 400


def save_print_model(result: StudyResult, folder: Path, least_thickness_mm: float = 2.0) -> None:
    """Where there is a plan, writes plan.3mf and plan.stl: one closed solid at life size, with no thinner branch."""
    if not isinstance(least_thickness_mm, int | float) or not 1 <= least_thickness_mm <= 8:
        raise UsageError(f"least_thickness_mm must be a number from 1 to 8, not {least_thickness_mm!r}")
    if not (anatomy := result.anatomy) or not anatomy.lobes.working:
        return
    findings = anatomy.findings
    plans = [one.resection for one in findings.nodules if one.resection] or list(findings.resections[:1])
    options = [option for one in findings.nodules for option in one.options]
    if not plans and not options:
        return
    labels, spine = _parts(anatomy, _lobes_of([*plans, *options]), plans)
    if not spine.any():
        return
    solid = make_solid(labels, spine, _PARTS["printed strut"].value, least_thickness_mm)
    thickness = f"Least thickness {least_thickness_mm:g} mm"
    title = "; ".join(plan.procedure for plan in plans) or "The resection is still to be chosen"
    mirrored = " A mirror image, like the scan's file." if result.mask.reversed == "mirrored" else ""
    description = f"For research only. Life size.{mirrored} {thickness}: thinner branches are thickened or left out."
    write_3mf(folder / "plan.3mf", solid, _PARTS, title, description)
    write_stl(folder / "plan.stl", solid.vertices, solid.faces, thickness)


def _lobes_of(resections: list[Resection]) -> list[int]:
    lobe_of = {label.name: label.properties["lobe"] for label in load_labels("segments")}
    names = {lobe_of.get(name, name) for one in resections for name in (*one.segments, *one.lobes, *one.wedges)}
    return [lobe.value for lobe in load_labels("lobes") if lobe.name in names]


def _parts(anatomy: Anatomy, lobe_values: list[int], plans: list[Resection]) -> tuple[Volume, np.ndarray]:
    """Values of `_PARTS` in those lobes and their hilum, and the same for the centrelines alone."""
    assert anatomy.lobes.working
    spacing_mm = anatomy.lungs.geometry.spacing[0]
    in_lobes = np.isin(anatomy.lobes.working.array, lobe_values)
    box = bounding_box(in_lobes, _HILUM_MM / spacing_mm)
    in_lobes, lungs = in_lobes[box], anatomy.lungs.crop(box)
    near = ndimage.distance_transform_edt(~in_lobes[::_COARSE, ::_COARSE, ::_COARSE]) < _HILUM_MM / spacing_mm / _COARSE
    near = near[np.ix_(*(np.arange(size) // _COARSE for size in in_lobes.shape))]
    region = in_lobes | (near & (lungs.array == 0))
    divided = {name for plan in plans for name in (*plan.bronchi, *plan.arteries, *plan.veins)}
    labels, spine = np.zeros((2, *region.shape), np.uint8)
    for found, tree in ((anatomy.vessels, anatomy.vessel_tree), (anatomy.airways, anatomy.airway_tree)):
        if found.working:
            own = _part_values(found, divided)[found.working.array[box]] * region
            np.copyto(labels, own, where=own > 0)
            line = _centrelines(tree, lungs, _THINNEST_RADIUS_MM[found.spec.name])
            spine[line] = np.where(own[line], own[line], spine[line])
    _drop_scraps(labels, spine, spacing_mm)
    if anatomy.nodules.working:
        nodules = anatomy.nodules.working.array[box] > 0
        centres = lungs.geometry.to_index(np.reshape([one.centre for one in anatomy.findings.nodules], (-1, 3)))
        labels[nodules] = spine[nodules & (spine > 0)] = spine[_inside(centres.round().astype(int), labels.shape)] = (
            _NODULE
        )
    return lungs.with_array(labels), spine


def _part_values(found: LabelMap, divided: set[str]) -> np.ndarray:
    """By a map's own values. A vessel that is neither artery nor vein is left out."""
    values = np.zeros(256, np.uint8)
    for label in found.spec:
        if (kind := label.properties.get("kind", "bronchus")) != "undetermined":
            values[label.value] = _PARTS[f"printed {kind}{' to divide' * (label.name in divided)}"].value
    return values


def _centrelines(tree: tuple[Branch, ...], grid: Volume, least_radius_mm: float) -> tuple[np.ndarray, ...]:
    """The voxels of every branch that is wide enough, and of those that lead to it."""
    is_kept = [np.median(branch.radii_mm) >= least_radius_mm for branch in tree]
    lines = [np.zeros((0, 3), int)]
    for index, branch in reversed(list(enumerate(tree))):
        if is_kept[index]:
            if branch.parent is not None:
                is_kept[branch.parent] = True
            points = grid.geometry.to_index(branch.points)
            if len(_inside(points, grid.array.shape)[0]):
                lines += [line_voxels(*ends) for ends in pairwise(points)]
    return _inside(np.vstack(lines), grid.array.shape)


def _inside(indices: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    return tuple(indices[((indices >= 0) & (indices < shape)).all(axis=1)].T)


def _drop_scraps(labels: np.ndarray, spine: np.ndarray, spacing_mm: float) -> None:
    """Such as the tips of another lobe's vessels, each of which would need a strut."""
    labels[:] = labels * cc3d.dust(labels > 0, _SMALLEST_PART_MM3 / spacing_mm**3)
    spine[labels == 0] = 0
