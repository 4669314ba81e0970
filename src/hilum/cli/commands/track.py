"""`hilum track`."""

from typing import Annotated

import typer

from hilum.cli.video_options import Video, video_command


@video_command("tissue_tracking")
def track(
    video: Video,
    causal: Annotated[
        bool | None, typer.Option("--causal", help="Use only past frames, as is always done on live input.")
    ] = None,
    min_side_px: Annotated[
        float | None,
        typer.Option(help="Drop targets smaller than a square of this side, scaled from 1920 x 1080; 50 if unset."),
    ] = None,
) -> None:
    """Find small soft-tissue targets in a video, and follow each of them."""
