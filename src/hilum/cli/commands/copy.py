"""`hilum copy`."""

from pathlib import Path
from typing import Annotated

import typer

from hilum.cli.options import Bundle, Weights
from hilum.workflows.console import say


def copy(
    bundle: Bundle,
    output: Annotated[Path, typer.Option("-o", "--output", help="A new folder.")],
    weights: Weights = None,
) -> None:
    """Copy a bundle, to edit it or to hand it to MONAI."""
    from hilum.workflows.copying import copy_bundle

    say(f"done -> {copy_bundle(bundle, output, weights)}")
