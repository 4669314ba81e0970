"""`hilum track`."""

from typing import Annotated

import typer

from hilum.cli.options import Device, Output, Precision, Scheduler, Settings, Weights, Workers, run_bundle
from hilum.cli.video_options import Crop, Fps, SaveMasks, Seconds, Video


def track(
    video: Video,
    output: Output,
    causal: Annotated[
        bool | None, typer.Option("--causal", help="Use only past frames, as is always done on live input.")
    ] = None,
    min_score: Annotated[float | None, typer.Option(help="Drop targets that are less sure than this, 0 to 1.")] = None,
    min_side_px: Annotated[
        float | None,
        typer.Option(help="Drop targets smaller than a square of this side, scaled from 1920 x 1080; 50 if unset."),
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
    """Find small soft-tissue targets in a video, and follow each of them."""
    run_bundle(
        "tissue_tracking",
        "inference",
        settings,
        dataset_dir=video,
        output_dir=output,
        causal=causal,
        min_score=min_score,
        min_side_px=min_side_px,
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
