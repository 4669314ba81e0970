"""Options that the four video commands share."""

from typing import Annotated

import typer

# Text, because a Path would fold the two slashes of a URL into one.
Video = Annotated[
    str,
    typer.Argument(
        help="A video file, a folder of frames, a multi-frame DICOM, a folder of those, a stream's URL, or camera:0."
    ),
]
SaveMasks = Annotated[bool | None, typer.Option("--save-masks", help="Also write a PNG label map for each frame.")]
Crop = Annotated[bool | None, typer.Option("--crop/--no-crop", help="Cut off black borders (the default).")]
Fps = Annotated[float | None, typer.Option(help="Frame rate of input that states none, such as frames; 25 if unset.")]
Seconds = Annotated[float | None, typer.Option(help="Stop after this much of each video or stream.")]
