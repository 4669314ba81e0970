"""`hilum guide`."""

from pathlib import Path
from typing import Annotated

import typer

from hilum.cli.video_options import Video, video_command


@video_command("cutting_guidance")
def guide(
    video: Video,
    protect: Annotated[list[str] | None, typer.Option(help="A further class to keep off. Repeatable.")] = None,
    label_file: Annotated[
        Path | None, typer.Option(help="A label set that marks further classes as protected.")
    ] = None,
    margin: Annotated[
        float | None,
        typer.Option(help="Distance to keep from protected tissue, as a share of the picture's height; 0.01 if unset."),
    ] = None,
    search: Annotated[
        str | None, typer.Option(help="How the curve is refined: shortest (exact, the default) or frogs (the paper's).")
    ] = None,
    patches: Annotated[
        tuple[int, int] | None,
        typer.Option(metavar="ACROSS DOWN", help="Segment large frames as overlapping patches."),
    ] = None,
) -> None:
    """Outline tissue and instruments, and draw a cutting curve that keeps off protected tissue."""
