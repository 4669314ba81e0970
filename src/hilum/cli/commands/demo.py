"""`hilum demo`."""

from pathlib import Path
from typing import Annotated

import typer

from hilum.cli.options import Output


def demo(
    tasks: Annotated[list[str] | None, typer.Argument(help="Short commands, such as lung; all if left out.")] = None,
    output: Output = Path("hilum-demo"),
) -> None:
    """Run the bundles on made-up input, under the current folder."""
    from hilum.workflows.demo import run_demo

    typer.echo(f"Open {run_demo(output, tasks or ()).resolve()}")
