"""`hilum train`."""

from pathlib import Path
from typing import Annotated

import typer

from hilum.cli.options import Bundle, Device, Output, Precision, Settings, run_bundle


def train(
    bundle: Bundle,
    data: Annotated[Path, typer.Argument(help="The labelled data.")],
    output: Output,
    weights: Annotated[
        Path | None,
        typer.Option(help="Fine-tune a model.pt, a run's folder, or a bundle's own weights: --weights track."),
    ] = None,
    epochs: Annotated[int | None, typer.Option(min=1, help="Epochs to train for.")] = None,
    minutes: Annotated[
        float | None, typer.Option(help="Stop after about this long, if the epochs take longer.")
    ] = None,
    foreign: Annotated[
        list[Path] | None,
        typer.Option(help="Video bundles: videos or frames of other scenes, to give no findings on. Repeatable."),
    ] = None,
    scene_only: Annotated[
        bool | None, typer.Option("--scene-only", help="Learn only to tell --foreign scenes, and keep --weights as is.")
    ] = None,
    device: Device = None,
    precision: Precision = None,
    settings: Settings = None,
) -> None:
    """Train a bundle's network; run it again to resume."""
    run_bundle(
        bundle,
        "train",
        settings,
        dataset_dir=data,
        output_dir=output,
        weights=weights,
        epochs=epochs,
        minutes=minutes,
        foreign=foreign,
        scene_only=scene_only,
        device=device,
        precision=precision,
    )
