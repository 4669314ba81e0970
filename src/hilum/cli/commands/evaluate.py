"""`hilum evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from hilum.cli.options import Bundle, Device, Output, Precision, Settings, Weights, run_bundle


def evaluate(
    bundle: Bundle,
    data: Annotated[Path, typer.Argument(help="The labelled data.")],
    output: Output,
    weights: Weights = None,
    device: Device = None,
    precision: Precision = None,
    settings: Settings = None,
) -> None:
    """Score a bundle against reference labels."""
    run_bundle(
        bundle,
        "evaluate",
        settings,
        dataset_dir=data,
        output_dir=output,
        weights=weights,
        device=device,
        precision=precision,
    )
