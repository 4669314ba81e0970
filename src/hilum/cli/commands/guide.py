"""`hilum guide`."""

from pathlib import Path
from typing import Annotated

import typer

from hilum.cli.options import Device, Output, Precision, Scheduler, Settings, Weights, Workers, run_bundle
from hilum.cli.video_options import Crop, Fps, SaveMasks, Seconds, Video


def guide(
    video: Video,
    output: Output,
    protect: Annotated[list[str] | None, typer.Option(help="A further class to keep off. Repeatable.")] = None,
    label_file: Annotated[
        Path | None, typer.Option(help="A label set that marks further classes as protected.")
    ] = None,
    margin: Annotated[
        float | None, typer.Option(help="Distance to keep from protected tissue, as a share of the picture's height.")
    ] = None,
    search: Annotated[
        str | None, typer.Option(help="How the curve is refined: shortest (exact, the default) or frogs (the paper's).")
    ] = None,
    patches: Annotated[
        tuple[int, int] | None,
        typer.Option(metavar="ACROSS DOWN", help="Segment large frames as overlapping patches."),
    ] = None,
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
    """Outline tissue and instruments, and draw a cutting curve that keeps off protected tissue."""
    run_bundle(
        "cutting_guidance",
        "inference",
        settings,
        dataset_dir=video,
        output_dir=output,
        protect=protect or None,
        label_file=label_file,
        margin=margin,
        search=search,
        patches=patches,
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
