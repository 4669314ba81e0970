"""`hilum overlay`."""

from pathlib import Path
from typing import Annotated

import typer

from hilum.cli.video_options import Video, video_command


@video_command("catheter_overlay")
def overlay(
    video: Video,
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
) -> None:
    """Find the catheter's pose in a video, and lay the patient's model over it."""
