"""`hilum train`."""

from pathlib import Path
from typing import Annotated

import typer

from hilum.cli.options import Bundle, Device, Output, Precision, Settings, run_bundle


def train(
    bundle: Bundle,
    data: Annotated[Path, typer.Argument(help="The labelled data.")],
    output: Output,
    weights: Annotated[Path | None, typer.Option(help="A model.pt to fine-tune.")] = None,
    epochs: Annotated[int | None, typer.Option(min=1, help="Epochs to train for.")] = None,
    minutes: Annotated[float | None, typer.Option(help="Finish within this time, if the epochs take longer.")] = None,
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
        device=device,
        precision=precision,
    )
