"""Everything in a study's folder beyond its lung mask: label maps, DICOM objects, meshes and the page."""

from collections.abc import Container, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hilum.core.anatomy import Anatomy
from hilum.core.lung_mask import LungMask
from hilum.core.scan import CtScan
from hilum.core.specs import load_labels
from hilum.core.volume import Volume, label_volumes_ml
from hilum.formats.dicom.measurements import write_measurements
from hilum.formats.dicom.revision import Revision
from hilum.formats.dicom.rtstruct import write_rtstruct
from hilum.formats.dicom.segmentation import write_segmentation
from hilum.formats.mesh import extract_surfaces
from hilum.formats.mesh_files import write_meshes
from hilum.formats.volumes import write_nifti
from hilum.reports.lung import write_lung_page
from hilum.reports.slice_stack import pack_slices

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
            tasks.append(background.submit(_write_dicom, folder, facts, scan, chosen, earlier, rtstruct))
        slices = background.submit(pack_slices, scan.volume, shapes)
        surfaces = {name: extract_surfaces(layers[name], load_labels(name), shapes[name]) for name in layers}
        tasks.append(background.submit(write_meshes, folder, surfaces, _SCENE_OPACITIES if len(layers) > 1 else {}))
        write_lung_page(folder / "report.html", facts, slices.result(), surfaces)
        for task in tasks:
            task.result()


def _write_dicom(
    folder: Path, facts: dict[str, Any], scan: CtScan, layers: Mapping[str, Volume], earlier: Path, rtstruct: bool
) -> None:
    maps = [(labels, load_labels(name)) for name, labels in layers.items()]
    revision = Revision.after(earlier / "measurements.dcm")
    segmentation = write_segmentation(scan, maps, folder / "segmentation.dcm", revision=revision)
    measurements = _measurements(facts)
    for name in layers.keys() & {"airways", "vessels"}:
        for value, volume_ml in label_volumes_ml(layers[name]).items():
            measurements[load_labels(name)[value].name] = {"volume_ml": round(volume_ml, 3)}
    write_measurements(scan, segmentation, measurements, folder / "measurements.dcm", notes=facts["notes"])
    if rtstruct:
        write_rtstruct(scan, maps, folder / "rtstruct.dcm", revision=revision)


def _measurements(facts: dict[str, Any]) -> dict[str, dict[str, float | None]]:
    anatomy = facts.get("anatomy") or {}
    lungs = [
        {"name": f"{side} lung", "emphysema_percent": lung["band_percent"]["below -950 HU"], **lung}
        for side, lung in facts["lungs"].items()
    ]
    # A PACS would show this share without our caveat beside it.
    is_comparable = facts["emphysema_index"]["comparable"]
    return {
        part["name"]: {
            "volume_ml": part["volume_ml"],
            "mean_hu": part["mean_hu"],
            "below_950_percent": part.get("emphysema_percent") if is_comparable else None,
            "long_axis_mm": part.get("diameter_mm"),
        }
        for part in (*lungs, *(part for kind in ("lobes", "segments", "nodules") for part in anatomy.get(kind, ())))
    }
