"""`hilum export`."""

from pathlib import Path
from typing import Annotated

import typer

from hilum.cli.options import Bundle, Settings, Weights, parse_settings


def export(
    bundle: Bundle,
    output: Annotated[Path, typer.Option("-o", "--output", help="An .onnx file, or a folder for model.onnx.")],
    weights: Weights = None,
    settings: Settings = None,
) -> None:
    """A bundle's network to ONNX, checked against torch."""
    from hilum.workflows.exporting import export_bundle

    export_bundle(bundle, output, parse_settings(settings) | ({"weights": weights} if weights else {}))
