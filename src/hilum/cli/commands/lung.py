"""`hilum lung`."""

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
    series: Annotated[
        list[str] | None, typer.Option(help="The UID or number of the series to use; see `hilum inspect`. Repeatable.")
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
    """Chest CT to masks, DICOM SEG, meshes and a report."""
    run_bundle(
        "lung",
        "inference",
        settings,
        dataset_dir=source,
        output_dir=output,
        mask_only=mask_only,
        series=series or None,
        rtstruct=rtstruct,
        store=store,
        dicom_structures=dicom_structures,
        weights=weights,
        device=device,
        precision=precision,
        workers=workers,
        scheduler=scheduler,
    )
