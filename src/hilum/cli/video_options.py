"""What the four video commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from hilum.cli.options import Device, Output, Precision, Scheduler, Settings, Weights, Workers, run_bundle

VIDEO_HELP = "A video file, a folder of frames, a multi-frame DICOM, a folder of those, a stream's URL, or camera:0."
# Text, because a Path would fold the two slashes of a URL into one.
Video = Annotated[str, typer.Argument(metavar="VIDEO", help=VIDEO_HELP)]
SaveMasks = Annotated[bool | None, typer.Option("--save-masks", help="Also write a PNG label map for each frame.")]
Crop = Annotated[bool | None, typer.Option("--crop/--no-crop", help="Cut off black borders; on if unset.")]
HideText = Annotated[
    bool | None, typer.Option("--hide-text/--keep-text", help="Blur burnt-in text in overlay.mp4; on if unset.")
]
Fps = Annotated[float | None, typer.Option(help="Frame rate of input that states none, such as frames; 25 if unset.")]
Seconds = Annotated[float | None, typer.Option(help="Stop after this much of each video or stream.")]
MinScore = Annotated[float | None, typer.Option(help="Drop objects that are less sure than this, from 0 to 1.")]
SceneCheck = Annotated[
    bool | None,
    typer.Option(
        "--scene-check/--no-scene-check",
        help="Give no findings on scenes that the weights did not learn; on if unset.",
    ),
]

_SHARED = {
    "min_score": MinScore,
    "save_masks": SaveMasks,
    "crop": Crop,
    "hide_text": HideText,
    "scene_check": SceneCheck,
    "fps": Fps,
    "seconds": Seconds,
    "weights": Weights,
    "device": Device,
    "precision": Precision,
    "workers": Workers,
    "scheduler": Scheduler,
    "settings": Settings,
}


def video_command(bundle: str) -> Callable[[Callable[..., Path | None]], Callable[..., None]]:
    """Makes a command of a function that declares a bundle's own options, and adds the shared ones.

    Where the video is optional and left out, that function returns the input to use instead.
    """

    def decorate(declare: Callable[..., Path | None]) -> Callable[..., None]:
        @wraps(declare)
        def command(video: str | None, output: Any, **options: Any) -> None:
            stand_in = declare(video, **{name: value for name, value in options.items() if name not in _SHARED})
            source = stand_in if video is None else video
            run_bundle(bundle, "inference", dataset_dir=source, output_dir=output, **options)

        keyword = inspect.Parameter.KEYWORD_ONLY
        video, *own = inspect.signature(declare).parameters.values()
        parameters = [
            video,
            inspect.Parameter("output", keyword, annotation=Output),
            *(parameter.replace(kind=keyword) for parameter in own),
            *(inspect.Parameter(name, keyword, default=None, annotation=kind) for name, kind in _SHARED.items()),
        ]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate
