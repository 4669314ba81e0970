"""Everything in a study's folder beyond its lung mask: label maps, DICOM objects, meshes and the page."""

from collections.abc import Container, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist

from hilum.chest.lungs.densitometry import measure_regions
from hilum.core.anatomy import Anatomy
from hilum.core.scan import CtScan, LungMask
from hilum.core.specs import Label, load_labels
from hilum.core.volume import Volume, label_volumes_ml
from hilum.formats.dicom.derived import Revision
from hilum.formats.dicom.measurements import write_measurements
from hilum.formats.dicom.rtstruct import write_rtstruct
from hilum.formats.dicom.segmentation import write_segmentation
from hilum.formats.meshes.surfaces import extract_surfaces, write_meshes
from hilum.formats.volumes import write_nifti
from hilum.reports.lung import pack_slices, write_lung_page

_SCENE_OPACITIES = {"lungs": 0.08, "lobes": 0.12, "segments": 0.2}


def write_outputs(
    folder: Path,
    facts: dict[str, Any],
    scan: CtScan,
    mask: LungMask,
    anatomy: Anatomy | None,
    *,
    earlier: Path,
    rtstruct: bool,
    in_dicom: Container[str],
) -> None:
    """Fills `folder`. The DICOM objects hold the maps `in_dicom`, and say that they replace any in `earlier`."""
    found = anatomy.maps if anatomy else {}
    layers = {"lungs": mask.labels} | {name: one.source for name, one in found.items() if one.source}
    shapes = {"lungs": mask.labels} | {name: one.working for name, one in found.items() if one.working}
    if rtstruct and scan.source is None:
        facts["notes"].append("No RTSTRUCT was written, since the input is not DICOM.")
    # The libraries behind these release the interpreter lock, so they run while the meshes are made.
    with ThreadPoolExecutor(1) as background:
        tasks = [
            background.submit(write_nifti, layers[name], folder / f"{name}.nii.gz") for name in found if name in layers
        ]
        if scan.source is not None:
            chosen = {name: labels for name, labels in layers.items() if name in in_dicom}
            tasks.append(background.submit(_write_dicom, folder, facts, scan, anatomy, chosen, earlier, rtstruct))
        slices = background.submit(pack_slices, scan.volume, shapes)
        surfaces = {name: extract_surfaces(layers[name], load_labels(name), shapes[name]) for name in layers}
        tasks.append(background.submit(write_meshes, folder, surfaces, _SCENE_OPACITIES if len(layers) > 1 else {}))
        write_lung_page(folder / "report.html", facts, slices.result(), surfaces)
        for task in tasks:
            task.result()


def _write_dicom(
    folder: Path,
    facts: dict[str, Any],
    scan: CtScan,
    anatomy: Anatomy | None,
    layers: Mapping[str, Volume],
    earlier: Path,
    rtstruct: bool,
) -> None:
    maps = [(volume, _labels(name, anatomy)) for name, volume in layers.items()]
    revision = Revision.after(earlier / "measurements.dcm")
    segmentation = write_segmentation(scan, maps, folder / "segmentation.dcm", revision=revision)
    measurements = _measurements(facts, scan, anatomy, layers)
    write_measurements(scan, segmentation, measurements, folder / "measurements.dcm", notes=facts["notes"])
    if rtstruct:
        write_rtstruct(scan, maps, folder / "rtstruct.dcm", revision=revision)


def _labels(name: str, anatomy: Anatomy | None) -> list[Label]:
    """A map's labels, with what is known of them in this patient."""
    labels = load_labels(name)
    if anatomy is None or name == "lungs":
        return list(labels)
    if name != "nodules":
        return [replace(one, properties=one.properties | {"origin": anatomy.maps[name].origin}) for one in labels]
    described = []
    for nodule in anatomy.findings.nodules:
        site = load_labels("lobes")[nodule.lobe] if nodule.lobe else load_labels("lungs")[nodule.lung]
        label, known = labels[nodule.value], {"origin": nodule.origin, "site": site, "texture": nodule.texture}
        described.append(replace(label, properties=label.properties | known))
    return described


def _measurements(
    facts: dict[str, Any], scan: CtScan, anatomy: Anatomy | None, layers: Mapping[str, Volume]
) -> dict[str, dict[str, Any]]:
    """By label name. Of the keys, the report takes those that it knows."""
    parts = {
        f"{side} lung": lung | {"below_950_percent": lung["band_percent"]["below -950 HU"]}
        for side, lung in facts["lungs"].items()
    }
    for name in layers.keys() & {"lobes", "segments"}:
        parts |= {one["name"]: one | {"below_950_percent": one["emphysema_percent"]} for one in facts["anatomy"][name]}
    for name in layers.keys() & {"airways", "vessels"}:
        for value, volume_ml in label_volumes_ml(layers[name]).items():
            parts[load_labels(name)[value].name] = {"volume_ml": volume_ml}
    if anatomy and "nodules" in layers:
        # For a nodule's diameter to get a column in a viewer, the lungs need a length and the nodule a share.
        densities = measure_regions(scan.volume, layers["nodules"])
        for one in facts["anatomy"]["nodules"]:
            share = densities[one["value"]].band_percent["below -950 HU"]
            parts[one["name"]] = one | {"below_950_percent": share, "long_axis_mm": one["diameter_mm"]}
        for label in load_labels("lungs"):
            if label.name in parts:
                parts[label.name]["long_axis_mm"] = _long_axis_mm(anatomy.lungs, label.value)
    if not facts["emphysema_index"]["comparable"]:  # A PACS would show this share without our caveat beside it.
        return {name: part | {"below_950_percent": None} for name, part in parts.items()}
    return parts


def _long_axis_mm(labels: Volume, value: int) -> float | None:
    """The longest chord, whose ends are among the first and last voxels of the rows."""
    mask = labels.array == value
    rows = np.argwhere(mask.any(axis=2))
    if len(rows) < 4:
        return None
    ends = mask.argmax(axis=2), mask.shape[2] - 1 - mask[..., ::-1].argmax(axis=2)
    points = labels.geometry.to_patient(np.vstack([np.column_stack([rows, end[tuple(rows.T)]]) for end in ends]))
    return round(float(pdist(points[ConvexHull(points, qhull_options="QJ").vertices]).max()), 1)
