"""`hilum overlay`."""

from pathlib import Path
from typing import Annotated

import typer

from hilum.cli.options import Device, Output, Precision, Scheduler, Settings, Weights, Workers, run_bundle
from hilum.cli.video_options import Crop, Fps, SaveMasks, Seconds, Video


def overlay(
    video: Video,
    output: Output,
    mesh: Annotated[
        list[Path] | None,
        typer.Option(help="The patient's model in mm: STL, OBJ, PLY, glTF or a label map. Repeat it for more parts."),
    ] = None,
    anchor: Annotated[
        str | None, typer.Option(metavar="X,Y,Z", help="The point of the model that sits on the catheter's tip.")
    ] = None,
    axis: Annotated[
        str | None, typer.Option(metavar="X,Y,Z", help="The way the catheter runs through the model, from its tip.")
    ] = None,
    lesion: Annotated[
        list[str] | None, typer.Option(help="The name or label value of a part that is a lesion. Repeatable.")
    ] = None,
    diameter_mm: Annotated[float | None, typer.Option(help="The catheter's diameter; 6 (18 Fr) if unset.")] = None,
    save_masks: SaveMasks = None,
    crop: Crop = None,
    fps: Fps = None,
    seconds: Seconds = None,
    weights: Weights = None,
    device: Device = None,
    precision: Precision = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    settings: Settings = None,
) -> None:
    """Find the catheter's pose in a video, and lay the patient's model over it."""
    run_bundle(
        "catheter_overlay",
        "inference",
        settings,
        dataset_dir=video,
        output_dir=output,
        mesh=mesh or None,
        anchor=anchor,
        axis=axis,
        lesions=lesion or None,
        diameter_mm=diameter_mm,
        save_masks=save_masks,
        crop=crop,
        fps=fps,
        seconds=seconds,
        weights=weights,
        device=device,
        precision=precision,
        workers=workers,
        scheduler=scheduler,
    )
