"""What the four video commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from hilum.cli.options import Device, Output, Precision, Scheduler, Settings, Weights, Workers, run_bundle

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
MinScore = Annotated[float | None, typer.Option(help="Drop objects that are less sure than this, from 0 to 1.")]
SceneCheck = Annotated[
    bool | None,
    typer.Option(
        "--scene-check/--no-scene-check",
        help="Give no findings on scenes that the weights did not learn (the default).",
    ),
]

_SHARED = {
    "min_score": MinScore,
    "save_masks": SaveMasks,
    "crop": Crop,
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


def video_command(bundle: str) -> Callable[[Callable[..., dict[str, Any]]], Callable[..., None]]:
    """Makes a command of a function that turns a bundle's own options into config keys, and adds the shared options."""

    def decorate(own_keys: Callable[..., dict[str, Any]]) -> Callable[..., None]:
        @wraps(own_keys)
        def command(output: Any, **options: Any) -> None:
            shared = {name: options.pop(name) for name in _SHARED}
            run_bundle(bundle, "inference", output_dir=output, **own_keys(**options), **shared)

        keyword = inspect.Parameter.KEYWORD_ONLY
        video, *own = inspect.signature(own_keys).parameters.values()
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
