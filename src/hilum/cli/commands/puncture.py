"""`hilum puncture`."""

from pathlib import Path
from typing import Annotated

import typer

from hilum.cli.video_options import VIDEO_HELP, video_command
from hilum.core.errors import UsageError

COLUMNS = "ROLE[=COLUMN][:UNIT],..."


@video_command("puncture_detection")
def puncture(
    video: Annotated[
        str | None,
        typer.Argument(metavar="VIDEO", help=f"{VIDEO_HELP} Leave it out for force alone."),
    ] = None,
    force: Annotated[Path | None, typer.Option(help="The needle's force: CSV, TSV or xlsx.")] = None,
    plan: Annotated[
        Path | None, typer.Option(help="JSON with the path, target and protected classes. Without it: always stop.")
    ] = None,
    mm_per_pixel: Annotated[float | None, typer.Option(help="The size of a source pixel; a path needs it.")] = None,
    force_columns: Annotated[
        str | None, typer.Option(metavar=COLUMNS, help="Such as time:ms,force:N or time=1:s,force=Fz:-mN,depth=4:mm.")
    ] = None,
    force_offset: Annotated[
        float | None, typer.Option(help="The video's time at the force file's time 0, in s.")
    ] = None,
    depth: Annotated[Path | None, typer.Option(help="Depth against time, if it is not in the force file.")] = None,
    depth_columns: Annotated[str | None, typer.Option(metavar=COLUMNS, help="Such as time:s,depth:mm.")] = None,
) -> Path | None:
    """Tell which tissue a needle's tip is in, and whether to go on, from ultrasound, force or both."""
    if video is None and force is None:
        raise UsageError("give a video, --force, or both")
    return force
