"""Everything in a study's folder beyond its lung mask: DICOM objects, meshes and the page."""

from collections.abc import Container
from pathlib import Path
from typing import Any

from hilum.core.lung_mask import LungMask
from hilum.core.scan import CtScan
from hilum.core.specs import load_labels
from hilum.formats.dicom.measurements import write_measurements
from hilum.formats.dicom.revision import Revision
from hilum.formats.dicom.rtstruct import write_rtstruct
from hilum.formats.dicom.segmentation import write_segmentation
from hilum.formats.mesh import extract_surfaces
from hilum.formats.mesh_files import write_meshes
from hilum.reports.lung import write_lung_page


def write_outputs(
    folder: Path,
    facts: dict[str, Any],
    scan: CtScan,
    mask: LungMask,
    *,
    earlier: Path,
    rtstruct: bool,
    in_dicom: Container[str],
) -> None:
    """Fills `folder`. The DICOM objects say that they replace those in `earlier`, if it has any."""
    layers = {"lungs": mask.labels}
    if scan.source is not None:
        maps = [(labels, load_labels(name)) for name, labels in layers.items() if name in in_dicom]
        revision = Revision.after(earlier / "measurements.dcm")
        segmentation = write_segmentation(scan, maps, folder / "segmentation.dcm", revision=revision)
        write_measurements(scan, segmentation, _measurements(facts), folder / "measurements.dcm", notes=facts["notes"])
        if rtstruct:
            write_rtstruct(scan, maps, folder / "rtstruct.dcm", revision=revision)
    elif rtstruct:
        facts["notes"].append("No RTSTRUCT was written, since the input is not DICOM.")
    surfaces = {name: extract_surfaces(labels, load_labels(name)) for name, labels in layers.items()}
    write_meshes(folder, surfaces, {})
    write_lung_page(folder / "report.html", facts, scan.volume, layers, surfaces)


def _measurements(facts: dict[str, Any]) -> dict[str, dict[str, float]]:
    measured = {}
    for side in facts["coverage"]["lungs"]:
        lung = facts["lungs"][side]
        measured[f"{side} lung"] = {"volume_ml": lung["volume_ml"], "mean_hu": lung["mean_hu"]}
        # A PACS shows a number without our caveat beside it.
        if facts["emphysema_index"]["comparable"]:
            measured[f"{side} lung"]["below_950_percent"] = lung["band_percent"]["below -950 HU"]
    return measured
