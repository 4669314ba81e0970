"""The commands that work on any bundle."""

from pathlib import Path
from typing import Annotated, Any

import typer

from hilum.cli.options import Bundle, Device, Output, Precision, Settings, Weights, parse_settings, run_bundle
from hilum.workflows.bundle.finding import for_network
from hilum.workflows.console import say


def train(
    bundle: Bundle,
    data: Annotated[Path, typer.Argument(help="The labelled data; with --pick, a video or a folder of them.")],
    output: Output,
    weights: Annotated[
        Path | None,
        typer.Option(help="Fine-tune a model.pt, a run's folder, or a bundle's own weights: --weights track."),
    ] = None,
    epochs: Annotated[int | None, typer.Option(min=1, help="Epochs to train for.")] = None,
    minutes: Annotated[
        float | None, typer.Option(help="Stop after about this long, if the epochs take longer.")
    ] = None,
    anatomy: Annotated[
        bool, typer.Option("--anatomy", help="lung: learn only airways, fissures, vessels and opacities.")
    ] = False,
    nodules: Annotated[bool, typer.Option("--nodules", help="lung: learn to find and outline nodules.")] = False,
    pick: Annotated[
        int | None, typer.Option(min=1, help="Video bundles: only write so many frames to label, as labelme files.")
    ] = None,
    unlabelled: Annotated[
        Path | None, typer.Option(help="overlay, track: also learn from these videos, which have no labels.")
    ] = None,
    foreign: Annotated[
        list[Path] | None,
        typer.Option(help="Video bundles: videos or frames that pass the scene check but must not. Repeatable."),
    ] = None,
    scene_only: Annotated[
        bool | None,
        typer.Option("--scene-only", help="Video bundles: give --weights a new scene check, and train nothing else."),
    ] = None,
    check_only: Annotated[
        bool | None,
        typer.Option("--check-only", help="Video bundles: check and count the labelled data; train nothing."),
    ] = None,
    device: Device = None,
    precision: Precision = None,
    settings: Settings = None,
) -> None:
    """Train a bundle's network; run it again to resume."""
    config, key = for_network("pick" if pick else "train", anatomy=anatomy, nodules=nodules)
    run_bundle(
        bundle,
        config,
        settings,
        dataset_dir=data,
        output_dir=output,
        **{key: weights},
        epochs=epochs,
        minutes=minutes,
        pick=pick,
        unlabelled=unlabelled,
        foreign=foreign,
        scene_only=scene_only,
        check_only=check_only,
        device=device,
        precision=precision,
    )


def evaluate(
    bundle: Bundle,
    dataset_dir: Annotated[Path, typer.Argument(metavar="data", help="The labelled data.")],
    output_dir: Output,
    weights: Weights = None,
    nodules: Annotated[bool, typer.Option("--nodules", help="lung: score the nodule search and outlines.")] = False,
    device: Device = None,
    precision: Precision = None,
    settings: Settings = None,
) -> None:
    """Score a bundle against reference labels."""
    options: dict[str, Any] = dict(locals())
    config, key = for_network("evaluate", nodules=options.pop("nodules"))
    options[key] = options.pop("weights")
    run_bundle(config=config, **options)


def export(
    bundle: Bundle,
    output: Annotated[Path, typer.Option("-o", "--output", help="An .onnx file, or a folder for model.onnx.")],
    weights: Weights = None,
    settings: Settings = None,
) -> None:
    """A bundle's network to ONNX, checked against torch."""
    from hilum.workflows.bundle.export import export_bundle

    export_bundle(bundle, output, parse_settings(settings) | ({"weights": weights} if weights else {}))


def copy(
    bundle: Bundle,
    output: Annotated[Path, typer.Option("-o", "--output", help="A new folder.")],
    weights: Weights = None,
) -> None:
    """Copy a bundle, to edit it or to hand it to MONAI."""
    from hilum.workflows.bundle.copy import copy_bundle

    say(f"done -> {copy_bundle(bundle, output, weights)}")


def upgrade(bundle: Annotated[Path, typer.Argument(help="The folder of your copy.")]) -> None:
    """Bring a copy of a bundle up to this release, keeping your changes, your weights and a backup."""
    from hilum.workflows.bundle.upgrade import upgrade_bundle

    if upgrade_bundle(bundle):
        raise SystemExit(1)


def demo(
    tasks: Annotated[list[str] | None, typer.Argument(help="Short commands, such as lung; all if left out.")] = None,
    output: Output = Path("hilum-demo"),
) -> None:
    """Run the bundles on made-up input, under the current folder."""
    from hilum.workflows.demo import run_demo

    typer.echo(f"Open {run_demo(output, tasks or ()).resolve()}")
