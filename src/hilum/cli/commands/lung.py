"""`hilum lung`."""

from pathlib import Path
from typing import Annotated

import typer

from hilum.cli.options import Device, Output, Precision, Scheduler, Settings, Structures, Weights, Workers, run_bundle


def lung(
    source: Annotated[
        str,
        typer.Argument(metavar="INPUT", help="A PACS export (folder or zip), NIfTI, NRRD, MHA, or a DICOMweb URL."),
    ],
    output: Output,
    mask_only: Annotated[
        bool | None, typer.Option("--mask-only", help="Write lungs.nii.gz and report.json alone.")
    ] = None,
    nodule: Annotated[
        list[str] | None,
        typer.Option(metavar="X,Y,Z|FILE", help="A nodule: a point in mm, a table of points or a mask. Repeatable."),
    ] = None,
    nodule_frame: Annotated[str | None, typer.Option(help="Of the points: lps (the default) or ras.")] = None,
    lobes: Annotated[Path | None, typer.Option(help="Another tool's lobes, to use instead of our own.")] = None,
    lobes_convention: Annotated[
        str | None, typer.Option(help="Its numbering: hilum, totalsegmentator, totalsegmentator-v1 or lungmask.")
    ] = None,
    series: Annotated[
        list[str] | None, typer.Option(help="The UID or number of the series to use; see `hilum inspect`. Repeatable.")
    ] = None,
    reversal: Annotated[
        str | None,
        typer.Option(
            "--reversed", help="For scans with reversed heart, aorta and bronchi: mirrored or situs-inversus."
        ),
    ] = None,
    rtstruct: Annotated[bool | None, typer.Option("--rtstruct", help="Also write a DICOM RT Structure Set.")] = None,
    store: Annotated[bool | None, typer.Option("--store", help="Store the results at the DICOMweb URL.")] = None,
    dicom_structures: Structures = None,
    weights: Weights = None,
    device: Device = None,
    precision: Precision = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    settings: Settings = None,
) -> None:
    """Chest CT to lungs, lobes, segments, airways, vessels, DICOM SEG, meshes and a report."""
    run_bundle(
        "lung",
        "inference",
        settings,
        dataset_dir=source,
        output_dir=output,
        nodule=nodule,
        nodule_frame=nodule_frame,
        lobes=lobes,
        lobes_convention=lobes_convention,
        mask_only=mask_only,
        series=series,
        reversed=reversal,
        rtstruct=rtstruct,
        store=store,
        dicom_structures=dicom_structures,
        weights=weights,
        device=device,
        precision=precision,
        workers=workers,
        scheduler=scheduler,
    )
